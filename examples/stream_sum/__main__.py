"""Runs the generator, and by default also a broker and the consumer."""

import asyncio
import contextlib
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator

import click

import gazette
from examples.stream_sum.generator import Generator, WrongSum

APPLICATIONS = {"sqlite": "InSQLite", "rocksdb": "InRocksDB"}


@click.command()
@click.option("--streams", default=1000, show_default=True, type=click.IntRange(1))
@click.option("--store", default="sqlite", show_default=True, type=click.Choice(list(APPLICATIONS)))
@click.option("--broker", help="Use this running cluster and its consumers instead of new ones.")
def main(streams: int, store: str, broker: str | None) -> None:
    """Publish streams of random chunks, and verify the checksum that comes back for each."""
    with contextlib.nullcontext(broker) if broker else local_cluster(store) as address:
        try:
            asyncio.run(generate_and_verify(address, streams))
        except* (WrongSum, gazette.GazetteError) as errors:
            raise click.ClickException(str(errors.exceptions[0])) from None
    click.echo(f"All {streams} sums are right.")


async def generate_and_verify(broker: str, streams: int) -> None:
    async with gazette.AsyncClient(broker, patience=60) as client, asyncio.TaskGroup() as tasks:
        generator = Generator(client)
        tasks.create_task(generator.publish(streams))
        with click.progressbar(length=streams, label="Verifying sums", file=sys.stderr) as bar:
            await generator.verify(streams, on_sum=lambda: bar.update(1))


@contextlib.contextmanager
def local_cluster(store: str) -> Iterator[str]:
    """`gazette dev` with the application, in a folder that is thrown away."""
    port = free_pair_of_ports()
    with tempfile.TemporaryDirectory(prefix="stream-sum-") as folder:
        application = f"examples.stream_sum.app:{APPLICATIONS[store]}"
        flags = [f"--dir={folder}", f"--port={port}", "--etcd-port=0"]
        with subprocess.Popen(
            [sys.executable, "-m", "gazette.cli", "dev", application, *flags]
        ) as dev:
            try:
                yield f"http://localhost:{port}"
            finally:
                dev.terminate()


def free_pair_of_ports() -> int:
    while True:
        with socket.create_server(("127.0.0.1", 0)) as first, contextlib.suppress(OSError):
            port: int = first.getsockname()[1]
            socket.create_server(("127.0.0.1", port + 1)).close()
            return port


if __name__ == "__main__":
    main()
