"""Flags that several commands have."""

from collections.abc import Callable
from pathlib import Path

import click

from gazette.errors import InvalidInput

Decorator = Callable[[Callable[..., None]], Callable[..., None]]


def duration(text: str) -> float:
    """An option's type: seconds, from a text like 90s."""
    from gazette.protocol.durations import parse_duration

    try:
        seconds = parse_duration(text)
    except InvalidInput as error:
        raise click.BadParameter(str(error)) from None
    if seconds < 0:
        raise click.BadParameter("must not be negative")
    return seconds


def selector(help: str, *, required: bool = True) -> Decorator:
    if not required:
        return click.option("-l", "--selector", default="", help=help)
    return click.option("-l", "--selector", required=True, callback=_not_empty, help=help)


def _not_empty(context: click.Context, parameter: click.Parameter, selector: str) -> str:
    """An unset shell variable must not select everything."""
    if not selector.strip():
        raise click.BadParameter("is empty; `-l name` selects every journal, `-l id` every shard")
    return selector


def choice(*names: str, among: list[str], help: str) -> Decorator:
    """The first of `among` is the default."""
    kind = click.Choice(among, case_sensitive=False)
    return click.option(*names, type=kind, default=among[0], show_default=True, help=help)


def output_format(*formats: str, help: str) -> Decorator:
    return choice("-o", "--format", "output_format", among=list(formats), help=help)


def dry_run(help: str = "Say what would be done, and change nothing.") -> Decorator:
    return click.option("--dry-run", is_flag=True, help=help)


def file_root(help: str) -> Decorator:
    folder = click.Path(exists=True, file_okay=False, path_type=Path)
    return click.option("--file-root", type=folder, help=help)


specs = click.option("--specs", default="-", metavar="FILE", help="The YAML file; - for stdin.")
label_columns = click.option(
    "-L", "--label-columns", multiple=True, metavar="LABEL", help="Show this label."
)
max_txn_size = click.option(
    "--max-txn-size",
    type=click.IntRange(min=0),
    default=0,
    help="The most changes in one transaction. 0 makes just one; etcd usually allows 128.",
)


def unix_time(*names: str, help: str) -> Decorator:
    seconds = click.IntRange(0, 2**63 - 1)
    return click.option(*names, type=seconds, default=0, metavar="SECONDS", help=help)
