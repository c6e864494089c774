"""`gazette serve`: one broker of a cluster."""

from __future__ import annotations

import asyncio
import gc
import secrets
import socket
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gazette.cli.common import flag, log_options, run_until_signal
from gazette.cli.security_flags import etcd_security, server_security
from gazette.errors import InvalidInput
from gazette.protocol.durations import parse_duration
from gazette.store.descriptors import allow_many_files

if TYPE_CHECKING:
    from gazette.broker.config import BrokerConfig

_PORT = click.IntRange(0, 65535)

_EXAMPLES = """\b
Examples:
  gazette serve --broker.host localhost --broker.port 8080 --broker.file-root /data \\
      --broker.default-store file:/// --broker.default-replication 1
  gazette serve --broker.zone east --broker.port 8080 --broker.default-store s3://data/live/ \\
      --etcd.address http://etcd-1:2379,http://etcd-2:2379
"""


@click.command(epilog=_EXAMPLES)
@flag("--broker.zone", default="local", help="The failure zone. Replicas span zones.")
@flag("--broker.id", help="This member's name. By default a random one.")
@flag("--broker.host", help="The name to advertise. By default this machine's.")
@flag("--broker.port", default=0, type=_PORT, help="HTTP and gRPC port; 0 picks a free one.")
@flag(
    "--broker.dir",
    type=click.Path(file_okay=False, path_type=Path),
    help="A folder of its own for spools, which are then synced before each acknowledgement.",
)
@flag("--broker.limit", default=1024, type=click.IntRange(0, 131072), help="The most journals.")
@flag(
    "--broker.max-replication",
    default=9,
    type=click.IntRange(1),
    help="A cap on every journal's replication. Give all brokers the same.",
)
@flag(
    "--broker.default-replication",
    default=3,
    type=click.IntRange(1, 5),
    help="The replication of topics that name none.",
)
@flag("--broker.default-store", multiple=True, help="The store URL of topics that name none.")
@flag(
    "--broker.max-append-rate",
    default=0,
    type=click.IntRange(0),
    help="The most bytes a second for any one journal; 0 is unlimited.",
)
@flag(
    "--broker.min-append-rate",
    default=65536,
    type=click.IntRange(0),
    help="An append that arrives at fewer bytes a second is rolled back.",
)
@flag(
    "--broker.max-grpc-recv-size",
    default=4 << 20,
    type=click.IntRange(2 << 20, 2**31 - 1),  # Peers and our clients send chunks of 1 MiB.
    help="The most bytes in one message.",
)
@flag("--broker.watch-delay", help="Taken as Go Gazette takes it, and unused: nothing is delayed.")
@flag(
    "--broker.file-root",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The folder that file:/// stores lie in. All brokers must share it.",
)
@flag("--broker.file-only", is_flag=True, help="Use file:/// in place of every store.")
@flag("--broker.auto-suspend", is_flag=True, help="Suspend journals that are idle and flushed.")
@flag("--broker.allow-origin", multiple=True, help="A web origin that may call the /v1 routes.")
@server_security("broker")
@flag("--etcd.address", default="http://localhost:2379", help="etcd; commas between several.")
@flag("--etcd.prefix", default="/gazette/cluster", help="Where the cluster's keys lie.")
@flag(
    "--etcd.lease",
    default="20s",
    envvar="ETCD_LEASE_TTL",
    help="How long a silent broker keeps its journals.",
)
@etcd_security
@flag("--debug.port", type=_PORT, help="A second port that serves /debug.")
@flag("--debug.private", is_flag=True, help="Keep /debug off the main port.")
@log_options
def serve(**flags: Any) -> None:
    """Run a broker, until SIGTERM or Ctrl-C has it hand its journals over."""
    config = _configure(flags)
    allow_many_files()
    run_until_signal(lambda stop: _serve(config, stop))


def _configure(flags: dict[str, Any]) -> BrokerConfig:
    from gazette.broker.config import BrokerConfig

    if flags["broker_file_only"] and not flags["broker_file_root"]:
        raise InvalidInput("--broker.file-only needs --broker.file-root")
    return BrokerConfig(
        etcd=[address.strip() for address in flags["etcd_address"].split(",") if address.strip()],
        prefix=flags["etcd_prefix"],
        lease=parse_duration(flags["etcd_lease"]),
        id=flags["broker_id"] or f"broker-{secrets.token_hex(4)}",
        zone=flags["broker_zone"],
        host=flags["broker_host"] or socket.gethostname(),
        port=flags["broker_port"],
        spool_folder=flags["broker_dir"],
        limit=flags["broker_limit"],
        max_replication=flags["broker_max_replication"],
        default_replication=flags["broker_default_replication"],
        default_stores=flags["broker_default_store"],
        max_append_rate=flags["broker_max_append_rate"],
        min_append_rate=flags["broker_min_append_rate"],
        max_message_size=flags["broker_max_grpc_recv_size"],
        file_root=flags["broker_file_root"],
        file_only=flags["broker_file_only"],
        auto_suspend=flags["broker_auto_suspend"],
        allowed_origins=flags["broker_allow_origin"],
        debug_port=flags["debug_port"],
        debug_private=flags["debug_private"],
        security=flags["broker_security"],
        etcd_security=flags["etcd_security"],
    )


async def _serve(config: BrokerConfig, stop: asyncio.Event) -> None:
    from gazette.broker.service import Broker

    broker = Broker(config)
    gc.freeze()  # Later collections need not walk every loaded module.
    gc.set_threshold(50_000)  # Nor, again and again, the tasks of thousands of new replicas.

    async def announce() -> None:
        await broker.ready.wait()
        click.echo(f"broker {config.id} (zone {config.zone}): {broker.endpoint}", err=True)

    announcing = asyncio.create_task(announce())
    try:
        await broker.run(stop)
    finally:
        announcing.cancel()
