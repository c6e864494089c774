"""`gazette dev`: everything on one machine, with no other service."""

import asyncio
import functools
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from gazette.cli.common import log_options, run_until_signal
from gazette.cli.own_logs import show_own_info
from gazette.cli.run import DevAddresses, serve_beside_dev
from gazette.errors import InvalidInput
from gazette.store.descriptors import allow_many_files

_Serve = Callable[[DevAddresses], Coroutine[Any, Any, None]]

_PORT = click.IntRange(0, 65535)
_EXAMPLES = """\b
Examples:
  gazette dev
  gazette dev app:Totals --dir /tmp/totals --port 9000
  gazette dev app:Rekey app:Totals --reload
"""


@click.command(epilog=_EXAMPLES)
@click.argument("applications", metavar="[MODULE:CLASS]...", nargs=-1)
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
    help="The broker's port. The applications listen on the next ones.",
)
@click.option("--etcd-port", type=_PORT, default=2379, show_default=True, help="etcd's port.")
@click.option(
    "--reload",
    is_flag=True,
    help="Restart the applications when a Python file below the working directory changes.",
)
@click.option("--reset", is_flag=True, help="First delete all topics and state in --dir.")
@log_options
def dev(
    applications: tuple[str, ...],
    directory: Path,
    port: int,
    etcd_port: int,
    reload: bool,
    reset: bool,
) -> None:
    """Run etcd, a broker and any applications that are named, on loopback, until Ctrl-C.

    In place of a class, you can name a function that builds the application.
    """
    if port and etcd_port == port:
        raise InvalidInput(f"--port and --etcd-port are both {port}; change one")
    for needed in range(port + 1, port + 1 + len(applications)) if port else ():
        if needed in (etcd_port, 65536):
            raise InvalidInput(f"an application needs port {needed}; choose another --port")
    if reload and not applications:
        raise InvalidInput("--reload needs an application, as in: gazette dev app:Totals --reload")
    serve = _prepare(applications, reload) if applications else None
    allow_many_files()
    run_until_signal(lambda stop: _serve(serve, directory, port, etcd_port, reset, stop))


def _prepare(references: tuple[str, ...], reload: bool) -> _Serve:
    """Without `reload`, code that does not load stops the command before it touches anything."""
    context = click.get_current_context()
    shows_own_info = context.get_parameter_source("log_level") is ParameterSource.DEFAULT
    if reload:
        from gazette.cli.reloading import Orders, serve_and_reload

        logs = context.params["log_level"], context.params["log_format"], shows_own_info
        return lambda addresses: serve_and_reload(Orders(references, addresses, *logs))

    from gazette.consumer.loading import load_applications

    if shows_own_info:
        show_own_info(references)
    return functools.partial(serve_beside_dev, load_applications(references))


async def _serve(
    serve: _Serve | None,
    directory: Path,
    port: int,
    etcd_port: int,
    reset: bool,
    stop: asyncio.Event,
) -> None:
    from gazette.broker.dev import DevCluster

    async with DevCluster(
        directory.absolute(), port=port, etcd_port=etcd_port, reset=reset
    ) as cluster:
        click.echo(f"broker: {cluster.broker_endpoint}", err=True)
        click.echo(f"status: {cluster.broker_endpoint}/debug/status", err=True)
        click.echo(f"etcd:   {cluster.etcd_endpoint}", err=True)
        click.echo(f"data:   {cluster.folder.path}", err=True)
        parts: list[asyncio.Task[object]] = [
            asyncio.create_task(stop.wait()),
            asyncio.create_task(cluster.wait()),
        ]
        if serve is not None:
            addresses = DevAddresses(
                cluster.broker_endpoint,
                cluster.etcd_endpoint,
                port and port + 1,
                str(cluster.folder.shards),
                str(cluster.folder.fragments),
            )
            parts.append(asyncio.create_task(serve(addresses)))
        try:
            done, _ = await asyncio.wait(parts, return_when=asyncio.FIRST_COMPLETED)
        finally:
            # The applications stop first, while they still have their broker and etcd.
            for part in parts:
                part.cancel()
            await asyncio.gather(*parts, return_exceptions=True)
        for part in done:
            part.result()
