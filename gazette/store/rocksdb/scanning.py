"""Ordered reads of the database, with the open transaction's changes laid over it."""

from collections.abc import Iterator
from heapq import merge
from operator import itemgetter

from rocksdict import Rdict

from gazette.errors import InvalidInput
from gazette.store.rocksdb.changes import Changes
from gazette.store.rocksdb.keys import Range
from gazette.store.rocksdb.values import Cell


class Scan:
    """Yields encoded keys and their cells, as they were when the scan was made."""

    def __init__(self, db: Rdict, changes: Changes, ranges: list[Range], reverse: bool) -> None:
        self._reverse = reverse
        self._cursors = [db.iter()]  # A list, so that `close` can drop it. It is a snapshot too.
        self._parts = [(bounds, changes.within(bounds)) for bounds in ranges]

    def close(self) -> None:
        """Release the cursor, which would otherwise keep the database locked."""
        self._cursors.clear()

    def __iter__(self) -> Iterator[tuple[bytes, bytes | int | float]]:
        for bounds, changed in reversed(self._parts) if self._reverse else self._parts:
            self._check_open()
            entries = self._descending(bounds) if self._reverse else self._ascending(bounds)
            if changed:
                # Of equal keys, merge gives the one from its first input first.
                newer = reversed(changed) if self._reverse else changed
                entries = merge(newer, entries, key=itemgetter(0), reverse=self._reverse)
            previous = None
            for key, cell in entries:
                if key != previous and cell is not None:
                    yield key, cell
                    self._check_open()
                previous = key

    # Bounds are checked here because rocksdict ignores a lower bound in its read options.
    # No local name holds the cursor, or a suspended scan would outlive `close`.

    def _ascending(self, bounds: Range) -> Iterator[tuple[bytes, Cell]]:
        (low, high), held = bounds, self._cursors
        held[0].seek(low)
        while held[0].valid():
            key = held[0].key()
            if high is not None and key >= high:
                return
            yield key, held[0].value()
            held[0].next()
        held[0].status()  # Raises if the end was a read error.

    def _descending(self, bounds: Range) -> Iterator[tuple[bytes, Cell]]:
        (low, high), held = bounds, self._cursors
        if high is None:
            held[0].seek_to_last()
        else:
            held[0].seek_for_prev(high)
        while held[0].valid() and (key := held[0].key()) >= low:
            if key != high:
                yield key, held[0].value()
            held[0].prev()
        held[0].status()

    def _check_open(self) -> None:
        if not self._cursors:
            raise InvalidInput("a scan was used after its store closed")
