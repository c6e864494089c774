"""gazctl topics load, and forget"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gazette.cli.gazctl.connection import BrokerConnection, broker_options
from gazette.cli.gazctl.terminal import report
from gazette.errors import NotFound
from gazette.ingest.options import FORMATS, FileOptions

if TYPE_CHECKING:
    from gazette.journal.client import JournalClient


@click.command("load")
@click.argument(
    "paths",
    metavar="FILE...",
    nargs=-1,
    required=True,
    type=click.Path(exists=True, dir_okay=False, allow_dash=True),
)
@click.option("--topic", required=True, metavar="NAME", help="The topic to load into.")
@click.option("--key", metavar="FIELD", help="A new topic's key. Join several fields with commas.")
@click.option("--partitions", type=int, help="How many a new topic has. With --key alone, 1.")
@click.option("--uuid-field", metavar="FIELD", help="Where a new topic's messages have their UUID.")
@click.option("--id", "name", help="Names this load, in place of the file's content.")
@click.option(
    "--rejects",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Put bad rows in this file, and load the others.",
)
@click.option("--format", type=click.Choice(FORMATS), help="By default, as the file's name says.")
@click.option("--encoding", default="utf-8", show_default=True, help="Such as cp1252 or utf-16.")
@click.option("--delimiter", metavar="CHARACTER", help="By default, the one that the header has.")
@click.option("--skip-rows", type=click.IntRange(0), default=0, help="Lines before the header.")
@click.option("--decimal", default=".", metavar="MARK", help="A comma, for 1,5.")
@click.option("--thousands", metavar="MARK", help="A comma, for 1,500.")
@click.option("--date-format", multiple=True, metavar="FORMAT", help="Such as %d/%m/%Y.")
@click.option("--time-zone", metavar="ZONE", help="Of times that name none, such as Europe/Berlin.")
@click.option("--null", multiple=True, metavar="TEXT", help="A cell that stands for no value.")
@click.option("--text", multiple=True, metavar="COLUMN", help="Without a schema, it stays text.")
@broker_options
def load_topic(
    broker: BrokerConnection,
    paths: tuple[str, ...],
    topic: str,
    key: str | None,
    partitions: int | None,
    uuid_field: str | None,
    name: str | None,
    rejects: Path | None,
    **about_file: Any,
) -> None:
    """Load CSV, TSV, JSON, JSON lines or Parquet, compressed or not. The FILE - is stdin.

    Each file is loaded whole or not at all, and only once.

    \b
    gazctl topics load clicks.csv --topic clicks
    gazctl topics load sales.csv.gz --topic sales --key shop --partitions 4 --decimal ,
    """
    from gazette.cli.gazctl.topic.loading import load
    from gazette.ingest.destination import Wish

    if len(paths) > 1 and (name or rejects):
        raise click.UsageError("--id and --rejects take one file at a time")
    options = FileOptions(**about_file)
    fields = tuple(field.strip() for field in key.split(",")) if key else ()
    wish = Wish(topic, fields, partitions, uuid_field)
    for path in paths:
        report(load(broker, wish, path, options, name, rejects))


@click.command("forget")
@click.argument("name", metavar="TOPIC")
@broker_options
def forget_topic(broker: BrokerConnection, name: str) -> None:
    """Drop the record of a topic's key and schema, so that its next use makes a new one.

    Its messages stay as they are, and where they are.

    \b
    gazctl topics forget clicks
    """
    from gazette.message.catalog import listed_partitions, save_record

    async def forget(client: "JournalClient") -> None:
        while listed := await listed_partitions(client, name):
            if await save_record(client, listed[0], None):
                return
        raise NotFound(f"there is no topic {name!r} at {client.address}")

    broker.run(forget)
    report(f"Topic {name} has no record now. Restart the programs that use it")
