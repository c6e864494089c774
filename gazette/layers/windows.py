"""Tumbling, hopping and session windows on event time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from gazette.consumer.callbacks import check_plain, check_ran
from gazette.consumer.timers.layer import Settings, Sources
from gazette.consumer.timers.microseconds import datetime_of, micros_in
from gazette.consumer.timers.schedule import pack_time
from gazette.errors import InvalidInput
from gazette.layers.event_time import Event, EventTimeLayer, Field, Sorter
from gazette.layers.packing import Packing, pack, unpack

if TYPE_CHECKING:
    from gazette.consumer.transaction import Transaction
    from gazette.message.topic import Topic
    from gazette.store.contract import Table

A = TypeVar("A")

_MAX_OVERLAP = 1000


@dataclass(frozen=True)
class Window(Generic[A]):
    """A closed window of one key. `idle` if it closed because a source fell silent."""

    key: Any
    start: datetime
    end: datetime
    value: A
    idle: bool = False


class Windows(EventTimeLayer, Generic[A]):
    """Folds each key's messages, in order of event time, into one value for each window.

    Give `size` for tumbling windows, `size` and `step` for hopping ones, or `gap` for sessions.
    A window's value starts as `value()`, and `fold(value, message)` returns the next one.
    """

    def __init__(
        self,
        name: str,
        *,
        time: Field,
        value: type[A],
        fold: Callable[[A, Any], A],
        on_close: Callable[[Transaction[Any], Window[A]], None],
        idle: timedelta | None,
        size: timedelta | None = None,
        step: timedelta | None = None,
        gap: timedelta | None = None,
        grace: timedelta = timedelta(),
        key: Field | None = None,
        sources: Sequence[Topic[Any]] | None = None,
    ) -> None:
        super().__init__(name, time=time, key=key, grace=grace, idle=idle, sources=sources)
        self._initial = value
        try:
            self._packing = Packing(value, f"a value of {self!r}")
            self._packing.pack(value())
        except (TypeError, ValueError) as error:
            raise InvalidInput(
                f"the value of {self!r} must be a type that can be stored and needs no arguments, "
                f"such as int, dict[str, int] or a class with defaults, not {value!r}: {error}"
            ) from error
        check_plain(fold, f"the fold of {self!r}")
        check_plain(on_close, f"the on_close of {self!r}")
        self._fold = fold
        self._on_close: Callable[[Transaction[Any], Window[A]], object] = on_close
        self._gap = self._size = self._step = 0
        if gap is not None and size is None and step is None:
            self._gap = micros_in(gap, f"the gap of {self!r}")
            self._layout = "session windows 1"
        elif size is not None and gap is None:
            self._size = micros_in(size, f"the size of {self!r}")
            self._step = micros_in(size if step is None else step, f"the step of {self!r}")
            if not self._step <= self._size <= self._step * _MAX_OVERLAP:
                raise InvalidInput(f"the size of {self!r} must be 1 to {_MAX_OVERLAP:,} steps")
            self._layout = "fixed windows 1"
        else:
            raise InvalidInput(f"give {self!r} either size, or size and step, or gap")

    def _settings(self, sources: Sources) -> Settings:
        lengths = {"size": self._size, "step": self._step, "gap": self._gap}
        shape = {name: str(timedelta(microseconds=n)) for name, n in lengths.items() if n}
        return shape | super()._settings(sources)

    def _open(self, table: Table, sources: Sources) -> Sorter:
        return (_Sessions if self._gap else _FixedWindows)(self, table, sources)


class _OpenWindows(Sorter):
    """Each is a row under `w`, of its key, start, end and value, with a deadline to close it."""

    def __init__(self, windows: Windows[Any], table: Table, sources: Sources) -> None:
        super().__init__(windows, table, sources)
        self.windows = windows

    def on_deadline(self, txn: Transaction[Any], key: bytes, idle: bool) -> None:
        stored = self.load(key)
        assert stored is not None
        self.table.delete(b"w" + key)
        self.close(txn, *stored, idle=idle)

    def load(self, row: bytes) -> tuple[bytes, int, int, bytes] | None:
        packed = self.table.get(b"w" + row)
        return None if packed is None else tuple(unpack(packed))

    def save(self, row: bytes, key: bytes, start: int, end: int, value: bytes) -> None:
        self.table.put(b"w" + row, pack((key, start, end, value)))

    def fold(self, value: bytes | None, event: Event) -> bytes:
        windows = self.windows
        before = windows._initial() if value is None else windows._packing.unpack(value)
        message = self.packings[event.topic].unpack(event.message)
        return windows._packing.pack(windows._fold(before, message))

    def close(
        self, txn: Transaction[Any], key: bytes, start: int, end: int, value: bytes, *, idle: bool
    ) -> None:
        folded = self.windows._packing.unpack(value)
        window = Window(unpack(key), datetime_of(start), datetime_of(end), folded, idle)
        if (result := self.windows._on_close(txn, window)) is not None:
            check_ran(result, f"the on_close of {self.windows!r}")


class _FixedWindows(_OpenWindows):
    def on_event(self, txn: Transaction[Any], event: Event) -> None:
        size, step = self.windows._size, self.windows._step
        for start in range(event.at - event.at % step, event.at - size, -step):
            end = start + size
            row = event.key + pack_time(start) + pack_time(end)
            stored = self.load(row)
            self.save(row, event.key, start, end, self.fold(stored[3] if stored else None, event))
            if stored is None:
                self.deadlines.set(row, end)


class _Sessions(_OpenWindows):
    def on_event(self, txn: Transaction[Any], event: Event) -> None:
        start, end, value = event.at, event.at + self.windows._gap, None
        if (stored := self.load(event.key)) is not None:
            if end < stored[1]:  # From a source that was idle while a later session began.
                self.close(txn, event.key, start, end, self.fold(None, event), idle=True)
                return
            start, end, value = min(start, stored[1]), max(end, stored[2]), stored[3]
        self.save(event.key, event.key, start, end, self.fold(value, event))
        self.deadlines.set(event.key, end + 1)  # A message at the very end still extends it.
