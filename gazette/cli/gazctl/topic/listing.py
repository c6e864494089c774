"""gazctl topics list and describe"""

import contextlib
import json
from collections import defaultdict
from typing import TYPE_CHECKING, Any

import click

from gazette.cli.gazctl import options
from gazette.cli.gazctl.connection import BrokerConnection, broker_options
from gazette.errors import DataError, GazetteError, NotFound

if TYPE_CHECKING:
    from gazette.journal.client import JournalClient
    from gazette.protocol import broker_pb2 as pb


@click.command("list")
@options.output_format("table", "json", help="The json form has a line for each.")
@broker_options
def list_topics(broker: BrokerConnection, output_format: str) -> None:
    """List the topics.

    \b
    gazctl topics list
    gazctl topics list -o json | jq -r .name
    """
    from gazette.cli.gazctl.output import format_table
    from gazette.message.lifecycle import topic_of

    by_topic = defaultdict(list)
    for journal in broker.run(lambda client: client.list("")):
        if topic := topic_of(journal.spec.name):
            by_topic[topic].append(journal.spec)
    listed = [_summary(topic, by_topic[topic]) for topic in sorted(by_topic)]
    if output_format == "json":
        click.echo("".join(f"{json.dumps(each)}\n" for each in listed), nl=False)
        return
    fields = ["name", "partitions", "replication", "key", "content_type", "state"]
    rows = [[_text(each[field]) for field in fields] for each in listed]
    click.echo(format_table([_title(field) for field in fields], rows))


@click.command("describe")
@click.argument("topic")
@options.output_format("table", "json", help="The json form is one object.")
@broker_options
def describe_topic(broker: BrokerConnection, topic: str, output_format: str) -> None:
    """Show a topic's settings, and what each partition holds.

    \b
    gazctl topics describe clicks
    """
    from gazette.cli.gazctl.output import format_size, format_table
    from gazette.cli.gazctl.selection import for_each, raise_failures
    from gazette.message.record.document import record_in

    specs = select_topic(broker, topic)
    summary, record = _summary(topic, specs), record_in(specs)
    schema = record.schema if record else None
    results = broker.run(lambda client: for_each("Looking", specs, lambda s: _extent(client, s)))
    extents = [each for each in results if not isinstance(each, GazetteError)]
    if output_format == "json":
        click.echo(json.dumps(summary | {"schema": schema, "journals": extents}))
    else:
        settings = [[f"{_title(field)}:", _text(value)] for field, value in summary.items()]
        click.echo(format_table(settings[0], settings[1:]) + "\n")
        if schema:
            click.echo(_fields_table(schema) + "\n")
        rows = [
            [
                e["name"],
                str(e["begin"]),
                str(e["head"]),
                format_size(e["bytes"]),
                str(e["fragments"]),
            ]
            for e in extents
        ]
        click.echo(format_table(["Journal", "Begin", "Head", "Size", "Fragments"], rows))
    for records in broker.run(lambda client: _unfinished_loads(client, topic)):
        click.echo(
            f"Note: a load of {records:,} records has not finished, so readers may see only some "
            "of them. Unless it is still running, run it again",
            err=True,
        )
    raise_failures(results)


async def _unfinished_loads(client: "JournalClient", topic: str) -> list[int]:
    from gazette.ingest.ledger import Ledger, unfinished
    from gazette.message.catalog import listed_partitions

    with contextlib.suppress(GazetteError):  # Nothing was loaded, or the token is too narrow.
        for first in (await listed_partitions(client, topic))[:1]:
            lines = await Ledger(client, topic, first, "loads").lines()
            return list({entry.name: entry.records for entry in unfinished(lines)}.values())
    return []


def _fields_table(schema: dict[str, Any]) -> str:
    from gazette.cli.gazctl.output import format_table
    from gazette.message.record.schemas import fields_of, kinds_of, required_of

    rows = []
    for name, field in fields_of(schema).items():
        kinds = sorted(kinds_of(field), key=lambda kind: (kind == "null", kind))
        default = json.dumps(field["default"]) if "default" in field else "optional"
        absent = "required" if name in required_of(schema) else default
        rows.append([_text(name), "|".join(kinds) or "any", _text(absent)])
    return format_table(["Field", "Type", "Default"], rows)


def select_topic(broker: BrokerConnection, topic: str) -> list["pb.JournalSpec"]:
    from gazette.message.catalog import list_partitions
    from gazette.protocol.validation import validate_journal_name

    validate_journal_name(f"{topic}/part-000")
    if specs := broker.run(lambda client: list_partitions(client, topic)):
        return specs
    raise NotFound(f"there is no topic {topic!r}; see `gazctl topics list`")


def _summary(topic: str, specs: list["pb.JournalSpec"]) -> dict[str, Any]:
    from gazette.fragment.urls import shown_url
    from gazette.message.catalog import PARTITIONS_LABEL
    from gazette.message.record.document import record_in
    from gazette.protocol.labels import CONTENT_TYPE, is_being_deleted, value_of

    record = None
    with contextlib.suppress(DataError):  # One damaged record must not hide the other topics.
        record = record_in(specs)
    intended = value_of(specs[0].labels, PARTITIONS_LABEL)
    state = "incomplete" if intended.isdecimal() and int(intended) > len(specs) else "ready"
    return {
        "name": topic,
        "partitions": len(specs),
        "replication": min(spec.replication for spec in specs),
        "key": record and (record.describe_key() if record.key_function else list(record.key)),
        "mapping": record and record.mapping,
        "uuid_field": record and record.uuid_field,
        "schema_version": record and (record.version or None),
        "content_type": value_of(specs[0].labels, CONTENT_TYPE),
        "state": "deleting" if any(map(is_being_deleted, specs)) else state,
        "stores": sorted({shown_url(url) for spec in specs for url in spec.fragment.stores}),
        "retention_seconds": specs[0].fragment.retention.seconds or None,
    }


async def _extent(client: "JournalClient", spec: "pb.JournalSpec") -> dict[str, Any]:
    head = await client.head(spec.name)
    held = [each.spec for each in await client.fragments(spec.name, may_end_short=True)]
    size = reached = 0
    for fragment in held:  # They may overlap.
        size += max(0, fragment.end - max(fragment.begin, reached))
        reached = max(reached, fragment.end)
    begin = held[0].begin if held else head
    return {"name": spec.name, "begin": begin, "head": head, "bytes": size, "fragments": len(held)}


def _title(field: str) -> str:
    return field.replace("_", " ").capitalize()


def _text(value: Any) -> str:
    from gazette.cli.gazctl.output import NONE
    from gazette.cli.gazctl.terminal import printable

    text = ",".join(value) if isinstance(value, list) else "" if value is None else str(value)
    return printable(text) or NONE
