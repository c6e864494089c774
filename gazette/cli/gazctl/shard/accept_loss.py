"""gazctl shards accept-loss"""

from typing import TYPE_CHECKING

import click

from gazette.cli.gazctl import options
from gazette.cli.gazctl.connection import BrokerConnection, ConsumerConnection, consumer_options
from gazette.cli.gazctl.terminal import counted, report

if TYPE_CHECKING:
    from gazette.consumer.admin.client import ShardClient
    from gazette.errors import GazetteError


@click.command("accept-loss")
@options.selector("The shards that may go on. `id` selects them all.")
@options.dry_run()
@consumer_options
def accept_loss(
    broker: BrokerConnection, consumer: ConsumerConnection, selector: str, dry_run: bool
) -> None:
    """Let shards go on past bytes that are gone, and say what that costs.

    It covers input, recovery logs and outputs, whether a reset of a head or retention took them.
    It cannot be undone, so restore what you can first. A shard that lost nothing is left as it is.

    \b
    gazctl shards accept-loss -l id --dry-run
    gazctl shards accept-loss -l id=totals-000
    """
    from gazette.cli.gazctl.selection import for_each, raise_failures, select_shards

    ids = [shard.spec.id for shard in select_shards(consumer, selector)]

    async def accept_all(client: "ShardClient") -> "list[list[str] | GazetteError]":
        return await for_each("Looking", ids, lambda id: client.accept_loss(id, dry_run=dry_run))

    results = consumer.run(accept_all)
    affected = 0
    for id, costs in zip(ids, results, strict=True):
        if isinstance(costs, list) and costs:
            report("\n  ".join([f"{id}:", *costs]))
            affected += 1
    verb = "Would accept" if dry_run else "Accepted"
    report(f"{verb} the losses of {counted(affected, 'shard')}.")
    raise_failures(results)
