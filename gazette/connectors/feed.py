"""Carries a source's parcels from the thread that polls to the shard's transactions."""

from __future__ import annotations

import functools
import logging
import random
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from gazette.connectors.batch import Encoder, Rejected
from gazette.connectors.polling import Pollable, Step
from gazette.connectors.reader import Parcel, Reader, refusal
from gazette.consumer.origin import Place
from gazette.consumer.tables import VersionedTable
from gazette.consumer.transaction import Transaction, context_of
from gazette.consumer.txn.feed import Feed, changed_topic
from gazette.consumer.txn.threads import place_of_thread
from gazette.errors import DataError, Unavailable

if TYPE_CHECKING:
    from gazette.consumer.dead_letters.delivery import DeadLettering
    from gazette.message.partitions import Partitions
    from gazette.store.contract import Store, Table

_log = logging.getLogger(__name__)

MAX_QUEUED_BYTES = 4 << 20
# So much of a backlog shares one commit. Readers can still hold that in memory until its ACK.
BACKLOG_BYTES_PER_COMMIT = 4 << 20
_BACKLOG_BYTES_PER_APPEND = 1 << 20
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.1, 5.0
_KEEP_ALIVE_SECONDS = 1.0
_LONG_CALL_SECONDS = 30.0
_CLOSE_SECONDS = 5.0

# After so many batches in a row with only a new cursor, the harness takes the source to be dry.
_MOST_EMPTY = 20

_CURSOR, _SHARDS, _TOPIC, _LETTERS = b"cursor", b"shards", b"topic", b"letters"


class SourceFeed(Feed):
    def __init__(
        self,
        source: Pollable,
        partitions: Partitions[Any],
        store: Store,
        lettering: DeadLettering | None,
    ) -> None:
        self._source = source
        self._lettering = lettering
        self._table = VersionedTable(store, source.shard.id, "source", "source 1")
        self._check_settings()
        self._encoder = Encoder(partitions)
        self._delivered = self._table.rows.get(_CURSOR)  # The cursor of the open transaction.
        self._is_written = True
        self._open_bytes = 0
        self._has_backlog = False
        self._reader = Reader(source, self._encoder, self._delivered)
        self._store = store
        self._is_dry = False  # The last step found nothing.
        self._empty = 0  # How many batches in a row have had only a new cursor.
        if lettering is not None:
            lettering.revivers[source.shard.id] = self._revive
        self._thread: threading.Thread | None = None
        self._wake: Callable[[], object] = lambda: None
        self._polling_since: float | None = None
        self._absence = ""
        self._changed = threading.Condition()  # Guards all that follows.
        self._queue: deque[Parcel | Step] = deque()
        self._queued_bytes = 0
        self._failure: BaseException | None = None
        self._is_closed = False

    def _check_settings(self) -> None:
        source, found = self._source, self._table.rows.get(_SHARDS)
        if source.shard_index >= source.shards or int(found or source.shards) != source.shards:
            raise DataError(
                f"shard {source.shard.id} does not belong to a source with shards={source.shards}; "
                "go back to the number that it was started with"
            )
        if (topic := self._table.rows.get(_TOPIC)) and topic.decode() != source.into.name:
            raise DataError(changed_topic(source.name, topic.decode(), source.into.name))

    # On the shard's side.

    @property
    def absence(self) -> str:
        return self._absence or self._source._scrub(self._source._trouble)

    @property
    def remark(self) -> str:
        since, thread = self._polling_since, self._thread
        if thread and since is not None and time.monotonic() - since > _LONG_CALL_SECONDS:
            return f"it has been in {place_of_thread(thread)} for over {_LONG_CALL_SECONDS:g}s"
        return self._source._scrub(self._source.remark)

    @property
    def is_ready(self) -> bool:
        return bool(self._queue) or self._must_fail

    @property
    def is_coming(self) -> bool:
        return self._has_backlog and self._open_bytes < BACKLOG_BYTES_PER_COMMIT

    @property
    def _must_fail(self) -> bool:
        """What came before a failure commits first."""
        if self._failure is None or self._queue:
            return False
        return self._reader.durable is self._delivered

    def deliver(self, begin: Callable[[], Transaction[Any]], go_on: Callable[[], bool]) -> int:
        if self._must_fail:
            assert self._failure is not None
            raise self._failure
        count = 0
        while self._queue:
            item = self._queue[0]
            parcel = item if isinstance(item, Parcel) else self._take_step(item, begin)
            if parcel is not None:
                self._unpack(begin(), parcel)
                count += parcel.messages
            with self._changed:
                self._queue.popleft()
                self._queued_bytes -= _size_of(item)
                self._changed.notify()
            if not go_on():
                break
        return count

    def seal(self) -> Callable[[], None]:
        if not self._is_written and self._delivered is not None:
            self._table.stamp()
            self._table.rows.put(_CURSOR, self._delivered)
            self._table.rows.put(_SHARDS, b"%d" % self._source.shards)
            self._table.rows.put(_TOPIC, self._source.into.name.encode())
            self._is_written = True
        self._open_bytes = 0
        return functools.partial(self._note_durable, self._delivered)

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify()
        if self._thread is None:
            return self._reader.close()
        if self._polling_since is not None and (awaited := self._source._awaited) is not None:
            awaited.cancel()
        self._thread.join(_CLOSE_SECONDS)

    def _take_step(self, step: Step, begin: Callable[[], object]) -> Parcel | None:
        rows: Any = _Rows(self._store.table("source-rows"), begin)
        batch = self._source._run_hook(step, rows)
        self._is_dry = batch is None
        return self._reader.pack(batch)

    def _note_durable(self, cursor: bytes | None) -> None:
        with self._changed:
            self._reader.durable = cursor
            self._changed.notify()

    def _unpack(self, txn: Transaction[Any], parcel: Parcel) -> None:
        self._publish(txn, parcel.frames)
        for raw, error in parcel.rejected:
            assert self._lettering is not None
            # The outside has no offsets that we could count on, so its letters are numbered.
            number = int(self._table.rows.get(_LETTERS) or 0)
            self._table.rows.put(_LETTERS, b"%d" % (number + 1))
            place = Place(self._source.shard.id, number, number + len(raw), 1, raw)
            self._lettering.post(txn, place, 1, error)
        self._delivered, self._is_written = parcel.cursor, False
        self._open_bytes += parcel.size

    def _publish(self, txn: Transaction[Any], frames: dict[str, bytes]) -> None:
        framing = self._encoder.framing
        context_of(txn).outputs.add_encoded((j, framing, data) for j, data in frames.items())

    def _revive(self, txn: Transaction[Any], raw: bytes) -> Exception | None:
        try:
            message = self._source._revive(raw)
        except Exception as error:
            message = Rejected(raw, error)
        if message is None:
            return None
        frames, rejected = self._encoder.encode([message])
        self._publish(txn, frames)
        return refusal(self._source, "the redriven record", rejected[0]) if rejected else None

    # On the side that polls.

    def read_now(self) -> bool:
        is_dry, self._is_dry = self._is_dry, False
        item = None if is_dry or self._queue else self._next()
        if item is not None and self._empty <= _MOST_EMPTY:
            self._put(item)
        return bool(self._queue)

    def start(self, wake: Callable[[], object]) -> None:
        self._wake, self._source._is_live = wake, True
        name = f"source {self._source.shard.id}"
        # A daemon, so that a poll which is stuck cannot block the exit.
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        self._thread.start()

    def _run(self) -> None:
        pause = _FIRST_PAUSE_SECONDS
        try:
            while not self._is_closed:
                try:
                    self._poll()
                    pause = _FIRST_PAUSE_SECONDS
                except Unavailable as error:
                    self._absence = f"waiting for the source of {self._source.name}: {error}"
                    self._polling_since = None
                    self._reader.close()
                    self._wait(lambda: False, pause * random.uniform(0.8, 1.0))
                    pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        except BaseException as error:
            self._failure, self._polling_since = error, None
            self._tell_shard()
        finally:
            self._polling_since = None
            self._reader.close()

    def _next(self) -> Parcel | Step | None:
        item = self._reader.poll()
        self._empty = self._empty + 1 if isinstance(item, Parcel) and not item.messages else 0
        return item

    def _poll(self) -> None:
        self._polling_since = time.monotonic()
        has_backlog = False
        try:
            item = self._next()
            has_backlog = self._source._has_backlog
        finally:
            had_backlog, self._has_backlog = self._has_backlog, has_backlog
            if had_backlog and not has_backlog:
                self._tell_shard()
        self._polling_since = None
        if self._absence:
            _log.info("shard %s: its source is back", self._source.shard.id)
            self._absence = ""
        if item is not None:
            self._put(item)
        if callable(item):
            with self._changed:
                self._changed.wait_for(lambda: self._is_closed or not self._queue)
        # Many an API gives a new cursor with each answer, even when it has nothing.
        if item is None or self._empty > 1 or (callable(item) and self._is_dry):
            self._wait(lambda: False, self._source._idle_seconds)
        while not self._wait(lambda: self._queued_bytes < MAX_QUEUED_BYTES, _KEEP_ALIVE_SECONDS):
            self._source._run_hook(self._source._keep_alive)

    def _put(self, item: Parcel | Step) -> None:
        with self._changed:
            self._queue.append(item)
            self._queued_bytes += _size_of(item)
        # If a backlog comes slowly, the shard's loop still finds it within a second.
        if not self._has_backlog or self._queued_bytes >= _BACKLOG_BYTES_PER_APPEND:
            self._tell_shard()

    def _tell_shard(self) -> None:
        with self._changed:  # Once it is closed, its loop may be too.
            if not self._is_closed:
                self._wake()

    def _wait(self, is_over: Callable[[], bool], seconds: float) -> bool:
        """Tells the source of commits meanwhile. False if the time ran out."""
        deadline = time.monotonic() + seconds
        while not (self._is_closed or is_over()):
            self._reader.tell()
            with self._changed:
                if (left := deadline - time.monotonic()) <= 0:
                    return False
                if not (self._is_closed or is_over() or self._reader.has_news):
                    self._changed.wait(left)
        return True


def _size_of(item: Parcel | Step) -> int:
    return item.size if isinstance(item, Parcel) else 0


class _Rows:
    """A step's table. Its first write begins the transaction, so a mere look commits nothing."""

    def __init__(self, table: Table, begin: Callable[[], object]) -> None:
        self.get, self.scan = table.get, table.scan
        self._table = table
        self._begin = begin

    def put(self, key: bytes, value: bytes) -> None:
        self._begin()
        self._table.put(key, value)

    def delete(self, key: bytes) -> None:
        self._begin()
        self._table.delete(key)
