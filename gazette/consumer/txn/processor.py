"""Turns a shard's input bytes into calls on its application. Blocking; no network."""

import contextlib
import itertools
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from gazette.consumer.application import Application
from gazette.consumer.callbacks import is_async, run_hook
from gazette.consumer.dead_letters.delivery import DeadLettering
from gazette.consumer.deaths.guard import BEGIN, FINALIZE, TIMERS, Guard, place_of_query
from gazette.consumer.handlers.decoding import Decoder
from gazette.consumer.handlers.hooks import Hooks, Venue
from gazette.consumer.handlers.life import Life
from gazette.consumer.handlers.overlap import Overlap
from gazette.consumer.handlers.timers import TimerWaves
from gazette.consumer.lookups import is_alias
from gazette.consumer.query.definition import Query, encode_result
from gazette.consumer.setup.assumptions import Assumptions
from gazette.consumer.setup.wiring import Wiring
from gazette.consumer.shard import Shard
from gazette.consumer.timers.layer import Sources
from gazette.consumer.timers.scheduler import Scheduler
from gazette.consumer.transaction import Context, Transaction, context_of
from gazette.consumer.txn.backlog import Backlog
from gazette.consumer.txn.batches import LARGEST_BATCH, Gatherer, Pace, batching_of, join_following
from gazette.consumer.txn.feed import Fed, Feed
from gazette.consumer.txn.lookup_feed import LookupFeed
from gazette.consumer.txn.outputs import Outputs, Send
from gazette.consumer.txn.producer_pages import ProducerPages
from gazette.message.frames import Frames
from gazette.message.framing.base import Invalid
from gazette.message.sequencer import Replay, Sequencer
from gazette.message.topic import Topic
from gazette.message.uuids import unix_nanos_of
from gazette.protocol.consumer_pb2 import Checkpoint
from gazette.store.contract import Store
from gazette.store.undo import undo_log_of

# Calls return about this often, so that a slow application still commits and answers on time.
_SLICE_SECONDS = 0.02
# What a batch sets off gets longer, so that a query which waited for the batch sees it too.
_AFTERMATH_SECONDS = 0.5
_UNPACED_STEPS = 10_000


class Processor:
    """One primary's application, store and position. Calls must not overlap.

    `clock` gives the Unix time. Sources count as silent only from `listening_since`, by default
    now. Without `paced`, how input is batched does not depend on how fast the machine is.
    While `backfilling`, the application's timers are kept but do not fire, and no source is idle.
    """

    def __init__(
        self,
        wiring: Wiring,
        shard: Shard,
        send: Send,
        min_offsets: Mapping[str, int],
        *,
        clock: Callable[[], float] = time.time,
        listening_since: float | None = None,
        paced: bool = True,
        backfilling: bool = False,
        guard: Guard | None = None,
        venue: Venue = Venue(),  # noqa: B008 (it is frozen)
    ) -> None:
        self._shard = shard
        self._clock = clock
        self._paced = paced
        self._guard = guard or Guard()
        topics = {journal: wiring.topic_for(journal) for journal in shard.sources}
        self._framings = {journal: topic.framing for journal, topic in topics.items()}
        if wiring.redrives is not None:
            self._framings[wiring.redrives.journals[0]] = wiring.redrives.framing
        self._input: deque[tuple[str, int, bytes]] = deque()
        self._sequencing: str | None = None  # The journal whose chunk is partly delivered.
        self.heads: Mapping[str, int] = {}
        """Where journals are known to end. One with input still to come is never idle."""
        self.outputs = Outputs(wiring.outputs, send)
        application = self._application = wiring.factory()
        self.hooks = Hooks(application, venue, self._guard)
        with contextlib.ExitStack() as stack:
            life = Life(application, shard, self.hooks, stack)
            life.open_shared()
            self.store: Store = self.hooks.finish_opening(
                application.open_store(shard), "open_store"
            )
            if not isinstance(self.store, Store):
                raise TypeError(f"open_store must return a store, not {self.store!r}")
            stack.callback(self.store.close)
            self.restored = self.store.restore()
            pages = ProducerPages(self.store, shard.id)
            start = _skip_to(min_offsets, pages.restore(self.restored, self._framings))
            self.sequencer = Sequencer(self._framings, start, saver=pages)
            self.lookups = LookupFeed(wiring.lookups, self.store, self.restored, pages)
            since = self._now() if listening_since is None else round(listening_since * 1e6)
            self._lettering = None
            if (letters := wiring.dead_letters) is not None:
                self._lettering = DeadLettering(
                    self._application, self.store, shard, self.outputs, letters, self._framings
                )
            sources = Sources(
                topics,
                None if backfilling else since,
                self._has_backlog,
                shard.fqn,
                undo_log_of(self.store),
                self._lettering,
            )
            waves = (
                TimerWaves(application.on_timer, self.hooks, self.store)
                if is_async(application.on_timer)
                else None
            )
            self._waves = waves
            self._scheduler = Scheduler(
                application, self.store, shard.id, sources, waves.fire if waves else None
            )
            self.lookups.attach(self._scheduler.works)
            self._assumptions = Assumptions(
                wiring, shard, self.store, self.restored, self._scheduler
            )
            self._plan_delivery(topics, min_offsets, backfilling)
            self.feed: Feed | None = None
            if isinstance(application, Fed):
                outputs = list(wiring.outputs.values())
                self.feed = application._open_feed(shard, self.store, outputs, self._lettering)
                stack.callback(self.feed.close)
            life.start()
            if self.overlap is not None:
                stack.callback(self.overlap.close)
            self._closing = stack.pop_all()
        self._txn: Transaction[Store] | None = None
        self._has_begun = False  # Whether the application has been told of the transaction.
        self.starved = True
        """All the input given so far has been consumed, or awaits its ACK."""
        self.replay: Replay | None = None
        """Bytes that must be read again, and given to `give_replay`, before anything else."""
        self.began_at: float | None = None
        """When the open transaction began, on the monotonic clock."""
        self.delivered = 0
        """How many messages the application has been given."""
        self.written_at: float | None = None
        """The Unix time in the UUID of the first message read since the last commit."""
        self.on_durable: Callable[[], None] | None = None
        """To be called once the transaction that was prepared last is durable."""

    def _plan_delivery(
        self, topics: Mapping[str, Topic[Any]], floors: Mapping[str, int], backfilling: bool
    ) -> None:
        application, lettering = self._application, self._lettering
        own_batches = type(application).consume_batch is not Application.consume_batch
        backlog = self._backlog = Backlog(self.store, self._shard.id, topics, floors)
        self._pace = Pace(may_cost_per_call=own_batches) if self._paced else None
        batching = batching_of(application.consume_batch)
        if batching and backfilling:  # No more input will come than there is.
            batching = batching._replace(wait=0)
        self._gatherer = batching and Gatherer(batching, backlog)
        self.overlap: Overlap | None = None
        """With an async `consume`, whose calls go on between the calls of this class."""
        if not own_batches and is_async(application.consume):
            decode = Decoder(application, topics).pieces_of
            self.overlap = Overlap(
                self.hooks, decode, self.store, self._scheduler, backlog, lettering, self._guard
            )
            if lettering is not None:
                lettering.divert = backlog.add
        self._joins_chunks = own_batches or self.overlap is not None

    def close(self) -> None:
        """Drops the open transaction."""
        self._closing.close()

    @property
    def has_room(self) -> bool:
        """Whether `consume` would take new input now."""
        if self.lookups.awaited:
            return False
        return self.overlap is None or not self.overlap.is_busy or self.overlap.has_room

    @property
    def holds_input(self) -> bool:
        """Some that has been read is still to be handled."""
        return bool(self._backlog.runs or (self.overlap and any(self.overlap.floors())))

    def read_through(self) -> dict[str, int]:
        """For each journal, the offset before which all committed input has been handled."""
        offsets = self.sequencer.read_through() | self.lookups.sequencer.read_through()
        floors = self._backlog.floors()
        for journal, floor in itertools.chain(
            floors, self.overlap.floors() if self.overlap else ()
        ):
            offsets[journal] = min(offsets[journal], floor)
        return offsets

    @property
    def wake_at(self) -> float | None:
        """The Unix time at which to call `consume` even without input. Nothing may be due then."""
        if self.lookups.awaited:
            return None
        micros: int | None
        if self.feed is not None:
            micros = 0 if self.feed.is_ready else None
        elif (overlap := self.overlap) is not None:
            is_busy = overlap.is_busy
            micros = 0 if overlap.can_step else None if is_busy else self._scheduler.wake_at
        elif self._gatherer is not None:
            times = self._gatherer.wake_at, self._scheduler.wake_at
            micros = min((at for at in times if at is not None), default=None)
        else:
            micros = 0 if self._backlog.runs else self._scheduler.wake_at
        return None if micros is None else max(micros, 1) / 1e6

    @property
    def remarks(self) -> str:
        """What the layers have to say in the shard's status. Any thread may ask."""
        return self.feed.remark if self.feed else self._scheduler.remarks

    @property
    def absence(self) -> str:
        """Why its feed is being waited for, if it is. Any thread may ask."""
        return self.feed.absence if self.feed else ""

    @property
    def dead_letters(self) -> int | None:
        """How many wait, if they are on. Any thread may ask."""
        return self._lettering.waiting if self._lettering else None

    def layer_contents(self) -> dict[str, object]:
        return {repr(layer): work.contents() for layer, work in self._scheduler.works.items()}

    def give(self, journal: str, offset: int, data: bytes) -> None:
        self._input.append((journal, offset, data))
        self.starved = False

    def give_replay(self, offset: int, data: bytes) -> None:
        is_update = self.replay is not None and is_alias(self.replay.journal)
        (self.lookups.sequencer if is_update else self.sequencer).feed_replay(offset, data)
        self.replay = None

    def consume(self) -> None:
        """Fire timers and deliver messages for a short while. Any work begins a transaction."""
        with self.hooks.awaiting():
            self._update_lookups()
            if self.lookups.awaited:
                return
            self._work(_SLICE_SECONDS)
            go_on = self._allowance(_SLICE_SECONDS)
            while (self._take_from_backlog() or self._read()) and go_on():
                pass
            if self.feed is not None:
                self.delivered += self.feed.deliver(self._quiet_transaction, go_on)
        self.outputs.flush()

    def prepare(self, retried: Iterable[str] = ()) -> Checkpoint:
        """End the transaction: send its last outputs, and return what the store must commit.

        The journals that are `retried` get new producers from the next transaction on.
        """
        txn = self._txn or self._transaction()
        with self.hooks.awaiting():
            self._end_deliveries(txn)
            if self._has_begun:
                with self._guard.at(FINALIZE):
                    run_hook(self._application, "finalize", txn)
            with self._guard.at(TIMERS) if self._scheduler.layers else contextlib.nullcontext():
                self._scheduler.flush(txn)  # It may fold again, to find a message at fault.
        context_of(txn).ended = True
        self._assumptions.stamp()
        if self.feed is not None:
            self.on_durable = self.feed.seal()
        if self._lettering is not None:
            self._lettering.finish()
        self._txn = self.began_at = self.written_at = None
        self._has_begun = False
        checkpoint = self.sequencer.checkpoint()
        self.lookups.save(checkpoint)
        checkpoint.ack_intents.update(self.outputs.finish(retried))
        return checkpoint

    def answer(self, query: Query, arguments: Mapping[str, object]) -> bytes:
        """Run a query. Only between transactions."""
        with self.store.reading(), self._guard.at(place_of_query(query.name, arguments)):
            return encode_result(query.bound_to(self._application)(self.store, **arguments))

    def _now(self) -> int:
        return round(self._clock() * 1e6)

    def _has_backlog(self, journal: str) -> bool:
        unread = self.sequencer.read_offset(journal) < self.heads.get(journal, 0)
        given = any(name == journal for name, _, _ in self._input)
        waits = self._backlog.counts[journal] or (
            self.overlap and journal in dict(self.overlap.floors())
        )
        return unread or given or journal == self._sequencing or bool(waits)

    def _transaction(self) -> Transaction[Store]:
        txn = self._quiet_transaction()
        if not self._has_begun:
            self._has_begun = True
            with self._guard.at(BEGIN):
                run_hook(self._application, "begin", txn)
        return txn

    def _quiet_transaction(self) -> Transaction[Store]:
        """Updates of lookups call no hook, which might find a table that is not whole yet."""
        if self._txn is None:
            self.began_at = time.monotonic()
            self.outputs.begin(time.time_ns())
            self.store.begin()
            self._txn = Transaction(
                self._shard, self.store, self.outputs, self._scheduler, self._now
            )
        return self._txn

    def _allowance(self, seconds: float) -> Callable[[], bool]:
        if not self._paced:
            steps = itertools.count()
            return lambda: next(steps) < _UNPACED_STEPS
        stop = time.monotonic() + seconds
        return lambda: time.monotonic() < stop

    def _update_lookups(self) -> None:
        if not self.lookups.starved:
            go_on = self._allowance(_SLICE_SECONDS)
            while self.replay is None and not self.lookups.starved and go_on():
                self.replay = self.lookups.step(self._quiet_transaction)

    def _work(self, seconds: float) -> None:
        if self.lookups.awaited or (self.overlap is not None and not self.overlap.rest()):
            return
        if self._scheduler.wake_at is not None:
            go_on = self._allowance(seconds)
            with self._guard.at(TIMERS):
                if self._waves is None:
                    self._scheduler.work(self._now(), self._transaction, go_on)
                else:
                    with self._waves.gathering(go_on) as go_on:
                        self._scheduler.work(self._now(), self._transaction, go_on)

    @property
    def _batch_size(self) -> int:
        if self.overlap is not None:
            return self.overlap.piece_size
        return self._pace.size if self._pace and not self._gatherer else LARGEST_BATCH

    def _read(self) -> bool:
        """Take one step through the input, if there is any and it has somewhere to go."""
        if self.starved or self.replay is not None or not self.has_room:
            return False
        piece = self.sequencer.next(self._batch_size)
        if self.written_at is None and isinstance(piece, Frames) and (clock := piece.clocks[0]):
            self.written_at = unix_nanos_of(int(clock)) / 1e9
        if isinstance(piece, Replay):
            self.replay = piece
        elif piece is None:
            self._feed()
        elif (self.overlap or self._gatherer) and piece.journal in self._shard.sources:
            self._backlog.add(piece)
            self.delivered += len(piece)
        else:
            self._deliver(piece)
            self.delivered += len(piece)
        return True

    def _feed(self) -> None:
        if not self._input:
            self._sequencing, self.starved = None, True
            return
        journal, offset, data = self._input.popleft()
        self._sequencing = journal
        if self._joins_chunks:
            data = join_following(journal, offset, data, self._input)
        self.sequencer.feed(journal, offset, data)

    def _take_from_backlog(self) -> bool:
        if self.overlap is not None:
            if stepped := self.overlap.step(self._transaction):
                self._work(_AFTERMATH_SECONDS)
            return stepped
        if self._gatherer is not None:
            run = self._gatherer.take(self._now(), starved=self.starved)
            if run is None and self.starved and self._backlog.has_new_due:
                self._transaction()
        else:  # An earlier version of the application may have left some.
            run = self._backlog.take(self._batch_size) if self._backlog.runs else None
        if run is not None:
            self._deliver(run.frames, run.attempt)
        return run is not None

    def _end_deliveries(self, txn: Transaction[Store]) -> None:
        taken = []
        if self.overlap is not None:
            taken = self.overlap.unfinished(txn)
            self._work(_AFTERMATH_SECONDS)
            self._guard.clear_doubtful(self.read_through())
        while self._gatherer and self._backlog.runs and not self._backlog.can_be_stored:
            self._deliver(self._backlog.take(self._gatherer.size).frames)
        self._backlog.save(taken)

    def _deliver(self, frames: Frames, attempt: int = 1) -> None:
        started = time.monotonic()
        txn = self._transaction()
        if self.overlap is not None:
            self.overlap.stop()
        txn._context.attempt = attempt
        if self._lettering is None:
            self._guard.deliver(txn, frames, self._deliver_or_fail, None)
        else:
            self._guard.deliver(txn, frames, self._lettering.take, self._lettering.set_aside)
        self._work(_AFTERMATH_SECONDS)
        if self._pace is not None:
            self._pace.note(len(frames), time.monotonic() - started)

    def _deliver_or_fail(self, txn: Transaction[Store], frames: Frames) -> None:
        context = context_of(txn)
        for decoded in self._framings[frames.journal].decode(frames):
            if isinstance(decoded, Invalid):
                run_hook(self._application, "on_invalid", txn, decoded.raw, decoded.error)
                continue
            context.offer(decoded)
            try:
                run_hook(self._application, "consume_batch", txn, list(decoded.messages))
            except Exception as error:
                error.add_note(_place(context, decoded.frames))
                raise
            context.offer(None)


def _place(context: Context, frames: Frames) -> str:
    if (envelope := context.envelope()) is not None:
        return f"while consuming the message of {envelope.journal} at offset {envelope.begin}"
    return f"while consuming {frames.journal} from offset {frames.begins[0]} to {frames.ends[-1]}"


def _skip_to(min_offsets: Mapping[str, int], checkpoint: Checkpoint) -> Checkpoint:
    """The checkpoint, changed so that nothing below a source's minimum is read or read again."""
    moved = Checkpoint(sources=checkpoint.sources)
    for journal, floor in min_offsets.items():
        source = moved.sources[journal]
        source.read_through = max(source.read_through, floor)
        for producer in source.producers:
            if producer.state.begin >= 0:
                producer.state.begin = max(producer.state.begin, floor)
    return moved
