"""gazctl shards list"""

import re
import sys
from typing import TYPE_CHECKING

import click

from gazette.cli.gazctl import options
from gazette.cli.gazctl.connection import BrokerConnection, ConsumerConnection, consumer_options
from gazette.cli.gazctl.terminal import printable

if TYPE_CHECKING:
    from gazette.cli.gazctl.output import Column
    from gazette.journal.client import JournalClient
    from gazette.protocol import consumer_pb2 as cpb

_STAT_SECONDS = 10.0


@click.command("list")
@options.selector("List only the shards that this selects. Each has the label id.", required=False)
@options.output_format("table", "yaml", "json", "proto", help="The yaml form can be applied.")
@options.label_columns
@click.option("-p", "--primary", is_flag=True, help="Show the primary consumer.")
@click.option("-r", "--replicas", is_flag=True, help="Show the standbys.")
@click.option("--rf", is_flag=True, help="Show how many replicas are wanted.")
@click.option("--lag", is_flag=True, help="Show the unread bytes of each source.")
@click.option("--why", is_flag=True, help="Show why a shard has failed, or what it waits for.")
@consumer_options
def list_shards(
    broker: BrokerConnection,
    consumer: ConsumerConnection,
    selector: str,
    output_format: str,
    label_columns: tuple[str, ...],
    primary: bool,
    replicas: bool,
    rf: bool,
    lag: bool,
    why: bool,
) -> None:
    """List an application's shards. The status is the worst of a shard's replicas.

    \b
    gazctl shards list --primary --lag --why
    gazctl shards list -l id=totals-000 -o yaml
    """
    from gazette.cli.gazctl.output import NONE, format_columns, format_json, label_column
    from gazette.protocol.shard_yaml import listing_to_yaml

    listing = consumer.run(lambda client: client.list(selector))
    if output_format == "yaml":
        click.echo(listing_to_yaml(listing.shards), nl=False)
    elif output_format == "json":
        click.echo(format_json(listing), nl=sys.stdout.isatty())
    elif output_format == "proto":
        click.echo(str(listing), nl=False)
    else:
        shards = list(listing.shards)
        lags = broker.run(lambda client: _lags(client, consumer, shards)) if lag else {}
        optional: list[tuple[bool, Column[cpb.ListResponse.Shard]]] = [
            (True, ("ID", lambda shard: shard.spec.id)),
            (True, ("Status", lambda s: _name(max((r.code for r in s.status), default=0)))),
            (rf, ("RF", lambda s: str(0 if s.spec.disable else s.spec.hot_standbys + 1))),
            (primary, ("Primary", lambda shard: _members(shard, primary=True) or NONE)),
            (replicas, ("Replicas", lambda shard: _members(shard, primary=False))),
            *((True, label_column(name)) for name in label_columns),
            (lag, ("Lag", lambda shard: lags.get(shard.spec.id, NONE))),
            (lag and replicas, ("Standby lag", _standby_lag)),
            (why, ("Why", _why)),
        ]
        click.echo(format_columns([column for wanted, column in optional if wanted], shards))
        if not why:
            _point_to_failures(shards)


def _point_to_failures(shards: list["cpb.ListResponse.Shard"]) -> None:
    """On stderr, so that the table keeps its columns for scripts."""
    from gazette.protocol.consumer_pb2 import ReplicaStatus

    if failed := [s for s in shards if any(r.code == ReplicaStatus.FAILED for r in s.status)]:
        click.echo(
            f"\n{failed[0].spec.id} failed: {_why(failed[0])}\n"
            "--why shows every cause. After a fix: gazctl shards unassign -l id --failed",
            err=True,
        )


def _name(code: int) -> str:
    from gazette.protocol.consumer_pb2 import ReplicaStatus

    return next((name for name, known in ReplicaStatus.Code.items() if known == code), str(code))


def _members(shard: "cpb.ListResponse.Shard", *, primary: bool) -> str:
    return ",".join(
        f"{member.suffix}:{_name(status.code)}"
        for index, (member, status) in enumerate(
            zip(shard.route.members, shard.status, strict=True)
        )
        if (index == shard.route.primary) == primary
    )


def _standby_lag(shard: "cpb.ListResponse.Shard") -> str:
    replicas = enumerate(zip(shard.route.members, shard.status, strict=True))
    return ",".join(f"{m.suffix}:{s.log_lag}" for i, (m, s) in replicas if i != shard.route.primary)


def _why(shard: "cpb.ListResponse.Shard") -> str:
    # A traceback's cause follows its last frame, which is indented. `-o json` has the rest.
    causes = [re.split(r"\n  .*", error)[-1] for s in shard.status for error in s.errors]
    reasons = dict.fromkeys(filter(None, [*causes, *(status.note for status in shard.status)]))
    if shard.spec.disable:
        return "disabled in its spec"
    if not shard.status:
        return "no consumer holds it; start one, or raise --consumer.limit"
    return printable("; ".join(reasons))


async def _lags(
    journals: "JournalClient", consumer: ConsumerConnection, shards: list["cpb.ListResponse.Shard"]
) -> dict[str, str]:
    """Only a running primary knows how far it has read."""
    import asyncio

    from gazette.cli.gazctl.selection import for_each
    from gazette.errors import Unavailable
    from gazette.protocol import consumer_pb2 as cpb

    async def lag_of(shard: str) -> str:
        try:
            async with asyncio.timeout(_STAT_SECONDS):
                offsets = (await client.stat(shard)).read_through
        except TimeoutError:
            raise Unavailable("its primary did not answer") from None
        # Heads are asked for second, but a replica may trail the one that the shard reads from.
        lags = [f"{j}:{max(0, await journals.head(j) - offsets[j])}" for j in sorted(offsets)]
        return ", ".join(lags)

    running = [
        s.spec.id for s in shards if any(r.code == cpb.ReplicaStatus.PRIMARY for r in s.status)
    ]
    async with consumer.client() as client:
        results = dict(zip(running, await for_each("Measuring", running, lag_of), strict=True))
    for shard, result in results.items():
        if not isinstance(result, str):
            click.echo(f"Warning: the lag of {shard} is unknown: {result}", err=True)
    return {shard: r if isinstance(r, str) else "<unknown>" for shard, r in results.items()}
