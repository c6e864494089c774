"""Works out where a topic's files are and what they hold, and prints an engine's statements."""

import json
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import parse_qs, urlsplit

import click

from gazette.cli.gazctl import options
from gazette.cli.gazctl.connection import BrokerConnection, broker_options
from gazette.cli.gazctl.topic.listing import select_topic
from gazette.errors import InvalidInput

if TYPE_CHECKING:
    from gazette.cli.gazctl.topic.ddl.engine import Column, Engine, Files
    from gazette.message.record.document import Schema
    from gazette.protocol import broker_pb2 as pb

_ENGINES = ["spark", "hive", "trino", "athena", "bigquery", "snowflake", "duckdb"]
_NOT_EXACT = (
    "Raw fragments are not exactly-once: besides ACKs, which the view hides, they may hold",
    "repeats, and messages that never committed. For exact counts, use --parquet.",
)
_USE_PARQUET = "keep a copy with gazette.spark.sync_parquet, and name it with --parquet"


@click.command("ddl")
@click.argument("topic")
@click.option("--engine", type=click.Choice(_ENGINES, case_sensitive=False), required=True)
@click.option("--parquet", metavar="URL", help="Describe the table that sync_parquet keeps there.")
@click.option(
    "--partition-by",
    multiple=True,
    default=["published_on"],
    show_default=True,
    metavar="COLUMN",
    help="As it was given to sync_parquet. An empty one stands for none.",
)
@click.option("--location", metavar="URL", help="The topic's folder, as the engine reaches it.")
@click.option("--name", help="The view's name, in place of the topic's.")
@click.option("--schema", "schema_name", default="", help="The database, schema or dataset.")
@click.option("--column", multiple=True, help="A field to show as text, if the topic has no type.")
@options.file_root("The folder of file:/// stores. `gazette dev` needs none.")
@broker_options
def print_ddl(
    broker: BrokerConnection,
    topic: str,
    engine: str,
    parquet: str | None,
    partition_by: tuple[str, ...],
    location: str | None,
    name: str | None,
    schema_name: str,
    column: tuple[str, ...],
    file_root: Path | None,
) -> None:
    """Print the SQL for an external table of a topic's files, and a view of its messages.

    \b
    gazctl topics ddl clicks --engine duckdb | duckdb lake.db
    gazctl topics ddl clicks --engine athena --parquet s3://bucket/tables/clicks
    """
    from gazette.cli.gazctl.topic.ddl.engine import Files
    from gazette.cli.gazctl.topic.ddl.engines import ENGINES
    from gazette.message.record.document import record_in

    chosen, specs = ENGINES[engine], select_topic(broker, topic)
    record = record_in(specs)
    schema = record.schema if record else None
    if schema and column:
        raise InvalidInput(f"topic {topic} has a type, which gives the columns; drop --column")
    if not schema and not column:
        raise InvalidInput(f"topic {topic} has recorded no type; name its fields with --column")
    schema = schema or {"properties": {each: {} for each in column}}
    notes = list(chosen.notes)
    if parquet:
        folders = tuple(filter(None, partition_by))
        columns = _parquet_columns(schema, folders)
        files = Files(_folder(parquet, chosen), "parquet", columns, partition_by=folders)
    else:
        if chosen.reads_whole_folder:
            _check_alone(broker, topic, specs)
        folder = _folder(location or _stored_at(broker, topic, specs, file_root), chosen)
        uuid_field = record.uuid_field if record else "uuid"
        files = _raw_files(chosen, specs, folder, uuid_field, schema)
        notes = [*_NOT_EXACT, *notes, *_default_notes(schema)]
    name = name or "".join(each if each.isalnum() else "_" for each in topic)
    _check_names(files, name, schema_name)
    statements = chosen.statements(files, name, schema_name)
    click.echo("".join(f"-- {note}\n" for note in notes) + ";\n\n".join(statements) + ";")


def _raw_files(
    engine: "Engine", specs: list["pb.JournalSpec"], folder: str, uuid_field: str, schema: "Schema"
) -> "Files":
    import pyarrow as pa

    from gazette.cli.gazctl.topic.ddl.engine import Column, Files
    from gazette.fragment.names import WRITTEN_EXTENSIONS
    from gazette.message.record.schemas import fields_of, kinds_of
    from gazette.protocol import broker_pb2 as pb
    from gazette.protocol.labels import CONTENT_TYPE, CSV, JSON_LINES, value_of
    from gazette.spark.columns.recorded import recorded_schema

    content_type = value_of(specs[0].labels, CONTENT_TYPE) or JSON_LINES
    media_type = content_type.partition(";")[0].strip().lower()
    if {JSON_LINES: "json", CSV: "csv"}.get(media_type) not in engine.formats:
        raise InvalidInput(f"this engine cannot read fragments of {content_type}; {_USE_PARQUET}")
    for spec in specs:
        if WRITTEN_EXTENSIONS[codec := spec.fragment.compression_codec] not in engine.extensions:
            raise InvalidInput(
                f"this engine cannot read {pb.CompressionCodec.Name(codec)}, which is the codec "
                f"of {spec.name}; {_USE_PARQUET}"
            )
    columns, fields = [Column(uuid_field, pa.string())], fields_of(schema)
    for field in recorded_schema(schema):
        kinds, default = kinds_of(fields[field.name]), fields[field.name].get("default")
        if default is None and media_type == CSV and kinds == {"string"}:
            default = ""  # Which is what its empty cell means.
        if "null" in kinds:
            default = None
        elif not isinstance(default, str | None):
            default = json.dumps(default)
        columns.append(
            Column(field.name, field.type, default, bool(kinds & {"", "array", "object"}))
        )
    extension = WRITTEN_EXTENSIONS[specs[0].fragment.compression_codec]
    return Files(folder, "csv" if media_type == CSV else "json", columns, extension)


def _default_notes(schema: "Schema") -> list[str]:
    from gazette.message.record.schemas import fields_of, kinds_of

    return [
        f"Where a message lacks {json.dumps(name).replace('$', '')}, it is null, not its default."
        for name, field in fields_of(schema).items()
        if "null" in kinds_of(field) and field.get("default") is not None
    ]


def _parquet_columns(schema: "Schema", partition_by: tuple[str, ...]) -> list["Column"]:
    import pyarrow as pa

    from gazette.cli.gazctl.topic.ddl.engine import Column
    from gazette.spark.columns.recorded import recorded_schema
    from gazette.spark.columns.rows import METADATA

    fields = list(recorded_schema(schema))
    own = {field.name.lower() for field in fields}
    fields += [f for f in (*METADATA, pa.field("published_on", pa.date32())) if f.name not in own]
    names = [field.name for field in fields]
    for unknown in set(partition_by) - set(names):
        raise InvalidInput(f"--partition-by: {unknown!r} is not one of {', '.join(names)}")
    return [Column(field.name, field.type) for field in fields]


def _stored_at(
    broker: BrokerConnection, topic: str, specs: list["pb.JournalSpec"], file_root: Path | None
) -> str:
    from gazette.fragment.urls import StoreUrl

    stores = {url for spec in specs for url in spec.fragment.stores}
    if len(stores) != 1:
        raise InvalidInput(
            f"topic {topic} has {len(stores)} stores, and a table covers one; "
            "name its folder with --location"
        )
    parts = urlsplit(url := stores.pop())
    key = StoreUrl(url, [name.lower() for name in parse_qs(parts.query)]).folder_key(topic)
    if parts.scheme.startswith("azure"):
        raise InvalidInput("each engine spells Azure's URLs its own way; give --location")
    if parts.scheme != "file":
        return f"{parts.scheme}://{parts.netloc}/{key}"
    if root := file_root or broker.run(lambda client: client.defaults()).dev_file_root:
        return str(Path(root, key))
    raise InvalidInput(f"topic {topic} is stored in a folder; name its root with --file-root")


def _folder(place: str, engine: "Engine") -> str:
    if any(each in place for each in "*?[]{}"):
        raise InvalidInput(f"engines would take the folder {place!r} for a pattern")
    scheme, is_url, rest = place.partition("://")
    if is_url:
        scheme = "s3" if scheme == "s3a" else scheme
        place = f"{engine.schemes.get(scheme, scheme)}://{rest}"
    return (place if is_url else str(Path(place).absolute())).rstrip("/") + "/"


def _check_alone(broker: BrokerConnection, topic: str, specs: list["pb.JournalSpec"]) -> None:
    below = broker.run(lambda client: client.list(f"prefix={topic}/"))
    for other in {each.spec.name for each in below} - {spec.name for spec in specs}:
        raise InvalidInput(
            f"this engine reads a whole folder, and would take the files of {other} for those of "
            f"{topic}; {_USE_PARQUET}"
        )


def _check_names(files: "Files", *more: str) -> None:
    seen: dict[str, str] = {}
    for name in (column.name for column in files.columns):
        if (twin := seen.setdefault(name.lower(), name)) != name:
            raise InvalidInput(f"SQL engines cannot tell the columns {twin!r} and {name!r} apart")
    for text in (*seen.values(), *more, files.folder):
        if not text.isprintable():
            raise InvalidInput(f"{text!r} has a character that SQL clients do not all keep")
