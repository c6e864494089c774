"""The scalars of numpy and pandas, which travel as Python's own. pandas is never imported."""

from datetime import datetime, timedelta
from typing import Any

import msgspec
import numpy as np

_PLAIN_TYPES: list[tuple[Any, Any]] = [
    (np.bool_, bool),
    (np.integer, int),
    (np.floating, float),
    (np.str_, str),
    (np.bytes_, bytes),
]


def plain_scalar(value: Any) -> Any:
    """Python's equal of the value. Raises TypeError if it has none. It serves as msgspec's hook."""
    # Times first: a timedelta64 is also an integer.
    if isinstance(value, np.datetime64 | np.timedelta64 | datetime | timedelta):
        return _plain_time(value)
    for kind, plain in _PLAIN_TYPES:
        if isinstance(value, kind):
            return plain(value)
    raise TypeError(f"objects of type {type(value).__name__} are not supported")


def typed_scalar(kind: Any, plain: Any) -> Any:
    """msgspec's hook for a field that is declared as one of them. It refuses what this leaves."""
    if not isinstance(kind, type) or issubclass(kind, np.timedelta64):
        return plain
    make: Any = kind
    for base, plain_type in [*_PLAIN_TYPES, (datetime, datetime), (timedelta, timedelta)]:
        if issubclass(kind, base):
            try:
                return make(msgspec.convert(plain, plain_type))
            except OverflowError as error:
                raise ValueError(str(error)) from None
    return plain


def _plain_time(value: Any) -> Any:
    if value != value:
        raise TypeError("NaT is no time; use None for a missing one")
    if isinstance(value, datetime):
        plain: Any = datetime.combine(value.date(), value.timetz())
        is_exact = not getattr(value, "nanosecond", 0)
    elif isinstance(value, timedelta):
        plain = timedelta(value.days, value.seconds, value.microseconds)
        is_exact = not getattr(value, "nanoseconds", 0)
    else:
        # With a unit finer than Python's, or a year beyond it, item() gives a bare count.
        micros = value.astype(f"{type(value).__name__}[us]")
        plain = micros.item() if isinstance(value.item(), int) else value.item()
        is_exact = micros == value and not isinstance(plain, int)
    if not is_exact:
        raise TypeError(f"Python's times cannot hold {value!r}; round it to microseconds")
    return plain
