"""What a failure of a shard means: how to tell it, and whether it may pass by itself."""

import errno
import os
import sqlite3
import traceback
from collections.abc import Iterator
from pathlib import Path

from gazette.consumer.txn.threads import is_standard
from gazette.errors import GazetteError, Unavailable

# RocksDB's errors have no types, only the system's words.
_NO_ROOM = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT), "database or disk is full")
_SQLITE_PASSING = ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_CANTOPEN", "SQLITE_BUSY")
# Each driver of a database has classes of its own under the first two names. With the others,
# aiohttp and httpx tell of a server that hung up, which is no OSError to them.
_PASSING_NAMES = {
    "OperationalError",
    "InterfaceError",
    "ServerDisconnectedError",
    "ClientPayloadError",
    "RemoteProtocolError",
}


def describe(error: BaseException) -> str:
    if isinstance(error, GazetteError) and not _passed_through_application(error):
        return "\n".join([str(error), *getattr(error, "__notes__", ())])
    # Our frames above the application's first are the same each time, and bury its line.
    start = error.__traceback__
    while start and not _is_applications(start.tb_frame.f_code.co_filename):
        start = start.tb_next
    return "".join(traceback.format_exception(type(error), error, start or error.__traceback__))


def may_pass(error: BaseException) -> bool:
    """Whether it came from the machine or the network, and not from code or data."""
    return any(map(_is_environmental, _chain(error))) or is_disk_full(error)


def is_disk_full(error: BaseException) -> bool:
    return any(words in str(each) for each in _chain(error) for words in _NO_ROOM)


def _is_environmental(error: BaseException) -> bool:
    if isinstance(error, sqlite3.Error):
        return getattr(error, "sqlite_errorname", "").startswith(_SQLITE_PASSING)
    names = {kind.__name__ for kind in type(error).__mro__}
    return (
        isinstance(error, OSError | MemoryError | Unavailable)
        or bool(names & _PASSING_NAMES)
        or str(error).startswith("IO error")
    )


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen: set[int] = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)


def _passed_through_application(error: BaseException) -> bool:
    return any(
        _is_applications(each.filename) for each in traceback.extract_tb(error.__traceback__)
    )


def _is_applications(file: str) -> bool:
    """A library that we call counts too, so only frames of Gazette and Python are ruled out."""
    return not (is_standard(file) or Path(file).is_relative_to(Path(__file__).parents[2]))
