"""gazctl shards prune and recover"""

import tempfile
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gazette.cli.gazctl import options
from gazette.cli.gazctl.connection import (
    FAIL_OVER_SECONDS,
    BrokerConnection,
    ConsumerConnection,
    consumer_options,
)
from gazette.cli.gazctl.terminal import counted, progress, report
from gazette.errors import DataError, GazetteError, InvalidInput

if TYPE_CHECKING:
    from gazette.consumer.admin.client import ShardClient
    from gazette.journal.client import JournalClient
    from gazette.protocol import consumer_pb2 as cpb
    from gazette.protocol.recoverylog_pb2 import FSMHints

_Hints = list["FSMHints | None"]


@click.command("prune")
@options.selector("The shards whose logs to prune.")
@options.dry_run()
@options.file_root("The folder that holds file:/// stores, as it is mounted here.")
@consumer_options
def prune_shards(
    broker: BrokerConnection,
    consumer: ConsumerConnection,
    selector: str,
    dry_run: bool,
    file_root: Path | None,
) -> None:
    """Delete the parts of recovery logs that no shard can need again.

    It uses your own credentials for the store. A log is left alone until all the hints of the
    shards that use it have been written.

    \b
    gazctl shards prune -l id --dry-run
    gazctl shards prune -l id --file-root .gazette/fragments
    """
    from gazette.cli.gazctl.output import format_size
    from gazette.cli.gazctl.selection import for_each, raise_failures, select_shards
    from gazette.fragment.stores import Stores
    from gazette.recoverylog.pruning import prune_log

    logs = sorted(filter(None, (_log_of(s.spec) for s in select_shards(consumer, selector))))
    hints, stores = consumer.run(_hints_by_log), Stores(file_root)
    verb = "would delete" if dry_run else "deleted"
    sizes: list[int] = []

    async def prune(client: "JournalClient", log: str) -> None:
        done = await prune_log(client, stores, log, hints.get(log, []), dry_run=dry_run)
        sizes.extend(fragment.length for fragment in done.pruned)
        if "no file root" in done.skipped:
            raise InvalidInput(f"{log} has a file:/// store; add --file-root")
        if "unhealthy" in done.skipped:  # Unlike hints that are yet to come, this will not pass.
            raise GazetteError(f"{log}: left alone, as {done.skipped}")
        if done.skipped:
            report(f"{log}: left alone, as {done.skipped}")
        else:
            report(f"{log}: {verb} {counted(len(done.pruned), 'fragment')}, kept {len(done.kept)}")

    results = broker.run(lambda client: for_each("Pruning", logs, lambda log: prune(client, log)))
    report(f"{verb.capitalize()} {counted(len(sizes), 'fragment')}, {format_size(sum(sizes))}.")
    raise_failures(results)


async def _hints_by_log(client: "ShardClient") -> dict[str, _Hints]:
    """Of every shard, selected or not: one that was forked from another still reads its log."""
    from gazette.cli.gazctl.selection import for_each
    from gazette.consumer.setup.ranges import range_of, root_of

    specs: list[cpb.ShardSpec] = []
    found: list[_Hints | GazetteError] = []
    # Listed again, as a parent's hints may be from after a split that the first list lacked.
    while True:
        known = {spec.id for spec in specs}
        listed = [shard.spec for shard in (await client.list()).shards if _log_of(shard.spec)]
        if not (new := [spec for spec in listed if spec.id not in known]):
            break
        specs += new
        found += await for_each("Reading hints", new, lambda spec: _hints_of(client, spec.id))
    by_log: dict[str, _Hints] = {}
    shares = defaultdict[str, float](float)
    for spec in specs:
        shares[root_of(spec)] += range_of(spec).share
    for spec in specs:
        if shares[root_of(spec)] < 1:  # A half is deleted or hidden, and may need this log.
            by_log[_log_of(spec)] = [None]
    for spec, hints in zip(specs, found, strict=True):
        if isinstance(hints, GazetteError):
            raise hints
        nodes = (node for one in hints if one for node in one.live_nodes)
        for log in {_log_of(spec), *(segment.log for node in nodes for segment in node.segments)}:
            by_log.setdefault(log, []).extend(hints)
    return by_log


@click.command("recover")
@click.option("--id", "shard", required=True, help="The shard.")
@click.option(
    "-d",
    "--dir",
    "directory",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="A new or empty folder for its files.",
)
@consumer_options
def recover_shard(
    broker: BrokerConnection, consumer: ConsumerConnection, shard: str, directory: Path
) -> None:
    """Restore a shard's files from its log, and show that its database opens.

    The shard may be running, and is not disturbed.

    \b
    gazctl shards recover --id totals-000 --dir /tmp/totals-000
    """
    from gazette.cli.gazctl.restored import describe

    if directory.exists() and any(directory.iterdir()):
        raise InvalidInput(f"{directory} is not empty; name a new or empty folder")
    hints = consumer.run(lambda client: _best_hints(client, shard))
    directory.mkdir(parents=True, exist_ok=True)
    # A player empties its folder, so it gets one that is certainly ours.
    with tempfile.TemporaryDirectory(dir=directory, prefix=".recovering-") as scratch:
        played = Path(scratch) / "files"
        broker.run(lambda client: _play(client, hints, played), patience=FAIL_OVER_SECONDS)
        if len(list(directory.iterdir())) > 1:
            raise InvalidInput(f"something else has written to {directory}; name another folder")
        for entry in played.iterdir():
            entry.rename(directory / entry.name)
    report(f"Restored {shard} from {hints.log} into {directory}.")
    report(describe(directory))


async def _best_hints(client: "ShardClient", shard: str) -> "FSMHints":
    from gazette.protocol.broker_pb2 import LabelSelector
    from gazette.protocol.labels import label_set
    from gazette.protocol.recoverylog_pb2 import FSMHints

    hints = await _hints_of(client, shard)
    listed = await client.list(LabelSelector(include=label_set({"id": shard})))
    if not (log := next((_log_of(each.spec) for each in listed.shards), "")):
        raise InvalidInput(f"shard {shard} has no recovery log; its state is kept elsewhere")
    best = next((one for one in hints if one is not None), FSMHints(log=log))
    if best.log != log:
        raise DataError(f"the hints of shard {shard} are for the log {best.log}, not for {log}")
    return best


async def _play(client: "JournalClient", hints: "FSMHints", directory: Path) -> None:
    import asyncio

    from gazette.recoverylog.player import Player
    from gazette.store.checks import check_holes

    player, shown = Player(client, hints, directory), 0
    with progress("Restoring", await client.head(hints.log), in_bytes=True) as advance:
        async with asyncio.TaskGroup() as tasks:
            playing = tasks.create_task(player.play_to_head())
            while not playing.done():
                await asyncio.wait([playing], timeout=0.2)
                advance(player.offset - shown)
                shown = player.offset
    # The one file that is then read into memory whole.
    holes = playing.result().unwritten().get("/state.json", 0)
    check_holes("the JSON store", {"/state.json": holes})


async def _hints_of(client: "ShardClient", shard: str) -> _Hints:
    response = await client.hints(shard)
    slots = [response.primary_hints, *response.backup_hints]
    slots += [response.in_store_hints] if response.in_store_hints.HasField("hints") else []
    return [slot.hints if slot.HasField("hints") else None for slot in slots]


def _log_of(spec: "cpb.ShardSpec") -> str:
    return f"{spec.recovery_log_prefix}/{spec.id}" if spec.recovery_log_prefix else ""
