"""The gazette command."""

import sys

import click

from gazette.cli.common import CommandGroup

_COMMANDS = {
    "backfill": ("gazette.cli.backfill:backfill", "Run an application over history, on Spark."),
    "dev": ("gazette.cli.dev:dev", "Run everything on this machine, with no other service."),
    "print-config": ("gazette.cli.print_config:print_config", "Print the configuration as INI."),
    "run": ("gazette.cli.run:run", "Run an application's consumers."),
    "serve": ("gazette.cli.serve:serve", "Run one broker of a cluster."),
}


@click.group(cls=CommandGroup, lazy=_COMMANDS, ini_file="gazette.ini")
@click.version_option(package_name="gazette-streams")
@click.pass_context
def main(ctx: click.Context) -> None:
    """Run Gazette's brokers, and applications that consume from them."""
    if sys.platform == "win32" and ctx.invoked_subcommand != "print-config":
        raise click.ClickException(
            f"gazette {ctx.invoked_subcommand} needs Linux or macOS; on Windows, run it under WSL"
        )
