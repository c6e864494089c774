"""A window as an application sees it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, Generic, TypeVar

if TYPE_CHECKING:
    from gazette.consumer.transaction import Transaction

A = TypeVar("A")


@dataclass(frozen=True)
class Window(Generic[A]):
    """A window of one key. `idle` if it closed because a source fell silent."""

    key: Any
    start: datetime
    end: datetime
    value: A
    idle: bool = False


def make_window(key: Any, start: datetime, end: datetime, value: A, idle: bool) -> Window[A]:
    """A frozen class's own constructor is slow."""
    window = _new(Window)
    _set(window, "__dict__", {"key": key, "start": start, "end": end, "value": value, "idle": idle})
    return window


_new, _set = object.__new__, object.__setattr__

Callback = Callable[["Transaction[Any]", Window[Any]], object]
