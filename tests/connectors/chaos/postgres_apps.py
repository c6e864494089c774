"""A table's changes into a topic."""

import os
import time
from pathlib import Path

import msgspec

import gazette
from gazette.connectors import PostgresSource
from gazette.connectors.postgres import follower, slots, snapshot
from gazette.connectors.postgres.cursor import Place
from tests.connectors.chaos.pausing import pause_if_asked
from tests.connectors.chaos.scenario import BUG

_BUG = os.environ[BUG]

# Snapshots then last for seconds and transactions go in pieces, so that faults fall inside both.
snapshot._MOST_ROWS = 50
follower.MOST_CHANGES = 200
_SECONDS_FOR_A_PIECE = 0 if _BUG else 0.1


class Pausing(PostgresSource):
    """May freeze with changes that it has read, but not committed."""

    def poll(self, cursor):
        if callable(polled := super().poll(cursor)):
            if cursor.scan or cursor.place.position <= cursor.place.last:
                time.sleep(_SECONDS_FOR_A_PIECE)
            self.has_read()
            pause_if_asked()
        return polled

    def has_read(self):
        pass


class SlotEarly(Pausing):
    """Advances the slot as soon as it has read, and does not check the slot when it resumes."""

    def has_read(self):
        if self._reader._stream is not None:
            self._reader._stream.confirm(self._reader._follower.place.position)


class CursorApart(Pausing):
    """Resumes from a file, which it writes once a second after a commit."""

    _file, _written, _place = Path(os.environ["TMPDIR"], "place"), 0, None

    def open(self, cursor):
        if self._file.exists():
            self._place = msgspec.json.decode(self._file.read_bytes(), type=Place)
        super().open(cursor)

    def poll(self, cursor):
        if self._place is not None:
            self._reader._follower_from(self._place)
        return super().poll(cursor)

    def committed(self, cursor):
        if cursor is None or cursor.place is None:
            super().committed(cursor)
        elif time.monotonic() > self._written + 1:
            self._written = time.monotonic()
            (new := self._file.with_suffix(".new")).write_bytes(msgspec.json.encode(cursor.place))
            new.replace(self._file)
            super().committed(cursor)


if _BUG == "slot-early":
    slots.Stream._check = staticmethod(lambda db, slot, place: slots.confirmed_of(db, slot))

changes = gazette.Topic("changes", dict, partitions=2, key="id")
_Source = {"": Pausing, "slot-early": SlotEarly, "cursor-apart": CursorApart}[_BUG]
source = _Source("source", into=changes, dsn=os.environ["CHAOS_POSTGRES"], table="t")
