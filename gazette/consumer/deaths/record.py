"""What one primary leaves in etcd for the next, in case it dies.

A shard has two keys, outside the prefix that Go's consumers and earlier releases read. `term`
stands while a primary runs, and holds its suspects. `seen` says where that primary was last.
"""

import asyncio
import contextlib
import logging
import secrets
import time
from collections.abc import Callable
from pathlib import Path

import msgspec
from msgspec.structs import replace

from gazette.allocator.whereabouts import WATCHED_FILE, Page, Sighting, last_sightings
from gazette.consumer.deaths.guard import Guard, record_crashes
from gazette.consumer.deaths.suspects import Suspect, after_death
from gazette.consumer.runtime import Runtime
from gazette.consumer.setup.keys import deaths_stem, name_in
from gazette.consumer.setup.scheme import ShardAssignment, ShardView
from gazette.consumer.txn.committer import Commit
from gazette.errors import Fenced, GazetteError
from gazette.etcd.operations import CreateRevisionIs, Delete, ModRevisionIs, Op, Put

_log = logging.getLogger(__name__)

_LOOK_SECONDS = 0.1
_WRITE_SECONDS = 1.0
_KEEPER_START_SECONDS = 10.0
# One call of a hook is not the one that died, as one message is, so it stays a suspect for a while.
_HOOK_TRIAL_SECONDS = 3.0
# A message behind the checkpoint was committed by the last primary, or still awaits its ACK.
_UNMET_SECONDS = 60.0


class Term(msgspec.Struct, frozen=True):
    id: str
    shard_revision: int
    """A shard that was deleted and made again inherits nothing."""
    lease: int
    """Its process's; 0 once the term has ended with the process alive."""
    whereabouts: str
    """The folder of its process's sightings, for a successor that can see the same disk."""
    suspects: list[Suspect]


def record_keys(view: ShardView, shard_id: str) -> tuple[str, str]:
    """`term` and `seen`. Deleting both forgets every suspect."""
    stem = deaths_stem(name_in(view.root))
    return f"{stem}/term/{shard_id}", f"{stem}/seen/{shard_id}"


class DeathRecord:
    """For one term. Build it on the event loop."""

    def __init__(self, runtime: Runtime, assignment: ShardAssignment) -> None:
        self._runtime = runtime
        self._etcd = runtime.view.etcd
        self._assignment = assignment
        self._shard_id = assignment.item_id
        self._term_key, self._seen_key = record_keys(runtime.view, self._shard_id)
        item = runtime.view.items.get(self._shard_id)
        revision = item.create_revision if item else 0
        folder = str(runtime.whereabouts.absolute())
        self._term = Term(secrets.token_hex(8), revision, assignment.lease, folder, [])
        self._written_at = 0
        self._loop = asyncio.get_running_loop()
        self._page: Page | None = None
        self._guard = Guard()
        self._etcd_answers = True
        self.note = ""
        """Why the primary has not started, if it is waiting."""

    async def open(self, thread: tuple[int, int]) -> Guard:
        """Learn how the last primary ended, and return the guard for this one's thread."""
        suspects, blind = await self._inherit()
        self._term = replace(self._term, suspects=suspects)
        folder = self._runtime.whereabouts
        record_crashes(folder, take_over=bool(suspects))
        idle = Sighting(self._seen_key, self._term.id, *thread)
        self._page = Page(folder, self._term.id)
        self._page.write(idle)
        owner = self._assignment
        result = await self._etcd.txn(
            [CreateRevisionIs(owner.key, owner.create_revision)],
            [Put(self._term_key, msgspec.json.encode(self._term)), Delete(self._seen_key)],
        )
        if not result.succeeded:
            raise Fenced(f"its assignment to {owner.suffix} has ended")
        self._written_at = result.revision
        self._guard = Guard(self._page, idle, suspects, self._announce if blind else None)
        await self._wait_before_trial(suspects, folder)
        return self._guard

    async def drop_the_passed(self, last_commit: Callable[[], Commit]) -> None:
        """A suspect is done with once what it did, or its dead letter, is committed."""
        began = time.monotonic()
        while self._guard.suspects:
            await asyncio.sleep(_LOOK_SECONDS)
            commit, passed = last_commit(), self._guard.passed
            done = {
                s for s in self._guard.suspects if s in passed and _is_over(s, passed[s], commit)
            }
            if time.monotonic() > began + _UNMET_SECONDS:
                done |= {s for s in self._guard.suspects if _is_behind(s, commit)}
            if done:
                await asyncio.wait([commit.complete])
                if commit.succeeded:
                    self._guard.suspects = [s for s in self._guard.suspects if s not in done]
                    await self._rewrite(replace(self._term, suspects=self._guard.suspects))

    async def close(self) -> None:
        if self._page is not None:
            self._page.path.unlink(missing_ok=True)
        if self._written_at:
            kept = after_death(self._term.suspects, None)
            await self._rewrite(replace(self._term, lease=0, suspects=kept))

    async def _inherit(self) -> tuple[list[Suspect], bool]:
        """The suspects, and whether the last primary died with nobody to say where."""
        stored = await self._etcd.get(self._term_key)
        term = msgspec.json.decode(stored.value, type=Term) if stored else None
        if term and term.shard_revision != self._term.shard_revision:
            return [], False
        leases = {member.lease for member in self._runtime.view.members.values()}
        died = term is not None and term.lease != 0 and term.lease not in leases
        # Before etcd: a keeper removes the files only once it has reported.
        local = _find_on_disk(term) if term and died else None
        stored = await self._etcd.get(self._seen_key)
        sent = msgspec.json.decode(stored.value, type=Sighting) if stored else None
        if sent and ((term and sent.term != term.id) or not (died or sent.last)):
            sent = None
        suspects = term.suspects if term else []
        if not (died or sent):
            return suspects, False
        seen = sent if sent and (sent.last or sent.cause) else local or sent
        suspects = after_death(suspects, seen)
        if seen and seen.place:
            level = logging.WARNING if seen.cause or suspects[-1].deaths > 1 else logging.INFO
            _log.log(level, "shard %s: %s", self._shard_id, suspects[-1])
        return suspects, not (local or (sent and sent.last))

    async def _wait_before_trial(self, suspects: list[Suspect], folder: Path) -> None:
        if suspects and (seconds := suspects[-1].wait_seconds):
            self.note = f"{suspects[-1]}; trying it again in {seconds:g} s"
            await asyncio.sleep(seconds)
            self.note = ""
        # Only the keeper can tell a hang or a want of memory, and it may still be starting.
        if any(s.cause and not s.cause.names_the_thread and not s.guilty for s in suspects):
            deadline = time.monotonic() + _KEEPER_START_SECONDS
            while not (folder / WATCHED_FILE).exists() and time.monotonic() < deadline:
                await asyncio.sleep(_LOOK_SECONDS)

    def _announce(self, sighting: Sighting) -> None:
        """From the shard's thread. An etcd that is away holds the shard up only once."""
        if self._etcd_answers:
            put = Put(self._seen_key, msgspec.json.encode(sighting))
            writing = asyncio.run_coroutine_threadsafe(self._write(put), self._loop)
            self._etcd_answers = writing.result() is not None

    async def _rewrite(self, term: Term) -> None:
        self._term = term
        op: Op = Put(self._term_key, msgspec.json.encode(term))
        if not (term.lease or term.suspects):
            op = Delete(self._term_key)
        self._written_at = await self._write(op) or self._written_at

    async def _write(self, op: Op) -> int | None:
        """Unless a later term has begun. If it fails, the next primary is only more careful."""
        with contextlib.suppress(GazetteError, TimeoutError):
            async with asyncio.timeout(_WRITE_SECONDS):
                ours = ModRevisionIs(self._term_key, self._written_at)
                result = await self._etcd.txn([ours], [op])
                return result.revision if result.succeeded else 0
        return None


def _find_on_disk(term: Term) -> Sighting | None:
    with contextlib.suppress(OSError):  # It may be another user's.
        return next((s for s in last_sightings(Path(term.whereabouts)) if s.term == term.id), None)
    return None


def _is_behind(suspect: Suspect, commit: Commit) -> bool:
    return 0 < suspect.place.end <= commit.read_through.get(suspect.place.name, 0)


def _is_over(suspect: Suspect, passed_at: float, commit: Commit) -> bool:
    if suspect.place.kind == "query":
        return True
    margin = 0.0 if suspect.place.count else _HOOK_TRIAL_SECONDS
    return commit.started_at > passed_at and time.monotonic() > passed_at + margin
