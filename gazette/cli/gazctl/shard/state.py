"""gazctl shards get, scan and sql"""

import base64
import contextlib
import json
import os
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

import click

from gazette.cli.gazctl import options
from gazette.cli.gazctl.connection import (
    BrokerConnection,
    Command,
    ConsumerConnection,
    consumer_options,
)
from gazette.cli.gazctl.terminal import counted, printable
from gazette.errors import Conflict, GazetteError, NotFound

if TYPE_CHECKING:
    from gazette.consumer.query.client import QueryClient
    from gazette.message.ranges import KeyRange

_ALL = 2**63

_family = click.option("--family", help="Read this column family of a RocksDBStore.")
_state = click.option("--state", help="Read only the State of this name.")


def _shard_options(command: Command) -> Command:
    selector = options.selector("Ask only these shards.", required=False)
    shard = click.option("--id", "shard", help="Ask only this shard.")
    return selector(shard(consumer_options(command)))


@click.command("get")
@click.argument("key", nargs=-1, required=True)
@_family
@_state
@_shard_options
def get_entry(
    broker: BrokerConnection,
    consumer: ConsumerConnection,
    selector: str,
    shard: str | None,
    key: tuple[str, ...],
    family: str | None,
    state: str | None,
) -> None:
    """Print a key's value, from each shard that has it. Several arguments make a tuple.

    \b
    gazctl shards get ann
    gazctl shards get ann 2026-01-31 --id totals-000
    """
    from gazette.message.keys import key_bytes

    parts = tuple(map(os.fsencode, key))
    wanted, counts = key_bytes(parts) if len(parts) > 1 else parts[0], []

    async def get(client: "QueryClient", id: str) -> None:
        counts.append(await _print(client, id, family, state, _ALL, prefix=wanted, is_exact=True))

    ids = _ask_each(consumer, selector, shard, get)
    if not any(counts):
        raise NotFound(f"there is no key {' '.join(key)!r} in {counted(len(ids), 'shard')}")


@click.command("scan")
@click.option("--prefix", default="", help="Only the keys that begin with this.")
@click.option("--limit", type=click.IntRange(1), help="Stop after so many entries.")
@_family
@_state
@_shard_options
def scan_entries(
    broker: BrokerConnection,
    consumer: ConsumerConnection,
    selector: str,
    shard: str | None,
    prefix: str,
    limit: int | None,
    family: str | None,
    state: str | None,
) -> None:
    """Print the keys and values of running shards, as lines of JSON.

    \b
    gazctl shards scan --limit 20
    gazctl shards scan --prefix user/ --id totals-000
    """
    left = limit or _ALL

    async def scan(client: "QueryClient", id: str) -> None:
        nonlocal left
        left -= await _print(client, id, family, state, left, prefix=os.fsencode(prefix))

    _ask_each(consumer, selector, shard, scan)


@click.command("sql")
@click.argument("statement")
@click.option(
    "--limit",
    type=click.IntRange(1, 1_000_000),
    default=10_000,
    show_default=True,
    help="Fail if a shard gives more rows than this.",
)
@options.output_format("table", "json", help="The json form has a line for each row.")
@_shard_options
def run_sql(
    broker: BrokerConnection,
    consumer: ConsumerConnection,
    selector: str,
    shard: str | None,
    statement: str,
    limit: int,
    output_format: str,
) -> None:
    """Run a read-only statement on each shard's SQLite database, one shard at a time.

    \b
    gazctl shards sql 'SELECT user, count(*) FROM visits GROUP BY user'
    gazctl shards sql 'SELECT sql FROM sqlite_master' --id totals-000 -o json
    """
    from gazette.cli.gazctl.output import format_table
    from gazette.consumer.query.browsing import SQL

    tables: dict[tuple[str, ...], list[list[str]]] = {}  # Shards may differ in their columns.

    async def select(client: "QueryClient", id: str) -> None:
        result = await client.browse(id, SQL, statement=statement, limit=limit)
        if output_format == "json":
            names = _distinct(result["columns"])
            for row in result["rows"]:
                click.echo(json.dumps({"shard": id, "row": dict(zip(names, row, strict=True))}))
        else:
            rows = tables.setdefault(tuple(map(printable, result["columns"])), [])
            rows += [[id, *map(_cell, row)] for row in result["rows"]]

    try:
        _ask_each(consumer, selector, shard, select)
    finally:
        for columns, rows in tables.items():
            click.echo(format_table(["Shard", *columns], rows))


def _ask_each(
    consumer: ConsumerConnection,
    selector: str,
    shard: str | None,
    ask: Callable[["QueryClient", str], Awaitable[None]],
) -> list[str]:
    """In turn, so that the output is in order. A shard that fails hides none of the others."""
    from gazette.cli.gazctl.selection import raise_failures, select_shards
    from gazette.consumer.query.client import QueryClient
    from gazette.consumer.setup.ranges import range_of
    from gazette.rpc.loops import run

    terms = ",".join(filter(None, [selector.strip(), "" if shard is None else f"id={shard}"]))

    def listed() -> "dict[str, KeyRange]":
        return {each.spec.id: range_of(each.spec) for each in select_shards(consumer, terms)}

    ids = list(ranges := listed())
    results: list[GazetteError | None] = []

    async def ask_all() -> None:
        client = QueryClient(consumer.address, consumer.security)
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(client.close)
            for id in ids:
                try:
                    await ask(client, id)
                    results.append(None)
                except GazetteError as error:
                    results.append(GazetteError(f"{id}: {error}"))

    run(ask_all())
    raise_failures(results)
    if split := [id for id, keys in listed().items() if ranges.get(id, keys) != keys]:
        raise Conflict(f"{split[0]} was split meanwhile, so keys may be missing; ask again")
    return ids


async def _print(
    client: "QueryClient", shard: str, family: str | None, state: str | None, most: int, **keys: Any
) -> int:
    """Unless one part is named, the store's own entries and then each State's. Counts them."""
    from gazette.consumer.query.browsing import ENTRIES, PAGE

    if family and state:
        raise click.UsageError("give --family or --state, not both")
    due, count = [(state, b"")], 0
    while due and count < most:
        name, start = due.pop(0)
        where = {"family": family, "state": name, "start": start, "limit": min(most - count, PAGE)}
        page = await client.browse(shard, ENTRIES, **where, **keys)
        place = {"shard": shard} | ({"state": name} if name else {})
        click.echo("".join(f"{json.dumps(place | entry)}\n" for entry in page["entries"]), nl=False)
        count += len(page["entries"])
        if page["next"] is not None:
            due.insert(0, (name, base64.b64decode(page["next"])))
        elif not (name or family):
            due += [(each, b"") for each in page["states"]]
    return count


def _distinct(columns: list[str]) -> list[str]:
    """A join may give several of one name."""
    return [f"{name}:{at}" if name in columns[:at] else name for at, name in enumerate(columns)]


def _cell(value: object) -> str:
    return "NULL" if value is None else printable(str(value))
