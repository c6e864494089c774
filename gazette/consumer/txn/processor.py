"""Turns a shard's input bytes into calls on its application. Blocking; no network."""

import contextlib
import itertools
import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping

from gazette.consumer.callbacks import run_hook
from gazette.consumer.deaths.guard import BEGIN, FINALIZE, ON_SPLIT, TIMERS, Guard, place_of_query
from gazette.consumer.handlers.hooks import Venue
from gazette.consumer.lookups import is_alias
from gazette.consumer.ownership.load import Load
from gazette.consumer.query.definition import Query, encode_result
from gazette.consumer.setup.wiring import Wiring
from gazette.consumer.shard import Shard
from gazette.consumer.transaction import Transaction, context_of
from gazette.consumer.txn.batches import join_following
from gazette.consumer.txn.delivery import Delivery, Transactions
from gazette.consumer.txn.feed import Fed, Feed
from gazette.consumer.txn.outputs import Outputs, Send
from gazette.consumer.txn.parts import Parts
from gazette.message.frames import Frames
from gazette.message.sequencing.sequencer import Replay
from gazette.message.uuids import unix_nanos_of
from gazette.protocol.consumer_pb2 import Checkpoint
from gazette.store.contract import Store

# Calls return about this often, so that a slow application still commits and answers on time.
_SLICE_SECONDS = 0.02
# What a batch sets off gets longer, so that a query which waited for the batch sees it too.
_AFTERMATH_SECONDS = 0.5
# Input that waits longer than this between calls waits for the brokers, not for the application.
_COMMIT_SECONDS = 0.5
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
        self._input: deque[tuple[str, int, bytes]] = deque()
        self._sequencing: str | None = None  # The journal whose chunk is partly delivered.
        self.heads: Mapping[str, int] = {}
        """Where journals are known to end. One with input still to come is never idle."""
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
        self.asked_keys: set[bytes] = set()
        """Those that `on_split` has asked about. Kept only without `paced`, for the harness."""
        self.outputs = Outputs(wiring.outputs, send)

        def since() -> int | None:
            micros = self._now() if listening_since is None else round(listening_since * 1e6)
            return None if backfilling else micros

        with contextlib.ExitStack() as stack:
            parts = Parts(
                *(wiring, shard, self.outputs, min_offsets, stack),
                guard=self._guard,
                venue=venue,
                listening_since=since,
                has_backlog=self._has_backlog,
                paced=paced,
            )
            self.store, self.restored, self.hooks = parts.store, parts.restored, parts.hooks
            self.sequencer, self.lookups = parts.sequencer, parts.lookups
            self._application, self._lettering = parts.application, parts.lettering
            self._scheduler, self._waves = parts.scheduler, parts.waves
            self._division, self._consent = parts.division, parts.consent
            self._assumptions = parts.assumptions
            transactions = Transactions(
                self._transaction, self._quiet_transaction, self._aftermath, self._now
            )
            self._delivery = Delivery(parts, transactions, paced=paced, backfilling=backfilling)
            self.overlap = self._delivery.overlap
            """With an async `consume`, whose calls go on between the calls of this class."""
            self.feed: Feed | None = None
            if isinstance(application := self._application, Fed):
                outputs = list(wiring.outputs.values())
                self.feed = application._open_feed(shard, self.store, outputs, self._lettering)
                stack.callback(self.feed.close)
            parts.life.start()
            if self.overlap is not None:
                stack.callback(self.overlap.close)
            if self._division.is_new:
                self._narrow()
            self._delivery.look_back()
            self._closing = stack.pop_all()

    def _narrow(self) -> None:
        """It leaves a transaction open, so no query is answered before that has committed."""
        txn = self._quiet_transaction()
        with self.hooks.awaiting():
            with self._guard.at(ON_SPLIT):
                self._division.begin(txn, None if self._paced else self.asked_keys)
            self._delivery.narrow(txn)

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
        return self._delivery.holds_input

    def read_through(self) -> dict[str, int]:
        """For each journal, the offset before which all committed input has been handled."""
        offsets = self.sequencer.read_through() | self.lookups.sequencer.read_through()
        for journal, floor in self._delivery.floors():
            offsets[journal] = min(offsets[journal], floor)
        return offsets

    @property
    def wake_at(self) -> float | None:
        """The Unix time at which to call `consume` even without input. Nothing may be due then."""
        if self.lookups.awaited:
            return None
        if self.feed is not None:
            micros = 0 if self.feed.is_ready else None
        elif self._division.is_sweeping and self._txn is None:
            micros = 0
        else:
            micros = self._delivery.wake_at(self._scheduler.wake_at)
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

    @property
    def load(self) -> Load:
        """Any thread may ask."""
        return self._delivery.meter.load

    def split_refusal(self) -> str | None:
        """Why the shard cannot be split, with what to add. Only between transactions."""
        with self.store.reading():
            # What waits, in a backlog or as a letter, has not been added to its layer either.
            return self._consent.refusal(is_settled=not (self.holds_input or self.dead_letters))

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
        delivery = self._delivery
        with self.hooks.awaiting():
            self._update_lookups()
            if self.lookups.awaited:
                return
            delivery.meter.set_busy(math.inf)
            if self._division.is_sweeping:
                self._quiet_transaction()
            self._work(_SLICE_SECONDS)
            go_on = self._allowance(_SLICE_SECONDS)
            while (delivery.step(starved=self.starved) or self._read()) and go_on():
                pass
            if self.feed is not None:
                self.delivered += self.feed.deliver(self._quiet_transaction, go_on)
        self.outputs.flush()
        waiting = 0.0 if self.starved or self.replay else _COMMIT_SECONDS
        delivery.meter.set_busy(math.inf if delivery.is_behind else waiting)

    def prepare(self, retried: Iterable[str] = ()) -> Checkpoint:
        """End the transaction: send its last outputs, and return what the store must commit.

        The journals that are `retried` get new producers from the next transaction on.
        """
        txn = self._txn or self._transaction()
        with self.hooks.awaiting():
            self._delivery.end(txn, self.read_through)
            if self._has_begun:
                with self._guard.at(FINALIZE):
                    run_hook(self._application, "finalize", txn)
            with self._guard.at(TIMERS) if self._scheduler.layers else contextlib.nullcontext():
                self._scheduler.flush(txn)  # It may fold again, to find a message at fault.
        context_of(txn).ended = True
        self._division.finish(self._sweep_allowance())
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
        return (self._clock() * 1e6).__round__()  # In half the time of round().

    def _has_backlog(self, journal: str) -> bool:
        unread = self.sequencer.read_offset(journal) < self.heads.get(journal, 0)
        given = any(name == journal for name, _, _ in self._input)
        return unread or given or journal == self._sequencing or self._delivery.holds(journal)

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
            self._division.keys.in_transaction = True
            self._delivery.begin()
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

    def _sweep_allowance(self) -> Callable[[], bool]:
        if not (self._paced and self.began_at):
            return lambda: False
        return self._allowance(max(_SLICE_SECONDS, (time.monotonic() - self.began_at) / 4))

    def _update_lookups(self) -> None:
        if not self.lookups.starved:
            go_on = self._allowance(_SLICE_SECONDS)
            while self.replay is None and not self.lookups.starved and go_on():
                self.replay = self.lookups.step(self._quiet_transaction)

    def _aftermath(self) -> None:
        self._work(_AFTERMATH_SECONDS)

    def _work(self, seconds: float) -> None:
        if self.lookups.awaited or (self.overlap is not None and not self.overlap.rest()):
            return
        self._delivery.catch_up()
        if self._scheduler.wake_at is not None:
            go_on = self._allowance(seconds)
            with self._guard.at(TIMERS):
                if self._waves is None:
                    self._scheduler.work(self._now(), self._transaction, go_on)
                else:
                    with self._waves.gathering(go_on) as go_on:
                        self._scheduler.work(self._now(), self._transaction, go_on)

    def _read(self) -> bool:
        """Take one step through the input, if there is any and it has somewhere to go."""
        if self.starved or self.replay is not None or not self.has_room:
            return False
        piece = self.sequencer.next(self._delivery.piece_size)
        if self.written_at is None and isinstance(piece, Frames) and (clock := piece.clocks[0]):
            self.written_at = unix_nanos_of(int(clock)) / 1e9
        if isinstance(piece, Replay):
            self.replay = piece
        elif piece is None:
            self._feed()
        else:
            self.delivered += self._delivery.take(piece)
        return True

    def _feed(self) -> None:
        if not self._input:
            self._sequencing, self.starved = None, True
            return
        journal, offset, data = self._input.popleft()
        self._sequencing = journal
        if self._delivery.joins_chunks:
            data = join_following(journal, offset, data, self._input)
        self.sequencer.feed(journal, offset, data)
