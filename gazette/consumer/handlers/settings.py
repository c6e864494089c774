"""What an application says of its async handlers.

`Application` itself defines none of these names, and they are read only where something is async.
So a plain class may use them as it likes.
"""

from datetime import timedelta

from gazette.consumer.timers.microseconds import micros_in
from gazette.errors import InvalidInput

MOST_CONCURRENT = 10_000
_TIMEOUT = timedelta(seconds=30)


def concurrency_of(application: object) -> int:
    """Of a class or an instance."""
    concurrency = getattr(application, "concurrency", 1)
    if type(concurrency) is not int or not 1 <= concurrency <= MOST_CONCURRENT:
        raise InvalidInput(
            f"{_title(application)}.concurrency must be from 1 to {MOST_CONCURRENT:,}, "
            f"not {concurrency!r}"
        )
    return concurrency


def timeout_of(application: object) -> float:
    timeout = getattr(application, "handler_timeout", _TIMEOUT)
    return micros_in(timeout, f"{_title(application)}.handler_timeout") / 1e6


def _title(application: object) -> str:
    return (application if isinstance(application, type) else type(application)).__name__
