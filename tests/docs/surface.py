"""What users may rely on, as text. `python -m tests.docs.surface` rewrites the snapshots."""

import ast
import dataclasses
import enum
import importlib
import inspect
import textwrap
from pathlib import Path
from unittest import mock

import click
from aiohttp import web
from prometheus_client import Counter, Gauge

import gazette
from gazette.broker import metrics as broker_metrics
from gazette.broker.api.json_api import _OPERATIONS
from gazette.cli import gazctl
from gazette.cli import gazette as gazette_command
from gazette.consumer import metrics as consumer_metrics
from gazette.spark.read import options as read_options
from gazette.spark.write import options as write_options
from gazette.testing import Cluster
from tests.support.apps import counter

SNAPSHOTS = Path(__file__).with_name("snapshots")
MODULES = ("gazette", "gazette.store", "gazette.connectors", "gazette.spark", "gazette.testing")

# Members that other packages of ours use, and that the reference declares internal.
INTERNAL = {
    "Recorder": {"author", "fresh", "hints", "log", "offset", "unwritten"},
    "Security": {"client_ssl", "headers", "metadata", "server_ssl", "verify", "verify_call"},
    "Shard": {"key_range"},
    "Topic": {"framing", "key_of", "selector", "shape"},
}
# A subclass may define these. The base does not, as it would hide a mixin's attributes.
OPTIONAL = {
    "Application": {
        "concurrency",
        "handler_timeout",
        "on_split",
        "on_start",
        "on_stop",
        "owner_key",
        "shards_per_partition",
    }
}
# Users are handed these, and never build one.
_HANDED_OUT = {"BackfillProgress", "DeadLetter", "Envelope", "Family", "Recorder", "SQLResult"}
_HANDED_OUT |= {"Invalid", "KafkaRecord", "Shard", "Table", "Transaction"}


def public_objects():
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            yield module.__name__, name, getattr(module, name)


def own_members(kind):
    """Without those that a public base class has."""
    return sorted(_members(kind).difference(*map(_members, _public_bases(kind))))


def _public_bases(kind):
    public = [ValueError, *(value for _, _, value in public_objects())]
    return [base for base in kind.__mro__[1:] if base in public]


def _members(kind):
    """The names that our own code gives a class or its instances."""
    names = set(OPTIONAL.get(kind.__name__, ()))
    for base in filter(_is_ours, kind.__mro__):
        names |= {*vars(base), *inspect.get_annotations(base)}
        for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(base)))):
            is_assigned = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
            if is_assigned and ast.unparse(node.value) == "self":
                names.add(node.attr)
    return {name for name in names - INTERNAL.get(kind.__name__, set()) if name[0] != "_"}


def is_built_by_users(kind):
    has_own_init = any("__init__" in vars(base) for base in filter(_is_ours, kind.__mro__))
    return (has_own_init or issubclass(kind, tuple)) and kind.__name__ not in _HANDED_OUT


def api():
    for module, name, value in public_objects():
        if not inspect.isclass(value):
            yield f"{module}.{name}{_signature(value)}"
            continue
        bases = [base.__name__ for base in _public_bases(value)]
        arguments = _signature(value) if is_built_by_users(value) else ""
        yield f"{module}.{name}{arguments}" + (f" < {', '.join(bases)}" if bases else "")
        for member in own_members(value):
            yield f"{module}.{name}.{member}{_describe(value, member)}"


def commands():
    """Each command's words, with the command."""
    for program, group in (("gazette", gazette_command.main), ("gazctl", gazctl.main)):
        yield program, group
        for words, command in group.leaves():
            yield " ".join([program, *words]), command


def flags():
    for words, command in commands():
        yield words
        for parameter in command.params:
            if isinstance(parameter, click.Argument):
                yield f"    {parameter.human_readable_name}"
        options = [each for each in command.params if isinstance(each, click.Option)]
        for option in sorted(options, key=lambda option: max(option.opts, key=len)):
            words = [*option.opts, *option.secondary_opts]
            if isinstance(option.type, click.Choice):
                words.append("|".join(map(str, option.type.choices)))
            elif not option.is_flag:
                words.append("VALUE..." if option.multiple else "VALUE")
            if type(option.default) in (str, int, float) and option.default != "":
                words.append(f"= {option.default!r}")
            yield "    " + " ".join([*words, *([f"${option.envvar}"] if option.envvar else [])])


def routes():
    """Of a running broker and consumer."""
    started = mock.patch.object(
        web.Application, "freeze", autospec=True, side_effect=web.Application.freeze
    )
    with started as freeze, Cluster() as cluster:
        of_broker = freeze.call_args.args[0].router
        cluster.run(counter("routes", partitions=1))
        of_consumer = freeze.call_args.args[0].router
    for server, router in (("broker", of_broker), ("consumer", of_consumer)):
        found = {(route.resource.canonical, route.method) for route in router.routes()}
        if ("/v1/{rest}", "*") in found:
            found ^= {("/v1/{rest}", "*"), *((path, "POST") for path in _OPERATIONS)}
        yield from (
            f"{server} {method} {path}" for path, method in sorted(found) if method != "HEAD"
        )


def spark_options():
    for use, names in {
        "read": read_options.BATCH_OPTIONS,
        "readStream": read_options.STREAM_OPTIONS,
        "write": write_options.BATCH_OPTIONS,
        "writeStream": write_options.STREAM_OPTIONS,
    }.items():
        yield from (f"{use} {name}" for name in sorted(names))


def metrics():
    """As Prometheus shows them, with their labels."""
    found = {name: labels for name, (_, labels) in broker_metrics._STATE.items()}
    for value in [*vars(broker_metrics).values(), *vars(consumer_metrics).values()]:
        if isinstance(value, Counter | Gauge):
            found[value._name + "_total" * isinstance(value, Counter)] = value._labelnames
    return [" ".join([name, *labels]) for name, labels in sorted(found.items())]


SURFACES = {
    "api": api,
    "commands": flags,
    "metrics": metrics,
    "routes": routes,
    "spark": spark_options,
}


def _is_ours(kind):
    return kind.__module__.startswith("gazette.") and "_pb2" not in kind.__module__


def _describe(kind, name):
    value = getattr(kind, name, None)
    if isinstance(value, enum.Enum):
        return f" = {value.value}"
    if inspect.isroutine(value):
        is_async = inspect.iscoroutinefunction(value) or inspect.isasyncgenfunction(value)
        return _signature(value) + (" async" if is_async else "")
    is_setting = isinstance(value, int | tuple) and not dataclasses.is_dataclass(kind)
    return f" = {value}" if is_setting else ""


def _signature(function):
    """Without annotations, whose text differs between Pythons."""
    parameters = []
    for parameter in inspect.signature(function).parameters.values():
        parameter = parameter.replace(annotation=parameter.empty)
        if parameter.default is not parameter.empty:
            parameter = parameter.replace(default=_Shown(parameter.default))
        parameters.append(parameter)
    return str(inspect.Signature(parameters))


@dataclasses.dataclass(frozen=True)
class _Shown:
    default: object

    def __repr__(self):
        if self.default == gazette.Security():
            return "Security()"
        return "..." if callable(self.default) else repr(self.default)


if __name__ == "__main__":
    for title, lines in SURFACES.items():
        (SNAPSHOTS / f"{title}.txt").write_text("".join(f"{line}\n" for line in lines()))
