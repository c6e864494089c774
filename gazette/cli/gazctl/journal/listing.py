"""gazctl journals list"""

import sys
from contextlib import aclosing
from typing import TYPE_CHECKING

import click

from gazette.cli.common import run_until_signal
from gazette.cli.gazctl import options
from gazette.cli.gazctl.connection import FAIL_OVER_SECONDS, BrokerConnection, broker_options

if TYPE_CHECKING:
    import asyncio
    from collections.abc import Callable

    from gazette.cli.gazctl.output import Column
    from gazette.protocol import broker_pb2 as pb


@click.command("list")
@options.selector("List only the journals that this selects.", required=False)
@options.output_format("table", "yaml", "json", "proto", help="The yaml form can be applied.")
@options.label_columns
@click.option("-p", "--primary", is_flag=True, help="Show the primary broker.")
@click.option("-r", "--replicas", is_flag=True, help="Show the other brokers.")
@click.option("--rf", is_flag=True, help="Show the replication factor.")
@click.option("--stores", is_flag=True, help="Show the store that takes new fragments.")
@click.option("--watch", is_flag=True, help="List again whenever a selected spec changes.")
@broker_options
def list_journals(
    broker: BrokerConnection,
    selector: str,
    output_format: str,
    label_columns: tuple[str, ...],
    primary: bool,
    replicas: bool,
    rf: bool,
    stores: bool,
    watch: bool,
) -> None:
    """List journals, with their specs and brokers.

    \b
    gazctl journals list --primary -L content-type
    gazctl journals list -l 'prefix=shop/, team in (ads,sales), !retired' -o yaml
    """
    from gazette.cli.gazctl.output import NONE, format_columns, format_json, label_column
    from gazette.protocol.journal_yaml import listing_to_yaml

    optional: list[tuple[bool, Column[pb.ListResponse.Journal]]] = [
        (True, ("Name", lambda journal: journal.spec.name)),
        (rf, ("RF", lambda journal: str(journal.spec.replication))),
        (primary, ("Primary", lambda journal: (_primary(journal) or NONE) + _mark(journal))),
        (replicas, ("Replicas", _replicas)),
        (stores, ("Stores", lambda journal: next(iter(journal.spec.fragment.stores), NONE))),
    ]
    columns = [column for wanted, column in optional if wanted]
    columns.extend(map(label_column, label_columns))

    def show(listing: "pb.ListResponse") -> None:
        if output_format == "yaml":
            click.echo(("---\n" if watch else "") + listing_to_yaml(listing.journals), nl=False)
        elif output_format == "json":
            click.echo(format_json(listing), nl=watch or sys.stdout.isatty())
        elif output_format == "proto":
            click.echo(str(listing), nl=watch)
        else:
            click.echo(format_columns(columns, listing.journals) + ("\n" if watch else ""))

    first = broker.run(lambda client: client.snapshot(selector))
    if watch:  # A wrong address has failed by now. A broker that goes away later is waited for.
        run_until_signal(lambda stop: _watch(broker, selector, show, stop))
    else:
        show(first)


async def _watch(
    broker: BrokerConnection,
    selector: str,
    show: "Callable[[pb.ListResponse], None]",
    stop: "asyncio.Event",
) -> None:
    import asyncio

    async def show_each() -> None:
        client = broker.client(patience=FAIL_OVER_SECONDS)
        async with client, aclosing(client.watch(selector)) as listings:
            async for listing in listings:
                show(listing)

    async with asyncio.TaskGroup() as tasks:
        showing = tasks.create_task(show_each())
        await stop.wait()
        showing.cancel()


def _primary(journal: "pb.ListResponse.Journal") -> str:
    route = journal.route
    return route.members[route.primary].suffix if 0 <= route.primary < len(route.members) else ""


def _mark(journal: "pb.ListResponse.Journal") -> str:
    return " <S>" if journal.spec.suspend.level else ""


def _replicas(journal: "pb.ListResponse.Journal") -> str:
    members = enumerate(journal.route.members)
    return ",".join(member.suffix for index, member in members if index != journal.route.primary)
