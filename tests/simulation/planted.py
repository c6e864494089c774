"""Bugs to plant in the product, one to a run, which the simulation must notice."""

import asyncio

import msgspec

from gazette.broker.append import reset
from gazette.broker.epochs.registry import Epochs
from gazette.broker.reading import read
from gazette.broker.replica import JournalReplica
from gazette.broker.replication import follower
from gazette.broker.replication.pipeline import Pipeline
from gazette.consumer.ownership.sifting import Sifter
from gazette.consumer.query.desk import QueryDesk
from gazette.consumer.replica import primary
from gazette.consumer.setup import provision
from gazette.consumer.setup.dealing import shard_id
from gazette.consumer.setup.specs import default_spec
from gazette.consumer.timers import scheduler
from gazette.consumer.txn.producers import Producers
from gazette.fragment.verifying import Verifier
from gazette.journal.appender import Appender
from gazette.message.sequencing.producers import DAY
from gazette.message.sequencing.source import Source
from gazette.recoverylog.writer import LogWriter
from tests.simulation.probes import around
from tests.support import platters

BUGS = {}


def bug(plant):
    BUGS[plant.__name__] = plant


@bug
def acknowledge_before_replicas():
    @around(Pipeline, "settled")
    async def _(settled, pipeline, barrier):
        if barrier.mismatches is not None:
            await settled(pipeline, barrier)


@bug
def reveal_before_replicas():
    @around(Pipeline, "commit")
    def _(commit, pipeline, registers):
        barrier = commit(pipeline, registers)
        pipeline._replica.reveal(barrier.end)
        return barrier


@bug
def commit_abandoned_appends():
    @around(Pipeline, "roll_back")
    def _(roll_back, pipeline):
        if pipeline.is_open and pipeline._spool.pending:
            pipeline.commit(pipeline._spool.registers)


@bug
def no_fence():
    @around(Appender, "append")
    def _(append, *arguments, check_registers=None, **options):
        return append(*arguments, **options)


@bug
def ack_before_commit():
    @around(Appender, "append")
    def _(append, appender, journal, data=b"", *, after=(), **options):
        after = after if journal.startswith("recovery/") else ()
        return append(appender, journal, data, after=after, **options)


@bug
def commit_before_outputs():
    @around(LogWriter, "hold_until")
    def _(hold_until, writer, outputs):
        pass


@bug
def acks_not_repeated():
    primary.repeat_acks = lambda *_: asyncio.sleep(0)


@bug
def answer_before_commit():
    @around(QueryDesk, "answer_due")
    def _(answer_due, desk, processor, thread, durable):
        return answer_due(desk, processor, thread, asyncio.gather())


@bug
def spools_never_stored():
    JournalReplica._complete = lambda *_: None


@bug
def follower_shows_early():
    """It shows what it has itself, whatever the other replicas have."""

    @around(follower, "_apply")
    def _(apply, replica, request):
        request.ClearField("agreed")
        return apply(replica, request)


@bug
def newcomer_gives_its_own_head():
    @around(read, "confirm_head")
    async def _(confirm_head, resolver, journal, claims, *more):
        found = resolver.look_up(journal, claims)
        is_new = found.local and not found.local.replica.spool.fragment.end
        return found if is_new else await confirm_head(resolver, journal, claims, *more)


@bug
def late_ack_rolls_back():
    """One producer serves every transaction, and only a broker's memory stops a late copy."""
    Producers.end_transaction = lambda _, acks, retried: dict(acks)


@bug
def shards_dealt_by_index():
    @around(provision, "as_coded")
    def _(as_coded, wiring, *arguments):
        name, standbys = wiring.application.name, wiring.application.standbys
        for index in range(wiring.shard_count):
            offsets = dict.fromkeys(wiring.journals_of_shard(index), 0)
            yield default_spec(name, shard_id(name, index), offsets, standbys)


@bug
def newest_clock_decides():
    """Producers whose clock is a day behind any other are forgotten."""

    @around(Source, "sweep")
    def _(sweep, source, ring):
        horizon = max((state.last_ack for state in source.states.values()), default=0) - DAY
        forgotten = [each for each, state in source.states.items() if state.highest < horizon]
        for producer in forgotten:
            del source.states[producer]
            if producer in source.spans:
                ring.release(source.spans.pop(producer))
        return forgotten


@bug
def read_before_checksum():
    """Only a fragment's last piece waits for the check."""

    @around(Verifier, "feed")
    def _(feed, verifier, data):
        checked, held = feed(verifier, data), verifier._held
        if verifier.offset < verifier._fragment.end:
            checked, held[:] = checked + held, []
        return checked


@bug
def missing_sync():
    platters.plant_missing_sync()


@bug
def stale_member_vouches():
    """An epoch keeps the members of those before it."""

    @around(Epochs, "replace")
    def _(replace, epochs, seen, epoch, *checks):
        members = dict.fromkeys(epoch.cuts, "a former member") | epoch.members
        return replace(
            epochs, seen, msgspec.structs.replace(epoch, members=members, cuts={}), *checks
        )


@bug
def reset_reuses_offsets():
    """A reset leaves no gap, as Go's does."""
    reset.after_reset = lambda known: known


@bug
def timer_kept_by_both():
    scheduler.key_of_timer = lambda name, row: None


@bug
def frame_taken_by_neither():
    """A new half takes the first of its frames for one that the whole shard has consumed."""

    @around(Sifter, "sift")
    def _(sift, sifter, frames, **options):
        sifted = sift(sifter, frames, **options)
        if sifter.range.begin and sifted.own and not hasattr(sifter, "has_begun"):
            sifter.has_begun = True
            return sifted._replace(own=sifted.own[1:])
        return sifted
