"""Takes back what an epoch can no longer prove, and clears away the keys that nobody needs."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Iterable
from itertools import takewhile

import msgspec

from gazette.allocator.state import Assignment, Member
from gazette.broker.epochs.records import IDLE
from gazette.broker.epochs.registry import Epochs
from gazette.broker.scheme import JournalView, keeps_epochs
from gazette.errors import Unavailable
from gazette.etcd.operations import CreateRevisionIs, Delete
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.labels import is_being_deleted

log = logging.getLogger(__name__)

SWEEP_SECONDS = 1.0
# For so long a journal that is created again can go on where it ended, with no gap.
DELETED_SECONDS = 24 * 3600
# Of so many older ones, enough is kept to tell a namesake which offsets have been used.
DELETED_REMEMBERED = 1000


def foreign_primary(view: JournalView, journal: str) -> Assignment[pb.Route] | None:
    """The journal's primary, if it keeps no epochs: Go's, or one of our first release."""
    for assignment in view.assignments_of(journal):
        member = view.members.get(assignment.member_id)
        if not assignment.slot and member and not _keeps_epochs(view, member):
            return assignment
    return None


async def void(epochs: Epochs, journal: str, primary: Assignment[pb.Route]) -> None:
    """Have no member vouch any more, as this primary may append behind their backs."""
    await epochs.refresh(journal)
    if (epoch := epochs.get(journal)) and epoch.members:
        voided = msgspec.structs.replace(epoch, members={}, is_waiting=False, former_end=0)
        leads = CreateRevisionIs(primary.key, primary.create_revision)
        if not await epochs.replace(epochs.unchanged(journal), voided, leads):
            await epochs.refresh(journal)  # Another follower was probably first.
            if (epoch := epochs.get(journal)) and epoch.members:
                raise Unavailable(f"journal {journal} has changed its route")


async def forget(view: JournalView, epochs: Epochs, journal: str) -> None:
    """For one that has just been deleted with its fragments, so that a namesake begins at 0."""
    with contextlib.suppress(Unavailable):  # The sweep will see to it.
        await epochs.refresh(journal)
        is_deleted = CreateRevisionIs(view.item_key(journal), 0)
        await epochs.replace(epochs.unchanged(journal), None, is_deleted)


async def keep_sweeping(view: JournalView, epochs: Epochs, identity: tuple[str, str]) -> None:
    """The oldest broker that keeps epochs does it for all."""
    due = set(epochs.journals())
    deleted_at: dict[str, float] = {}  # As far as this broker knows, the earliest first.
    purged = _watch_purges(view, epochs)
    view.observe(due.update)
    epochs.observe(due.add)
    while True:
        await asyncio.sleep(SWEEP_SECONDS)
        aged, expired = _expired(view, epochs, due, deleted_at)
        due.update(aged, expired)
        expired |= purged(due)
        ours = (member for member in view.members.values() if _keeps_epochs(view, member))
        oldest = min(ours if due else (), key=lambda member: member.create_revision, default=None)
        if not (oldest and oldest.id == identity):
            due.intersection_update(epochs.journals())
            continue
        journals = sorted(due)
        due.clear()
        sweeps = (_sweep(view, epochs, name, name in aged, name in expired) for name in journals)
        are_done = await asyncio.gather(*sweeps)
        due.update(name for name, is_done in zip(journals, are_done, strict=True) if not is_done)


def _watch_purges(view: JournalView, epochs: Epochs) -> Callable[[set[str]], set[str]]:
    """Gives those of some journals that were deleted with their fragments, and so cannot go on."""
    marked: set[str] = set()

    def note(journals: Iterable[str]) -> None:
        for name in journals:
            item = view.items.get(name)
            if item and is_being_deleted(item.spec):
                marked.add(name)
            elif item or not epochs.get(name):
                marked.discard(name)

    note(view.items)
    view.observe(note)
    epochs.observe(lambda name: note([name]))
    return lambda journals: {name for name in marked & journals if name not in view.items}


def _expired(
    view: JournalView, epochs: Epochs, changed: set[str], deleted_at: dict[str, float]
) -> tuple[set[str], set[str]]:
    """The deleted journals whose seals may go, and those whose epochs may.

    Brings `deleted_at` up to date.
    """
    now, unused = time.monotonic(), set()
    for name in changed:
        epoch = None if name in view.items else epochs.get(name)
        if epoch is None:
            deleted_at.pop(name, None)
        elif epoch.begin or epoch.open_from != IDLE or epoch.clear_offset:
            deleted_at.setdefault(name, now)
        else:
            unused.add(name)
    old = list(takewhile(lambda n: deleted_at[n] + DELETED_SECONDS < now, deleted_at))
    aged = {name for name in old if (epoch := epochs.get(name)) and epoch.members}
    return aged, unused.union(old[: max(len(old) - DELETED_REMEMBERED, 0)])


async def _sweep(
    view: JournalView, epochs: Epochs, journal: str, is_aged: bool, is_expired: bool
) -> bool:
    epoch, seen = epochs.get(journal), epochs.unchanged(journal)
    seals = epochs.seals(journal).items()
    stale = [key for key, seal in seals if not (epoch and epoch.has(seal.token))]
    try:
        await asyncio.gather(*(epochs.batches.txn([], [Delete(key)]) for key in stale))
        is_deleted = CreateRevisionIs(view.item_key(journal), 0)
        if is_expired:
            await epochs.replace(seen, None, is_deleted)
        elif epoch and is_aged:  # Its seals are stale once it has no members.
            trace = msgspec.structs.replace(epoch, members={}, registers=b"", cuts={})
            await epochs.replace(seen, trace, is_deleted)
        elif epoch and epoch.members and (primary := foreign_primary(view, journal)):
            await void(epochs, journal, primary)
    except Unavailable as error:
        log.info("the epoch of journal %s will be looked at again: %s", journal, error)
        return False
    return True


def _keeps_epochs(view: JournalView, member: Member) -> bool:
    held = view.get(member.key)
    return held is not None and keeps_epochs(held.value)
