"""How far event time has come in one journal. Times are in microseconds since 1970."""

import math
import struct
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np

from gazette.errors import InvalidInput
from gazette.message.topic import Topic
from gazette.store.contract import Table

NEVER = 1 << 62
# The years 1000 and 9000, which leaves room for any window's bounds in a datetime.
EARLIEST, LATEST = -30_610_224_000 * 10**6, 221_845_392_000 * 10**6
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)

_FIRST_LAYOUT = struct.Struct(">qQq")
_PROGRESS = struct.Struct(">qQqqq")


class Track:
    """One journal's progress through one layer, which a row under `p` keeps."""

    def __init__(
        self,
        journal: str,
        topic: Topic[Any],
        time_of: Callable[[Any], Any],
        key_of: Callable[[Any], Any],
    ) -> None:
        self.journal = journal
        self.topic = topic
        self.time_of = time_of
        self.key_of = key_of
        self.newest = -NEVER
        self.mark = -NEVER
        """The watermark. Only `rewind` takes it back."""
        self.trusted = -NEVER
        """The watermark as it was before it last leapt ahead of the wall clock."""
        self.limit = NEVER
        """A time beyond this needs a look at the wall clock."""
        self.count = 0
        """Numbers the messages that are held."""
        self.heard = 0
        """When a message was last added, on the wall clock."""
        self.from_first_layout = False
        self._row = b"p" + journal.encode()
        self._saved = self._packed()

    def load(self, table: Table, grace: int) -> None:
        if (packed := table.get(self._row)) is None:
            return
        self._saved = packed
        self.from_first_layout = len(packed) == _FIRST_LAYOUT.size
        self.newest, self.count, self.heard = _FIRST_LAYOUT.unpack_from(packed)
        if not self.from_first_layout:
            self.mark, self.trusted = _PROGRESS.unpack(packed)[3:]
        self.mark = max(self.mark, self.newest - grace)

    def save(self, table: Table) -> None:
        if (packed := self._packed()) != self._saved:
            table.put(self._row, packed)
            self._saved = packed

    def go_back(self, newest: int, mark: int) -> None:
        self.newest, self.mark = newest, mark

    def rewind(self, limit: int) -> None:
        self.go_back(-NEVER, self.trusted if self.trusted <= limit else -NEVER)

    def _packed(self) -> bytes:
        return _PROGRESS.pack(self.newest, self.count, self.heard, self.mark, self.trusted)


def event_time(value: object, layer: object) -> int:
    moment = value.item() if isinstance(value, np.number) else value
    if isinstance(value, str):
        try:
            moment = datetime.fromisoformat(value)
        except ValueError:
            moment = None
    at = None
    if isinstance(moment, datetime) and moment.utcoffset() is not None:
        at = (moment - EPOCH) // MICROSECOND
    elif type(moment) is int or (type(moment) is float and math.isfinite(moment * 1e6)):
        at = round(moment * 10**6)
    if at is None or not EARLIEST <= at <= LATEST:
        advice = ""
        if isinstance(moment, datetime) and moment.utcoffset() is None:
            advice = (
                ". Give it a zone, as with time=lambda m: m.at.replace(tzinfo=UTC), "
                "or load files with --time-zone"
            )
        raise InvalidInput(
            f"an event time of {layer!r} must be a datetime with a time zone, its ISO text or "
            f"Unix seconds, between the years 1000 and 9000, not {value!r}{advice}"
        )
    return at
