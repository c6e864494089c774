"""gazctl journals list"""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

import click

from gazette.cli.gazctl.connection import BrokerConnection, broker_options

if TYPE_CHECKING:
    from gazette.protocol import broker_pb2 as pb

_Column = tuple[str, Callable[["pb.ListResponse.Journal"], str]]
_NONE = "<none>"


@click.command("list")
@click.option("-l", "--selector", default="", help="List only the journals that this selects.")
@click.option(
    "-o",
    "--format",
    "output_format",
    type=click.Choice(["table", "yaml", "json", "proto"], case_sensitive=False),
    default="table",
    show_default=True,
    help="The yaml form can be edited and applied.",
)
@click.option("-L", "--label-columns", multiple=True, metavar="LABEL", help="Show this label.")
@click.option("-p", "--primary", is_flag=True, help="Show the primary broker.")
@click.option("-r", "--replicas", is_flag=True, help="Show the other brokers.")
@click.option("--rf", is_flag=True, help="Show the replication factor.")
@click.option("--stores", is_flag=True, help="Show the store that takes new fragments.")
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
) -> None:
    """List journals, with their specs and brokers.

    \b
    gazctl journals list --primary -L content-type
    gazctl journals list -l 'prefix=shop/, team in (ads,sales), !retired' -o yaml
    """
    from gazette.cli.gazctl.output import format_json, format_table
    from gazette.protocol.journal_yaml import listing_to_yaml

    listing = broker.run(lambda client: client.snapshot(selector))
    if output_format == "yaml":
        click.echo(listing_to_yaml(listing.journals), nl=False)
    elif output_format == "json":
        click.echo(format_json(listing), nl=sys.stdout.isatty())
    elif output_format == "proto":
        click.echo(str(listing), nl=False)
    else:
        optional: list[tuple[bool, _Column]] = [
            (True, ("Name", lambda journal: journal.spec.name)),
            (rf, ("RF", lambda journal: str(journal.spec.replication))),
            (primary, ("Primary", _primary)),
            (replicas, ("Replicas", _replicas)),
            (stores, ("Stores", lambda journal: next(iter(journal.spec.fragment.stores), _NONE))),
        ]
        columns = [column for wanted, column in optional if wanted]
        columns.extend(map(_label_column, label_columns))
        rows = [[cell(journal) for _, cell in columns] for journal in listing.journals]
        click.echo(format_table([title for title, _ in columns], rows))


def _primary(journal: "pb.ListResponse.Journal") -> str:
    route = journal.route
    name = route.members[route.primary].suffix if 0 <= route.primary < len(route.members) else _NONE
    return f"{name} <S>" if journal.spec.suspend.level else name


def _replicas(journal: "pb.ListResponse.Journal") -> str:
    members = enumerate(journal.route.members)
    return ",".join(member.suffix for index, member in members if index != journal.route.primary)


def _label_column(name: str) -> _Column:
    from gazette.protocol.labels import values_of

    return name, lambda journal: ",".join(values_of(journal.spec.labels, name) or [_NONE])
