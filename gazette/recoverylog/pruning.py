"""Deletes the fragments of a recovery log that no hints need."""

import asyncio
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from gazette.errors import Conflict, GazetteError, NotFound
from gazette.fragment.names import Fragment
from gazette.fragment.stores import Stores, list_fragments
from gazette.journal.client import JournalClient
from gazette.protocol import broker_pb2 as pb
from gazette.protocol import recoverylog_pb2 as rpb
from gazette.protocol.labels import label_set
from gazette.recoverylog.hints import hinted_segments
from gazette.recoverylog.segments import Segment


@dataclass(frozen=True)
class PruneReport:
    log: str
    skipped: str = ""
    """Why the log was left alone, if it was."""
    pruned: tuple[Fragment, ...] = ()
    """Deleted, or in a dry run to be deleted."""
    kept: tuple[Fragment, ...] = ()

    @property
    def pruned_bytes(self) -> int:
        return sum(fragment.length for fragment in self.pruned)


def needed_segments(log: str, hints: Iterable[rpb.FSMHints]) -> list[Segment]:
    """What playback from any of the hints reads of `log`. A last_offset of 0 has no end."""
    needed = []
    for one in hints:
        *earlier, final = hinted_segments(one)
        needed += [*earlier, replace(final, last_offset=0)]  # Playback reads on behind it.
    return [segment for segment in needed if segment.log == log]


def is_needed(begin: int, end: int, segments: Iterable[Segment]) -> bool:
    return any(s.first_offset < end and not 0 < s.last_offset <= begin for s in segments)


async def prune_log(
    client: JournalClient,
    stores: Stores,
    log: str,
    hints: Sequence[rpb.FSMHints | None],
    *,
    dry_run: bool = False,
) -> PruneReport:
    """`hints` must be the primary and all backup hints of every shard that uses the log."""
    usable = [one for one in hints if one is not None and one.live_nodes]
    if not usable or len(usable) < len(hints):
        return PruneReport(log, "some of its hints are missing or name no files")
    if not (needed := needed_segments(log, usable)):
        return PruneReport(log, "none of the hints refer to it")
    spec = await _spec_of(client, log)
    if spec.suspend.level != pb.JournalSpec.Suspend.NONE:
        return PruneReport(log, "it is suspended")
    try:
        # The stores, not the broker's index: that hides covered fragments, and lags deletions.
        stored = await asyncio.to_thread(_list, stores, spec)
    except (GazetteError, OSError) as error:
        return PruneReport(log, f"one of its stores is unhealthy: {error}")
    stored = await without_nested(client, log, stored)
    kept = tuple(f for f in stored if is_needed(f.begin, f.end, needed))
    pruned = tuple(f for f in stored if not is_needed(f.begin, f.end, needed))
    if pruned:
        await _check_all_persisted(client, log, needed, stored)
    for fragment in () if dry_run else pruned:
        await asyncio.to_thread(stores.get(fragment.store).remove, fragment.path)
    return PruneReport(log, pruned=pruned, kept=kept)


async def _spec_of(client: JournalClient, log: str) -> pb.JournalSpec:
    for journal in await client.list(pb.LabelSelector(include=label_set({"name": log}))):
        return journal.spec
    raise NotFound(f"recovery log {log!r} does not exist")


def _list(stores: Stores, spec: pb.JournalSpec) -> list[Fragment]:
    return sorted(
        f for url in spec.fragment.stores for f in list_fragments(stores.get(url), spec.name)
    )


async def without_nested(client: JournalClient, log: str, stored: list[Fragment]) -> list[Fragment]:
    """Listing the folder of journal a/b also finds the fragments of journal a/b/c."""
    if not any(fragment.postfix for fragment in stored):
        return stored
    below = pb.LabelSet(labels=[pb.Label(name="name", value=f"{log}/", prefix=True)])
    nested = await client.list(pb.LabelSelector(include=below))
    folders = tuple(f"{journal.spec.name}/" for journal in nested)
    return [f for f in stored if not f"{log}/{f.postfix}/".startswith(folders)]


async def _check_all_persisted(
    client: JournalClient, log: str, needed: list[Segment], stored: list[Fragment]
) -> None:
    uploaded = {(fragment.begin, fragment.end) for fragment in stored}
    for indexed in await client.fragments(log):
        fragment = indexed.spec
        # A broker learns that its own upload is in the store only when it next lists that.
        if fragment.backing_store or (fragment.begin, fragment.end) in uploaded:
            continue
        if not is_needed(fragment.begin, fragment.end, needed):
            raise Conflict(
                f"offsets {fragment.begin} to {fragment.end} of recovery log {log!r} are not yet "
                "in a store, and no hints need them; select every shard that uses the log, or "
                "try again once the broker has uploaded them"
            )
