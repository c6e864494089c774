"""Durations as Go writes them (1h30m0s), as seconds, and as protobuf messages."""

import re
from fractions import Fraction

from google.protobuf.duration_pb2 import Duration

from gazette.errors import InvalidInput

_SECOND = 10**9
_NANOS_OF_UNIT = {
    "ns": 1,
    "us": 10**3,
    "\N{MICRO SIGN}s": 10**3,
    "\N{GREEK SMALL LETTER MU}s": 10**3,
    "ms": 10**6,
    "s": _SECOND,
    "m": 60 * _SECOND,
    "h": 3600 * _SECOND,
    "d": 86400 * _SECOND,  # Read, but never written: Go has no days.
}
_PART = rf"([0-9]{{1,20}}(?:\.[0-9]{{0,20}})?|\.[0-9]{{1,20}})({'|'.join(_NANOS_OF_UNIT)})"
_WHOLE = re.compile(rf"[-+]?(?:0|(?:{_PART})+)")


def parse_duration(text: str) -> float:
    """The seconds in a text such as 90s, 1.5h or 1h30m."""
    return parse_nanos(text) / _SECOND


def parse_nanos(text: str) -> int:
    if not _WHOLE.fullmatch(text):
        raise InvalidInput(f"{text!r} is not a duration; write one like 250ms, 10s or 1h30m")
    nanos = sum(int(Fraction(n) * _NANOS_OF_UNIT[unit]) for n, unit in re.findall(_PART, text))
    if nanos >= 2**63:
        raise InvalidInput(f"the duration {text!r} is too long; the limit is 292 years")
    return -nanos if text.startswith("-") else nanos


def format_duration(seconds: float) -> str:
    return format_nanos(_nanos_of(seconds))


def format_nanos(nanos: int) -> str:
    if nanos < 0:
        return "-" + format_nanos(-nanos)
    if 0 < nanos < _SECOND:
        unit = "ns" if nanos < 10**3 else "\N{MICRO SIGN}s" if nanos < 10**6 else "ms"
        return _decimal(nanos, _NANOS_OF_UNIT[unit]) + unit
    minutes, nanos = divmod(nanos, 60 * _SECOND)
    hours, minutes = divmod(minutes, 60)
    larger = f"{hours}h{minutes}m" if hours else f"{minutes}m" if minutes else ""
    return f"{larger}{_decimal(nanos, _SECOND)}s"


def to_seconds(duration: Duration) -> float:
    return duration.seconds + duration.nanos / _SECOND


def from_seconds(seconds: float) -> Duration:
    return from_nanos(_nanos_of(seconds))


def from_nanos(nanos: int) -> Duration:
    duration = Duration()
    duration.FromNanoseconds(nanos)
    return duration


def _nanos_of(seconds: float) -> int:
    return round(Fraction(seconds) * _SECOND)


def _decimal(nanos: int, unit: int) -> str:
    whole, rest = divmod(nanos, unit)
    return f"{whole}.{rest * _SECOND // unit:09d}".rstrip("0").rstrip(".")
