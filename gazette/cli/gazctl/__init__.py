"""The gazctl command. Each subcommand imports the library when it runs, so `--help` is quick."""

import click

from gazette.cli.gazctl.connection import GazctlGroup
from gazette.cli.gazctl.journals_apply import apply_journals
from gazette.cli.gazctl.journals_list import list_journals


@click.group(cls=GazctlGroup)
@click.version_option(package_name="gazette-streams")
def main() -> None:
    """Manage a Gazette cluster."""


@main.group(commands=[apply_journals, list_journals])
def journals() -> None:
    """Create, change and list journals."""
