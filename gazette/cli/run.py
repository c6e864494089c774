"""`gazette run`: consumer processes for one or more applications."""

from __future__ import annotations

import asyncio
import ctypes
import gc
import platform
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gazette.cli.common import flag, log_options, run_until_signal
from gazette.cli.security_flags import client_security, etcd_security, server_security
from gazette.errors import InvalidInput
from gazette.protocol.durations import parse_duration

if TYPE_CHECKING:
    from gazette.consumer.config import ConsumerConfig
    from gazette.consumer.loading import Loaded
    from gazette.rpc.security import Security

_DEV_PRUNE_SECONDS = 15.0
_M_ARENA_MAX = -8  # From malloc.h.

_EXAMPLES = """\b
Examples:
  gazette run app:Totals
  gazette run app:Rekey app:make_totals
  gazette run app:Totals --name totals-v2 --from 2026-01-31T12:00Z
  gazette run app:Totals --workers 4 --broker.address http://brokers:8080 \\
      --etcd.address http://etcd-1:2379,http://etcd-2:2379
"""


@click.command(epilog=_EXAMPLES)
@click.argument("applications", metavar="MODULE:CLASS...", nargs=-1, required=True)
@flag("--broker.address", default="http://localhost:8080", help="Any broker of the cluster.")
@flag("--etcd.address", default="http://localhost:2379", help="etcd; commas between several.")
@flag(
    "--etcd.lease",
    default="10s",
    envvar="ETCD_LEASE_TTL",
    help="How long a silent process keeps its shards.",
)
@flag(
    "--consumer.host",
    help="The name to listen on and advertise. By default this machine's, "
    "or localhost if the broker is on loopback.",
)
@flag("--consumer.port", default=8081, type=click.IntRange(0, 65535), help="HTTP and gRPC port.")
@flag("--consumer.id", help="This member's name. By default a random one.")
@flag("--consumer.zone", help="The failure zone. By default one for each machine.")
@flag("--consumer.limit", default=1024, type=click.IntRange(0), help="The most shards to hold.")
@flag(
    "--consumer.dir",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where shards keep local files. By default the temporary folder.",
)
@flag(
    "--consumer.prune-interval",
    help="Prune each shard's recovery log this often, such as 5m. Needs leave to delete from "
    "the blob store. By default never.",
)
@flag(
    "--consumer.file-root",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Where file:// stores are, for pruning.",
)
@server_security("consumer")
@client_security("broker")
@etcd_security
@click.option("--name", help="Run under this name instead of the class's, with state of its own.")
@click.option(
    "--from",
    "start_from",
    metavar="TIME|OFFSETS",
    help="Where a name that has never run begins: 2026-01-31T12:00Z, or journal:offset,...",
)
@click.option(
    "--workers",
    default=1,
    show_default=True,
    type=click.IntRange(1),
    help="Processes to run for each application. Each listens on the next port.",
)
@log_options
def run(
    applications: tuple[str, ...],
    broker_address: str,
    etcd_address: str,
    etcd_lease: str,
    consumer_host: str | None,
    consumer_port: int,
    consumer_id: str | None,
    consumer_zone: str | None,
    consumer_limit: int,
    consumer_dir: Path | None,
    consumer_prune_interval: str | None,
    consumer_file_root: Path | None,
    consumer_security: Security,
    broker_security: Security,
    etcd_security: Security,
    name: str | None,
    start_from: str | None,
    workers: int,
) -> None:
    """Run applications' consumers. Modules are found from the working directory.

    In place of a class, you can name a function that builds the application.
    """
    from gazette.cli.workers import (
        ends_its_container,
        exit_with_supervisor,
        own_application,
        supervise,
    )
    from gazette.consumer.config import ConsumerConfig
    from gazette.consumer.loading import load_applications
    from gazette.consumer.setup.starting_point import parse_starting_point

    config = ConsumerConfig(
        broker=broker_address,
        etcd=etcd_address,
        lease=parse_duration(etcd_lease),
        host=consumer_host,
        port=consumer_port,
        id=consumer_id,
        zone=consumer_zone,
        limit=consumer_limit,
        directory=consumer_dir,
        security=consumer_security,
        broker_security=broker_security,
        etcd_security=etcd_security,
        prune_interval=parse_duration(consumer_prune_interval or "0s") or None,
        file_root=consumer_file_root,
        start_from=parse_starting_point(start_from) if start_from else None,
    )
    if name is not None and len(applications) > 1:
        raise InvalidInput("--name renames one application; run the others by another command")
    index = own_application()
    # Before the application takes memory twice.
    if workers == len(applications) == 1 and ends_its_container():
        sys.exit(supervise(1, consumer_port, consumer_id))
    loaded = load_applications(applications)
    if index is None and workers * len(loaded) > 1:
        sys.exit(supervise(workers, consumer_port, consumer_id, len(loaded)))
    if name is not None:
        loaded = [loaded[0].renamed(name)]
    config = replace(config, companions=tuple(each.application.name for each in loaded))
    exit_with_supervisor()
    run_until_signal(lambda stop: _serve(loaded[index or 0], config, stop, expendable=True))


@dataclass(frozen=True)
class DevAddresses:
    broker: str
    etcd: str
    first_port: int
    """0 gives each application a free one."""
    shards: str
    fragments: str


async def serve_beside_dev(loaded: Sequence[Loaded], dev: DevAddresses) -> None:
    """Run the applications on loopback, until cancelled."""
    from gazette.consumer.config import ConsumerConfig
    from gazette.consumer.tasks import first_cause

    shared = ConsumerConfig(
        dev.broker,
        dev.etcd,
        host="localhost",
        directory=Path(dev.shards),
        prune_interval=_DEV_PRUNE_SECONDS,
        file_root=Path(dev.fragments),
        companions=tuple(each.application.name for each in loaded),
    )
    try:
        async with asyncio.TaskGroup() as tasks:
            for index, each in enumerate(loaded):
                config = replace(shared, port=dev.first_port and dev.first_port + index)
                tasks.create_task(_serve(each, config, asyncio.Event(), expendable=False))
    except ExceptionGroup as group:
        raise first_cause(group) from None


async def _serve(
    loaded: Loaded,
    config: ConsumerConfig,
    stop: asyncio.Event,
    *,
    expendable: bool,
) -> None:
    from gazette.consumer.service import Consumer

    application, factory = loaded
    consumer = Consumer(application, config, factory, expendable=expendable)
    _tune_interpreter()

    async def announce() -> None:
        await consumer.ready.wait()
        click.echo(f"{application.name} ({consumer.id.suffix}): {consumer.endpoint}", err=True)
        click.echo(f"  its status: {consumer.endpoint}/debug/status", err=True)

    announcing = asyncio.create_task(announce())
    try:
        await consumer.run(stop)
    finally:
        announcing.cancel()


def _tune_interpreter() -> None:
    """Process-wide, so the command does this and the library does not."""
    # The loop waits this long for the GIL whenever a shard's thread is busy.
    sys.setswitchinterval(0.001)
    # Each decoded batch would otherwise set off collections that walk every loaded module.
    gc.freeze()
    gc.set_threshold(50_000)
    # glibc gives threads heaps of their own, and each keeps what its shards have freed.
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 2)
