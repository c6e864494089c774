"""Times as whole microseconds since 1970, which is how tables hold them."""

from datetime import UTC, datetime, timedelta

from gazette.errors import InvalidInput

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_LONGEST = timedelta(days=36525)


def micros_of(moment: datetime, what: str) -> int:
    if not isinstance(moment, datetime) or moment.utcoffset() is None:
        raise InvalidInput(f"{what} must be a datetime with a time zone, not {moment!r}")
    return (moment - _EPOCH) // _MICROSECOND


def datetime_of(micros: int) -> datetime:
    return _EPOCH + _MICROSECOND * micros


def micros_in(duration: timedelta, what: str, *, zero: bool = False) -> int:
    least = timedelta() if zero else _MICROSECOND
    if not isinstance(duration, timedelta) or not least <= duration <= _LONGEST:
        bound = "from zero" if zero else "above zero and"
        raise InvalidInput(f"{what} must be a timedelta {bound} up to 100 years, not {duration!r}")
    return duration // _MICROSECOND
