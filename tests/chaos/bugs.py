"""Bugs to plant in every member of a cluster, each with a schedule that brings it out."""

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import dataclass

from gazette.broker.api import http_api
from gazette.broker.replica import JournalReplica
from gazette.broker.replication.pipeline import Pipeline
from gazette.broker.spool import disk
from gazette.broker.spool import files as spool_files
from gazette.consumer.handlers.dispatcher import Dispatcher
from gazette.consumer.lookups import is_alias
from gazette.consumer.query import desk as query_desk
from gazette.consumer.replica import log_keeper, primary
from gazette.consumer.replica.replicas import Replicas
from gazette.consumer.txn.inbox import Inbox
from gazette.consumer.txn.lookup_feed import LookupFeed
from gazette.consumer.txn.loop import TransactionLoop
from gazette.errors import DataError
from gazette.journal.appender import Appender
from gazette.layers.rows import Rows
from gazette.message import publisher
from gazette.recoverylog import pruning, writer
from gazette.store import SQLiteStore
from tests.chaos.cluster import BROKERS, LOGS
from tests.chaos.schedule import Episode, Fault

_TALLY, _LEDGER, _BROKER = ("tally-000#0",), ("ledger-000#0",), ("raw/a#0",)
_BROKERS, _LOG_BROKER = tuple(BROKERS), (f"{LOGS[0]}#0",)


def _episode(*faults, outlasted=False):
    return (Episode(faults, outlasted),)


SCHEDULES = {
    "calm": _episode(),
    "a deposed primary works on": _episode(Fault("depose", _TALLY, awaits_successor=True)),
    "a primary is killed": _episode(Fault("kill", _LEDGER), outlasted=True),
    "a primary dies before its ACKs": _episode(Fault("crash-before-ack", _TALLY)),
    "a primary cannot commit, and dies": _episode(
        Fault("one-way", _TALLY, _BROKERS, awaits_successor=True, seconds=3),
        Fault("kill", _TALLY, start=2.5),
        outlasted=True,
    ),
    "a primary falls behind, and dies": _episode(
        Fault("cut", _LEDGER, _BROKERS, seconds=4), Fault("kill", _LEDGER, start=3), outlasted=True
    ),
    "a primary gets no input": _episode(Fault("cut", _TALLY, _BROKERS, seconds=4)),
    "a primary's clock jumps back": _episode(Fault("skew", _TALLY, seconds=2, amount=-90)),
    "a broker is cut off, and dies": _episode(
        Fault("cut", _BROKER, _BROKERS), Fault("kill", _BROKER, start=2), outlasted=True
    ),
    "a broker's disk fills": _episode(Fault("full-disk", _BROKER, seconds=2)),
    "a shard recovers from the store": (
        Episode((Fault("kill", _LOG_BROKER, start=4),)),
        Episode(tuple(Fault("kill", (f"tally-000#{slot}",), start=5) for slot in range(2))),
    ),
    "a new half rests while its parent prunes": _episode(
        Fault("split-and-rest", ("tally",), ("ann",), start=4, seconds=0)
    ),
}


@dataclass(frozen=True)
class Bug:
    plant: Callable
    schedule: str
    rule: str  # The one that must catch it. Others may too.


BUGS = {}


def _bug(schedule, rule):
    def register(plant):
        BUGS[plant.__name__.replace("_", "-")] = Bug(plant, schedule, rule)

    return register


def _replace(owner, name):
    """The replacement gets the original first. A name that has gone is an error."""

    def install(replacement):
        original = getattr(owner, name)
        setattr(owner, name, lambda *args, **kwargs: replacement(original, *args, **kwargs))

    return install


@_bug("a deposed primary works on", "counted-twice")
def no_fence():
    _replace(writer, "held_by")(lambda *_: None)


@_bug("a deposed primary works on", "counted-twice")
def ack_before_commit():
    @_replace(Appender, "append")
    def _(append, self, journal, *args, after=(), **options):
        after = after if journal.startswith("recovery/") else ()
        return append(self, journal, *args, after=after, **options)


@_bug("a primary is killed", "counted-twice")
def checkpoint_outside_transaction():
    """The state commits by itself, and its checkpoint is saved only with the next."""

    @_replace(SQLiteStore, "commit")
    def _(commit, self, checkpoint):
        earlier, self.unsaved = getattr(self, "unsaved", type(checkpoint)()), checkpoint
        commit(self, earlier)


@_bug("a primary dies before its ACKs", "not-counted")
def acks_not_repeated():
    _replace(primary, "repeat_acks")(lambda *_: asyncio.sleep(0))


@_bug("a primary cannot commit, and dies", "undone-answer")
def answer_before_commit():
    @_replace(TransactionLoop, "_step")
    async def _(step, self):
        at_once = asyncio.ensure_future(asyncio.sleep(0))
        await self.queries.answer_due(self._processor, self._thread, at_once)
        await step(self)


@_bug("a primary gets no input", "stale-answer")
def query_ignores_position():
    _replace(query_desk, "has_reached")(lambda *_: True)


@_bug("a primary is killed", "stale-lookup")
def lookup_only_in_memory():
    @_replace(Rows, "write")
    def _(write, self, **options):
        if self._title.startswith("Lookup"):
            self.cached.update(self.changed)
            self.changed.clear()
        write(self, **options)


@_bug("a primary falls behind, and dies", "stale-lookup")
def lookup_not_caught_up():
    """The table is also slow to arrive, as a large one is, or it would win the race anyway."""
    _replace(LookupFeed, "await_heads")(lambda *_: None)

    @_replace(Inbox, "follow")
    async def _(follow, self, journal, offset):
        await asyncio.sleep(2 * is_alias(journal))
        await follow(self, journal, offset)


@_bug("a primary falls behind, and dies", "wrong-state")
def one_key_overlaps():
    @_replace(Dispatcher, "resume")
    def _(resume, self, txn, pieces, span):
        for piece in pieces:
            piece.keys[:] = [object() for _ in piece.keys]
        return resume(self, txn, pieces, span)


@_bug("a primary's clock jumps back", "not-counted")
def uuid_clock_goes_back():
    @_replace(publisher.Publisher, "update_clock")
    def _(_, self, unix_nanos):
        self.clock = publisher.clock_at(unix_nanos)


@_bug("a primary is killed", "no-progress")
def standby_not_promoted():
    sizes = set()

    @_replace(Replicas, "_reconcile")
    def _(reconcile, self, shard_ids):
        sizes.add(members := len(self._runtime.view.members))
        if members == max(sizes):  # Deaf for as long as a member is missing.
            reconcile(self, shard_ids)


@_bug("a shard recovers from the store", "failed")
def prune_live_segment():
    _replace(pruning, "is_needed")(lambda *_: False)
    _replace(pruning, "_check_all_persisted")(lambda *_: asyncio.sleep(0))


@_bug("a new half rests while its parent prunes", "pruned-too-soon")
def parents_log_pruned():
    _replace(log_keeper, "hints_of_heirs")(lambda *_: asyncio.sleep(0, []))


@_bug("a broker is cut off, and dies", "lost-append")
def acknowledge_before_replicas():
    @_replace(Pipeline, "settled")
    async def _(settled, self, barrier):
        if barrier.mismatches is not None:  # A synchronisation, not an append.
            await settled(self, barrier)


@_bug("a broker is cut off, and dies", "two-contents")
def read_before_replicas():
    @_replace(JournalReplica, "committed")
    def _(committed, self, fragment, registers):
        committed(self, fragment, registers)
        self.reveal(fragment.end)


@_bug("a broker's disk fills", "two-contents")
def spool_error_ignored():
    """Bytes that could not be written read back as zeros."""

    @_replace(spool_files.SpoolFile, "read")
    def _(read, self, position, size):
        with contextlib.suppress(DataError):
            return read(self, position, size)
        return bytes(size)

    @_replace(disk, "write")
    def _(write, *args):
        with contextlib.suppress(OSError):
            write(*args)


@_bug("calm", "partial-append")
def broken_append_commits():
    @_replace(http_api, "Body")
    def _(body, journal, receive, *args):
        async def receive_or_end():
            with contextlib.suppress(BaseException):
                return await receive()

        return body(journal, receive_or_end, *args)
