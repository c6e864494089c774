"""Holds a stored fragment's bytes back until they are known to be the ones that its name sums up.

The SHA-1 speaks only for the whole, so a first reader gets nothing before the end. On the way we
note a CRC of each block. With those, this process's later readers check only the blocks they want.
"""

import contextlib
import hashlib
import tempfile
import threading
from array import array
from collections import OrderedDict
from collections.abc import Iterator
from typing import IO

from zlib_ng import zlib_ng

from gazette.errors import DataError
from gazette.fragment.names import Fragment
from gazette.fragment.streams import for_files

BLOCK_BYTES = 1 << 20
HELD_IN_MEMORY = 4 << 20  # By each reader. The rest waits in a temporary file.
KNOWN_FRAGMENTS = 4096


class _KnownSums:
    """The CRCs of the blocks of the fragments that were last read, by their SHA-1 and length."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._sums: OrderedDict[tuple[bytes, int], array[int]] = OrderedDict()

    def get(self, fragment: Fragment) -> "array[int] | None":
        with self._lock:
            if sums := self._sums.get(key := (fragment.sum, fragment.length)):
                self._sums.move_to_end(key)
            return sums

    def put(self, fragment: Fragment, sums: "array[int]") -> None:
        with self._lock:
            self._sums[fragment.sum, fragment.length] = sums
            if len(self._sums) > KNOWN_FRAGMENTS:
                self._sums.popitem(last=False)


_known = _KnownSums()


class Verifier:
    """Gives a fragment's bytes between two journal offsets, each only once it has been checked.

    Feed it the content from `needs_from` to `needs_to`, then call finish(). Both may block, and
    raise DataError with the reason. If there was no room for a temporary file, finish() gives too
    little; a second Verifier then gives the rest, and needs no file.
    """

    def __init__(
        self, fragment: Fragment, begin: int, end: int, memory: int = HELD_IN_MEMORY
    ) -> None:
        self._memory = memory
        self._fragment = fragment
        self._begin, self._end = begin, end
        self._expected = _known.get(fragment)
        self.needs_from, self.needs_to = fragment.begin, fragment.end
        if self._expected:
            self.needs_from = begin - (begin - fragment.begin) % BLOCK_BYTES
            self.needs_to = min(end + (fragment.begin - end) % BLOCK_BYTES, fragment.end)
        self.offset = self.needs_from
        self._digest = hashlib.sha1()
        self._sums = array("I")
        self._crc = 0
        self._held: list[bytes] = []
        self._file: IO[bytes] | None = None
        self._has_room = True

    def feed(self, data: bytes) -> list[bytes]:
        """Returns what may be read by now."""
        if self.offset + len(data) > self._fragment.end:
            raise DataError(f"it holds more than {self._fragment.length} bytes")
        checked: list[bytes] = []
        while data and self.offset < self.needs_to:
            block, filled = divmod(self.offset - self._fragment.begin, BLOCK_BYTES)
            piece, data = data[: BLOCK_BYTES - filled], data[BLOCK_BYTES - filled :]
            self._take(piece)
            if filled + len(piece) == BLOCK_BYTES or self.offset == self._fragment.end:
                checked += self._end_block(block)
        return checked

    def finish(self) -> Iterator[bytes]:
        if self.offset < self.needs_to:
            length = self.offset - self._fragment.begin
            raise DataError(f"it holds {length} bytes, not {self._fragment.length}")
        if not self._expected:
            if self._digest.digest() != self._fragment.sum:
                raise DataError(f"its SHA-1 is {self._digest.hexdigest()}")
            _known.put(self._fragment, self._sums)
        return self._release()

    def close(self) -> None:
        if file := self._file:
            self._file = None
            with contextlib.suppress(OSError):  # Only a write that has failed already fails here.
                file.close()

    def _take(self, piece: bytes) -> None:
        self._crc = zlib_ng.crc32(piece, self._crc)
        if not self._expected:
            self._digest.update(piece)
        wanted = piece[max(self._begin - self.offset, 0) : max(self._end - self.offset, 0)]
        if wanted and (self._expected or self.offset - self._begin < self._memory):
            self._held.append(wanted)
        elif wanted and self._has_room:
            self._spill(wanted)
        self.offset += len(piece)

    def _end_block(self, block: int) -> list[bytes]:
        crc, self._crc = self._crc, 0
        if not self._expected:
            self._sums.append(crc)
            return []
        if crc != self._expected[block]:
            raise DataError(f"the block that ends at offset {self.offset} does not match its SHA-1")
        if self.offset == self._fragment.end:
            return []  # Whether the file ends as it should is still to be seen.
        checked, self._held = self._held, []
        return checked

    def _spill(self, piece: bytes) -> None:
        try:
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            self._file.writelines(for_files([piece]))
            self._file.flush()
        except OSError:
            self._has_room = False
            self.close()

    def _release(self) -> Iterator[bytes]:
        while self._held:
            yield self._held.pop(0)
        if file := self._file:
            file.seek(0)
            yield from iter(lambda: file.read(BLOCK_BYTES), b"")
