"""Turns a shard's input bytes into calls on its application. Blocking; no network."""

import contextlib
import itertools
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping

from gazette.consumer.callbacks import run_hook
from gazette.consumer.dead_letters.delivery import DeadLettering
from gazette.consumer.deaths.guard import BEGIN, FINALIZE, TIMERS, Guard, place_of_query
from gazette.consumer.query.definition import Query, encode_result
from gazette.consumer.setup.assumptions import Assumptions
from gazette.consumer.setup.wiring import Wiring
from gazette.consumer.shard import Shard
from gazette.consumer.timers.layer import Sources
from gazette.consumer.timers.scheduler import Scheduler
from gazette.consumer.transaction import Context, Transaction, context_of
from gazette.consumer.txn.outputs import Outputs, Send
from gazette.consumer.txn.producer_pages import ProducerPages
from gazette.message.frames import Frames
from gazette.message.framing.base import Invalid
from gazette.message.sequencer import Replay, Sequencer
from gazette.protocol.consumer_pb2 import Checkpoint
from gazette.store.contract import Store
from gazette.store.undo import undo_log_of

# Calls return about this often, so that a slow application still commits and answers on time.
_SLICE_SECONDS = 0.02
# What a batch sets off gets longer, so that a query which waited for the batch sees it too.
_AFTERMATH_SECONDS = 0.5
_UNPACED_STEPS = 10_000
_FIRST_BATCH = 16
_LARGEST_BATCH = 16384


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
        self._application = wiring.factory()
        self.store: Store = self._application.open_store(shard)
        if not isinstance(self.store, Store):
            raise TypeError(f"open_store must return a store, not {self.store!r}")
        try:
            self.restored = self.store.restore()
            pages = ProducerPages(self.store, shard.id)
            start = _skip_to(min_offsets, pages.restore(self.restored, self._framings))
            self.sequencer = Sequencer(self._framings, start, saver=pages)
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
            self._scheduler = Scheduler(self._application, self.store, shard.id, sources)
            self._assumptions = Assumptions(
                wiring, shard, self.store, self.restored, self._scheduler
            )
        except BaseException:
            self.store.close()
            raise
        self._batch_size = _FIRST_BATCH if paced else _LARGEST_BATCH
        self._txn: Transaction[Store] | None = None
        self.starved = True
        """All the input given so far has been consumed, or awaits its ACK."""
        self.replay: Replay | None = None
        """Bytes that must be read again, and given to `give_replay`, before anything else."""
        self.began_at: float | None = None
        """When the open transaction began, on the monotonic clock."""
        self.delivered = 0
        """How many messages the application has been given."""

    @property
    def wake_at(self) -> float | None:
        """The Unix time at which to call `consume` even without input. Nothing may be due then."""
        micros = self._scheduler.wake_at
        return None if micros is None else max(micros, 1) / 1e6

    @property
    def remarks(self) -> str:
        """What the layers have to say in the shard's status. Any thread may ask."""
        return self._scheduler.remarks

    def give(self, journal: str, offset: int, data: bytes) -> None:
        self._input.append((journal, offset, data))
        self.starved = False

    def give_replay(self, offset: int, data: bytes) -> None:
        self.sequencer.feed_replay(offset, data)
        self.replay = None

    def consume(self) -> None:
        """Fire timers and deliver messages for a short while. Any work begins a transaction."""
        self._work(_SLICE_SECONDS)
        go_on = self._allowance(_SLICE_SECONDS)
        while not self.starved and self.replay is None:
            piece = self.sequencer.next(self._batch_size)
            if isinstance(piece, Replay):
                self.replay = piece
            elif piece is not None:
                self._deliver(piece)
            elif self._input:
                self._sequencing, offset, data = self._input.popleft()
                self.sequencer.feed(self._sequencing, offset, data)
            else:
                self._sequencing, self.starved = None, True
            if not go_on():
                break
        self.outputs.flush()

    def prepare(self, retried: Iterable[str] = ()) -> Checkpoint:
        """End the transaction: send its last outputs, and return what the store must commit.

        The journals that are `retried` get new producers from the next transaction on.
        """
        txn = self._transaction()
        with self._guard.at(FINALIZE):
            run_hook(self._application, "finalize", txn)
        with self._guard.at(TIMERS) if self._scheduler.layers else contextlib.nullcontext():
            self._scheduler.flush(txn)  # It may fold again, to find a message at fault.
        context_of(txn).ended = True
        self._assumptions.stamp()
        if self._lettering is not None:
            self._lettering.table.stamp()
        self._txn = self.began_at = None
        checkpoint = self.sequencer.checkpoint()
        checkpoint.ack_intents.update(self.outputs.finish(retried))
        return checkpoint

    def answer(self, query: Query, arguments: Mapping[str, object]) -> bytes:
        """Run a query. Only between transactions."""
        with self.store.reading(), self._guard.at(place_of_query(query.name, arguments)):
            return encode_result(getattr(self._application, query.name)(self.store, **arguments))

    def _now(self) -> int:
        return round(self._clock() * 1e6)

    def _has_backlog(self, journal: str) -> bool:
        unread = self.sequencer.read_offset(journal) < self.heads.get(journal, 0)
        given = any(name == journal for name, _, _ in self._input)
        return unread or given or journal == self._sequencing

    def _transaction(self) -> Transaction[Store]:
        if self._txn is None:
            self.began_at = time.monotonic()
            self.outputs.begin(time.time_ns())
            self.store.begin()
            self._txn = Transaction(
                self._shard, self.store, self.outputs, self._scheduler, self._now
            )
            with self._guard.at(BEGIN):
                run_hook(self._application, "begin", self._txn)
        return self._txn

    def _allowance(self, seconds: float) -> Callable[[], bool]:
        if not self._paced:
            steps = itertools.count()
            return lambda: next(steps) < _UNPACED_STEPS
        stop = time.monotonic() + seconds
        return lambda: time.monotonic() < stop

    def _work(self, seconds: float) -> None:
        if self._scheduler.wake_at is not None:
            with self._guard.at(TIMERS):
                self._scheduler.work(self._now(), self._transaction, self._allowance(seconds))

    def _deliver(self, frames: Frames) -> None:
        started = time.monotonic()
        txn = self._transaction()
        if self._lettering is None:
            self._guard.deliver(txn, frames, self._deliver_or_fail, None)
        else:
            self._guard.deliver(txn, frames, self._lettering.take, self._lettering.set_aside)
        self.delivered += len(frames)
        self._work(_AFTERMATH_SECONDS)
        if self._paced:
            self._fit_batch_size(len(frames), time.monotonic() - started)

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

    def _fit_batch_size(self, delivered: int, seconds: float) -> None:
        if seconds > 2 * _SLICE_SECONDS:
            self._batch_size = max(1, delivered // 2)
        elif seconds < _SLICE_SECONDS / 2 and delivered == self._batch_size:
            self._batch_size = min(_LARGEST_BATCH, delivered * 2)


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
