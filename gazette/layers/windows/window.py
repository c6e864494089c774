"""A window as an application sees it, and what every engine does with one."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from gazette.consumer.callbacks import check_ran
from gazette.consumer.timers.microseconds import datetime_of
from gazette.layers.event_time import EventTimeWork

if TYPE_CHECKING:
    from gazette.consumer.transaction import Transaction
    from gazette.layers.windows.definition import Windows

A = TypeVar("A")

_bound = lru_cache(maxsize=256)(datetime_of)


@dataclass(frozen=True)
class Window(Generic[A]):
    """A window of one key. `idle` if it closed because a source fell silent."""

    key: Any
    start: datetime
    end: datetime
    value: A
    idle: bool = False


Callback = Callable[["Transaction[Any]", Window[Any]], object]


class Engine(EventTimeWork):
    """A shard's open windows."""

    layer: Windows[Any]

    @abstractmethod
    def current(self, key: Any) -> list[Window[Any]]:
        """In order of their ends. Writes nothing."""

    def window(self, key: Any, start: int, end: int, value: Any, idle: bool = False) -> Window[Any]:
        first, last = _bound(start), _bound(end)
        if (zone := self.layer._zone) is not None:
            first, last = first.astimezone(zone), last.astimezone(zone)
        window = object.__new__(Window)  # A frozen class's own constructor is slow.
        fields = {"key": key, "start": first, "end": last, "value": value, "idle": idle}
        object.__setattr__(window, "__dict__", fields)
        return window

    def report_update(self, txn: Transaction[Any], window: Window[Any]) -> None:
        assert self.layer._on_update is not None
        if (result := self.layer._on_update(txn, window)) is not None:
            check_ran(result, f"the on_update of {self.layer!r}")

    def report_close(self, txn: Transaction[Any], window: Window[Any]) -> None:
        if (on_close := self.layer._on_close) is not None:
            try:
                if (result := on_close(txn, window)) is not None:
                    check_ran(result, f"the on_close of {self.layer!r}")
            except Exception as error:
                error.add_note(f"while {self.layer!r} closed a window of the key {window.key!r}")
                raise
