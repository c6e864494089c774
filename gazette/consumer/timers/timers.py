"""Durable timers on the wall clock."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

from gazette.consumer.callbacks import check_ran
from gazette.consumer.timers.layer import GoOn, TimedWork
from gazette.consumer.timers.schedule import TimeQueue, pack_time, unpack_time
from gazette.errors import InvalidInput
from gazette.message.values import (
    UNFIT,
    checked_key,
    key_text,
    pack_value,
    text_bytes,
    unpack_value,
)

if TYPE_CHECKING:
    from gazette.consumer.transaction import Transaction
    from gazette.store.contract import Table
    from gazette.store.owners import Owners
    from gazette.store.undo import UndoLog

TIMERS_LAYOUT, OLDER_TIMERS_LAYOUTS = "timers 2", ("timers 1",)

_NEVER = 1 << 62
_CACHED_KEYS = 100_000
_LONG_KEY = 400

_Timer = int | tuple[int, Any]
"""Its time, with its key unless that is text. Most are, and a pair costs much more to replace."""


class Timers(TimedWork):
    """Keys with the same `key_text` share a timer, as they share a partition and a row of a store.

    A timer has a row under `k`, and a place in the queue under `t`. One that is put off keeps its
    place until that comes up, so it costs one write for each commit. The row has the timer's time,
    and then, where those differ, the time of its place and a key that is not its text.
    """

    def __init__(
        self,
        table: Table,
        undo: UndoLog,
        fire: Callable[[Transaction[Any], Any], object],
        what: str,
        owners: Owners | None = None,
    ) -> None:
        self._owners = owners
        self._table = table
        self._undo = undo
        self._fire = fire
        self._what = what
        self._queue = TimeQueue(table, b"t")
        self._unwritten: dict[str, _Timer] = {}
        self._least = _NEVER  # None of those is sooner.
        self._places: dict[str, int] = {}
        self._partial = self._queue.soonest is not None  # Whether `_places` may lack some.

    def set(self, key: Any, at: int) -> None:
        if type(text := key) is not str:
            try:
                text = key_text(key := key if type(key) is int else checked_key(key))
            except (InvalidInput, *UNFIT) as error:
                raise InvalidInput(f"{key!r} cannot be a timer's key: {error}") from None
        if len(text) > _LONG_KEY:
            # If a database cannot index it, that must fail this message and not the commit.
            self._table.put(trial := b"?" + pack_time(at) + _name(text), b"")
            self._table.delete(trial)
        unwritten = self._unwritten
        if self._undo.active:
            if (before := unwritten.get(text)) is None:
                self._undo.add(partial(unwritten.pop, text))
            else:
                self._undo.add((unwritten, text, before))
        unwritten[text] = at if key is text else (at, key)
        if at < self._least:
            self._least = at

    def cancel(self, key: Any) -> None:
        self.set(key, _NEVER)

    @property
    def wake_at(self) -> int | None:
        soonest = self._queue.soonest
        if soonest is not None and soonest < self._least:
            return soonest
        return None if self._least == _NEVER else self._least

    def is_due(self, now: int) -> bool:
        if self._least <= now:
            self._least = min(map(_time_of, self._unwritten.values()), default=_NEVER)
        return self._least <= now or self._queue.first(now) is not None

    def step(self, txn: Transaction[Any], now: int, go_on: GoOn) -> bool:
        if self._least <= now:
            self.flush(txn)
        if (entry := self._queue.first(now)) is None:
            return False
        text = entry.key.decode(errors="surrogatepass")
        if text in self._unwritten:
            self._write(text, self._unwritten.pop(text))
            return True
        row = self._table.get(b"k" + entry.key) or b""
        at, key = unpack_time(row[:8]), unpack_value(row[16:]) if row[16:] else text
        # Removed first, so that the handler may set it again.
        self._places[text] = entry.at
        self._write(text, _NEVER)
        if at > entry.at:
            self._write(text, (at, key))
            return True
        context = txn._context
        context.firing = self._what, key, at
        try:
            if (result := self._fire(txn, key)) is not None:
                check_ran(result, self._what)
        except Exception as error:
            error.add_note(f"while firing the timer of {key!r}")
            raise
        context.firing = None
        return True

    def flush(self, txn: Transaction[Any]) -> None:
        for text, timer in self._unwritten.items():
            self._write(text, timer)
        self._unwritten.clear()
        self._least = _NEVER
        if len(self._places) > _CACHED_KEYS:
            self._places, self._partial = {}, True

    def changed_keys(self) -> Iterable[str | bytes]:
        return [text for text, timer in self._unwritten.items() if _time_of(timer) != _NEVER]

    def _write(self, text: str, timer: _Timer) -> None:
        at, key = timer if isinstance(timer, tuple) else (timer, text)
        name, place = _name(text), self._places.get(text)
        if place is None and self._owners is not None:
            self._owners.check(text_bytes(text))
        if place is None and self._partial and (found := self._table.get(b"k" + name)):
            place = unpack_time(found[8:16] or found)
        if at == _NEVER:
            if place is not None:
                self._queue.discard(place, name)
                self._table.delete(b"k" + name)
                self._places.pop(text, None)
            return
        if place is None or at < place:
            if place is not None:
                self._queue.discard(place, name)
            self._queue.push(place := at, name)
        self._places[text] = place
        row = pack_time(at)
        if type(key) is not str:
            row += pack_time(place) + pack_value(key)
        elif place != at:
            row += pack_time(place)
        self._table.put(b"k" + name, row)


def key_of_timer(name: bytes, row: bytes) -> bytes | None:
    if (start := {b"k": 1, b"t": 9}.get(name[:1])) is None:
        return None
    text = name[start:]
    return text if text.isascii() else text_bytes(text.decode(errors="surrogatepass"))


def _time_of(timer: _Timer) -> int:
    return timer[0] if isinstance(timer, tuple) else timer


def _name(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")
