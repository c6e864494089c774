"""Durable timers on the wall clock."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from gazette.consumer.callbacks import check_ran
from gazette.consumer.timers.layer import TimedWork
from gazette.consumer.timers.schedule import Schedule
from gazette.errors import InvalidInput

if TYPE_CHECKING:
    from gazette.consumer.transaction import Transaction
    from gazette.store.contract import Table

TIMERS_LAYOUT = "timers 1"


class Timers(TimedWork):
    def __init__(
        self, table: Table, fire: Callable[[Transaction[Any], str], object], what: str
    ) -> None:
        self._schedule = Schedule(table)
        self._fire = fire
        self._what = what

    def set(self, key: str, at: int) -> None:
        self._schedule.set(_encode(key), at)

    def cancel(self, key: str) -> None:
        self._schedule.cancel(_encode(key))

    @property
    def wake_at(self) -> int | None:
        return self._schedule.queue.soonest

    def is_due(self, now: int) -> bool:
        return self._schedule.queue.first(now) is not None

    def step(self, txn: Transaction[Any], now: int) -> bool:
        entry = self._schedule.queue.first(now)
        if entry is None:
            return False
        # Removed first, so that the handler may set it again.
        self._schedule.cancel(entry.key)
        key = entry.key.decode(errors="surrogatepass")
        try:
            if (result := self._fire(txn, key)) is not None:
                check_ran(result, self._what)
        except Exception as error:
            error.add_note(f"while firing the timer of {key!r}")
            raise
        return True


def _encode(key: str) -> bytes:
    if not isinstance(key, str):
        raise InvalidInput(f"a timer's key must be a str, not {key!r}")
    return key.encode(errors="surrogatepass")
