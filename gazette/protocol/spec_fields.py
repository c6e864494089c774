"""What the YAML of journals and of shards share: fields that are inherited, and labels."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gazette.protocol import broker_pb2 as pb
from gazette.protocol.durations import format_nanos, from_nanos
from gazette.protocol.validation import InvalidField, validate
from gazette.protocol.yaml_source import Value

# A spec as a flat mapping, so that inheriting is a merge and hoisting an intersection. A key is
# ("", field), ("fragment", field) or ("labels", name).
Settings = dict[tuple[str, str], Any]


class Field(NamedTuple):
    """Conversions of a plain value, which is falsy where the field is unset."""

    from_yaml: Callable[[Value], Any]
    to_yaml: Callable[[Any], Any] = lambda value: value
    from_wire: Callable[[Any], Any] = lambda value: value
    to_wire: Callable[[Any], Any] = lambda value: value


DURATION = Field(
    Value.nanoseconds,
    format_nanos,
    lambda wire: wire.ToNanoseconds(),
    lambda nanos: from_nanos(nanos) if nanos else None,  # So that 0 equals a field left out.
)


def read_labels(labels: Value) -> Settings:
    found = pb.LabelSet()
    for item in labels.items():
        label = found.labels.add()
        for key, value in item.fields(("name", "value")).items():
            setattr(label, key, value.text())
        try:
            validate(label)
        except InvalidField as error:
            raise item.renamed(f"labels.{error.path}").error(error.problem) from None
    return label_settings(found)


def label_settings(labels: pb.LabelSet) -> Settings:
    settings: Settings = {}
    for label in labels.labels:
        settings.setdefault(("labels", label.name), []).append(label.value)
    return settings


def label_entries(settings: Settings) -> list[dict[str, Any]]:
    names = sorted(name for group, name in settings if group == "labels")
    return [
        {"name": name, "value": value}
        for name in names
        for value in sorted(set(settings["labels", name]))
    ]


def shared_settings(specs: Sequence[Settings]) -> Settings:
    first = specs[0] if specs else {}
    return {key: first[key] for key in first if all(spec.get(key) == first[key] for spec in specs)}


def without_zeros(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value}
