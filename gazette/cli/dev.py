"""`gazette dev`: everything on one machine, with no other service."""

import asyncio
from pathlib import Path

import click

from gazette.cli.common import log_options, run_until_signal
from gazette.errors import InvalidInput
from gazette.store.descriptors import allow_many_files

_PORT = click.IntRange(0, 65535)
_EXAMPLES = """\b
Examples:
  gazette dev
  gazette dev app:Totals --dir /tmp/totals --port 9000
"""


@click.command(epilog=_EXAMPLES)
@click.argument("application", metavar="[MODULE:CLASS]", required=False)
@click.option(
    "--dir",
    "directory",
    type=click.Path(file_okay=False, path_type=Path),
    default=".gazette",
    show_default=True,
    help="Where everything is kept.",
)
@click.option(
    "--port",
    type=_PORT,
    default=8080,
    show_default=True,
    help="The broker's port. The application listens on the next.",
)
@click.option("--etcd-port", type=_PORT, default=2379, show_default=True, help="etcd's port.")
@log_options
def dev(application: str | None, directory: Path, port: int, etcd_port: int) -> None:
    """Run etcd, a broker and, if named, an application, on loopback, until Ctrl-C."""
    if port and etcd_port == port:
        raise InvalidInput(f"--port and --etcd-port are both {port}; change one")
    if application:
        from gazette.consumer.loading import load_application

        if port and port + 1 in (etcd_port, 65536):
            raise InvalidInput(f"the application needs port {port + 1}; choose another --port")
        load_application(application)
    allow_many_files()
    run_until_signal(lambda stop: _serve(application, directory, port, etcd_port, stop))


async def _serve(
    application: str | None, directory: Path, port: int, etcd_port: int, stop: asyncio.Event
) -> None:
    from gazette.broker.dev import DevCluster

    async with DevCluster(directory.absolute(), port=port, etcd_port=etcd_port) as cluster:
        click.echo(f"broker: {cluster.broker_endpoint}", err=True)
        click.echo(f"status: {cluster.broker_endpoint}/debug/status", err=True)
        click.echo(f"etcd:   {cluster.etcd_endpoint}", err=True)
        click.echo(f"data:   {cluster.folder.path}", err=True)
        parts: list[asyncio.Task[object]] = [
            asyncio.create_task(stop.wait()),
            asyncio.create_task(cluster.wait()),
        ]
        if application:
            from gazette.cli.run import serve_application

            serving = serve_application(
                application,
                broker=cluster.broker_endpoint,
                etcd=cluster.etcd_endpoint,
                port=port and port + 1,
                directory=cluster.folder.shards,
                file_root=cluster.folder.fragments,
            )
            parts.append(asyncio.create_task(serving))
        try:
            done, _ = await asyncio.wait(parts, return_when=asyncio.FIRST_COMPLETED)
        finally:
            # The application stops first, while it still has its broker and etcd.
            for part in parts:
                part.cancel()
            await asyncio.gather(*parts, return_exceptions=True)
        for part in done:
            part.result()
