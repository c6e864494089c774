"""Stretches of time in which `add` needs no look at the watermark."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

import msgspec

from gazette.consumer.timers.microseconds import datetime_of
from gazette.layers.watermarks import EARLIEST, EPOCH, LATEST, MICROSECOND

MICROS: dict[type, Callable[[Any], int]] = {
    int: lambda seconds: seconds * 10**6,
    float: lambda seconds: (seconds * 1e6).__round__(),
    datetime: lambda moment: (moment - EPOCH) // MICROSECOND,
}


class Span(msgspec.Struct, gc=False):
    """A message of such a time is neither late nor ahead, and only changes its key's state.

    Times are as the messages have them: of the type `kind`, and if datetimes, in UTC.
    """

    kind: type
    first: Any
    last: Any
    states: dict[Any, Any]
    find: Callable[[Any], Any] | None
    """For a key that has no state there."""
    combine: Callable[[Any, Any, Any], Any]
    micros: Callable[[Any], int] | None
    """None if `combine` need not be told the time."""
    newest: Any = None


def bounds_as(kind: type, first: int, last: int) -> tuple[Any, Any] | None:
    """Of times of that type that come to between `first` and `last` microseconds, both included."""
    if not EARLIEST <= first <= last <= LATEST:
        return None
    if kind is int:
        return -(-first // 10**6), last // 10**6
    if kind is datetime:
        return datetime_of(first), datetime_of(last)
    low, high = first / 1e6, last / 1e6
    is_exact = kind is float and round(low * 1e6) >= first and round(high * 1e6) <= last
    return (low, high) if is_exact else None
