"""gazctl shards unassign"""

from typing import TYPE_CHECKING

import click

from gazette.cli.gazctl import options
from gazette.cli.gazctl.connection import BrokerConnection, ConsumerConnection, consumer_options
from gazette.cli.gazctl.terminal import counted, progress, report
from gazette.errors import Conflict

if TYPE_CHECKING:
    from gazette.consumer.admin.client import ShardClient
    from gazette.protocol import consumer_pb2 as cpb

_MAX_SHARDS = 100
# A Go consumer removes a request's assignments in one transaction, which etcd caps at 128.
_MAX_ASSIGNMENTS = 128
_ATTEMPTS = 5


@click.command("unassign")
@options.selector("The shards to unassign. `id` selects them all.")
@click.option("--failed", is_flag=True, help="Only replicas that have failed.")
@options.dry_run()
@consumer_options
def unassign_shards(
    broker: BrokerConnection,
    consumer: ConsumerConnection,
    selector: str,
    failed: bool,
    dry_run: bool,
) -> None:
    """Restart shards: take them from their primaries, and from replicas that have failed.

    \b
    gazctl shards unassign -l id --failed
    gazctl shards unassign -l id=totals-000
    """
    from gazette.cli.gazctl.selection import select_shards
    from gazette.protocol.consumer_pb2 import ReplicaStatus

    shards = [
        shard
        for shard in select_shards(consumer, selector)
        if not failed or any(status.code == ReplicaStatus.FAILED for status in shard.status)
    ]

    async def unassign_all(client: "ShardClient") -> int:
        count = 0
        with progress("Unassigning", len(shards)) as advance:
            for batch in _batches(shards):
                for shard in await _unassign(client, batch, failed, dry_run):
                    report(shard)
                    count += 1
                advance(len(batch))
        return count

    verb = "Would unassign" if dry_run else "Unassigned"
    report(f"{verb} {counted(consumer.run(unassign_all), 'shard')}.")


def _batches(shards: list["cpb.ListResponse.Shard"]) -> list[list[str]]:
    widest = max((len(shard.status) for shard in shards), default=1)
    size = max(1, min(_MAX_SHARDS, _MAX_ASSIGNMENTS // max(1, widest)))
    return [[s.spec.id for s in shards[at : at + size]] for at in range(0, len(shards), size)]


async def _unassign(
    client: "ShardClient", shards: list[str], failed: bool, dry_run: bool
) -> list[str]:
    attempts = _ATTEMPTS if failed else 1  # Removing what has failed is safe to repeat.
    while True:
        try:
            response = await client.unassign(shards, only_failed=failed, dry_run=dry_run)
            return list(dict.fromkeys(response.shards))
        except Conflict:  # A replica reported a new status meanwhile.
            if not (attempts := attempts - 1):
                raise
