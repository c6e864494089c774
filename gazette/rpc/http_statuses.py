"""Our errors as HTTP statuses, and back."""

from gazette.errors import (
    GazetteError,
    InvalidInput,
    NotFound,
    QueryFailed,
    Unauthorized,
    Unavailable,
)

ERROR_OF_STATUS: dict[int, type[GazetteError]] = {
    400: InvalidInput,
    401: Unauthorized,
    404: NotFound,
    500: QueryFailed,
    503: Unavailable,
}


def http_status_of(error: Exception, otherwise: int = 500) -> int:
    statuses = (status for status, kind in ERROR_OF_STATUS.items() if isinstance(error, kind))
    return next(statuses, otherwise)
