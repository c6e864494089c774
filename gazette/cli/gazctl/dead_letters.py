"""gazctl dead-letters list, redrive and discard"""

from contextlib import aclosing
from typing import TYPE_CHECKING

import click

from gazette.cli.gazctl import options
from gazette.cli.gazctl.connection import BrokerConnection, GazctlGroup, broker_options
from gazette.errors import DataError, NotFound

if TYPE_CHECKING:
    from gazette.consumer.dead_letters.records import DeadLetter
    from gazette.journal.client import JournalClient

_SHOWN_BYTES = 60
_SHOWN_ERROR = 100


@click.command("list")
@click.argument("application")
@click.option("--all", "everything", is_flag=True, help="Also those redriven or discarded.")
@options.output_format(
    "table", "json", help="The json form has the traceback, and the raw bytes in base64."
)
@broker_options
def list_letters(
    broker: BrokerConnection, application: str, everything: bool, output_format: str
) -> None:
    """List the dead letters that wait, oldest first.

    \b
    gazctl dead-letters list totals
    gazctl dead-letters list totals --all -o json
    """
    import msgspec

    from gazette.cli.gazctl.output import format_table
    from gazette.consumer.dead_letters.redrive import read_letters

    rows = []

    async def collect(client: "JournalClient") -> None:
        async with aclosing(read_letters(client, application)) as letters:
            async for letter, state in letters:
                if state != "waiting" and not everything:
                    continue
                if output_format == "json":
                    fields = {"id": letter.id, "state": state} | msgspec.structs.asdict(letter)
                    click.echo(msgspec.json.encode(fields))
                    continue
                # By repr, as a message must not be able to break a row or drive the terminal.
                error = repr(_cause(letter)[:_SHOWN_ERROR])[1:-1]
                raw = repr(letter.raw[:_SHOWN_BYTES])[1:]
                when = f"{letter.failed_at:%Y-%m-%dT%H:%M:%SZ}"
                rows.append([letter.id, state, str(letter.attempt), when, error, raw])

    broker.run(collect)
    if output_format == "table":
        click.echo(format_table(["ID", "State", "Attempt", "Failed", "Error", "Message"], rows))


def _cause(letter: "DeadLetter") -> str:
    """The error without its place and its bytes, which have columns of their own."""
    _, place, cause = letter.error.partition(f"journal {letter.journal}, offset {letter.offset}: ")
    return cause.partition("; it begins b")[0] if place else letter.error


@click.command()
@click.argument("application")
@click.argument("ids", nargs=-1)
@broker_options
def redrive(broker: BrokerConnection, application: str, ids: tuple[str, ...]) -> None:
    """Have the application consume its waiting dead letters again, or just those named.

    Each is consumed once, even if this command is repeated, and by no other application.

    \b
    gazctl dead-letters redrive totals
    gazctl dead-letters redrive totals clicks/part-000:120
    """
    _settle(broker, application, ids, discard=False)


@click.command()
@click.argument("application")
@click.argument("ids", nargs=-1, required=True)
@broker_options
def discard(broker: BrokerConnection, application: str, ids: tuple[str, ...]) -> None:
    """Give up on dead letters. They stay in their topic, and cannot be redriven.

    \b
    gazctl dead-letters discard totals clicks/part-000:120
    """
    _settle(broker, application, ids, discard=True)


def _settle(
    broker: BrokerConnection, application: str, ids: tuple[str, ...], *, discard: bool
) -> None:
    from gazette.consumer.dead_letters.redrive import settle

    settled = broker.run(lambda client: settle(client, application, ids, discard=discard))
    noun = "dead letter" if settled.count == 1 else "dead letters"
    click.echo(
        f"Asked {application} to {'discard' if discard else 'redrive'} {settled.count} {noun}."
    )
    if settled.unknown:
        raise NotFound(f"{application} has no dead letter {', '.join(settled.unknown)}")
    if settled.too_long:
        raise DataError(
            f"cannot redrive {', '.join(settled.too_long)}: the message was too long to keep "
            "whole; read it from its journal at that offset, then discard the letter"
        )


dead_letters = GazctlGroup(
    "dead-letters",
    commands=[list_letters, redrive, discard],
    help="List and redrive the messages that an application set aside.\n\n\b\n"
    "gazctl dead-letters list totals",
)
