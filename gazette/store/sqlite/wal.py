"""Reads committed pages from the files of a SQLite database in WAL mode."""

import os
import struct
from pathlib import Path

from gazette.errors import InvariantError

# Of the header of the -shm file, which it holds twice: page size, frames, pages and salts.
_INDEX = struct.Struct("=14xHII8x8s8x")
_WAL_HEADER_BYTES = 32
_FRAME_HEADER_BYTES = 24
_MOST_HEADER_READS = 10_000


class Pages:
    """Close it only after the connections: closing any descriptor drops the process's locks."""

    def __init__(self, database: Path) -> None:
        self._main, self._wal, self._index = (
            open(f"{database}{suffix}", "rb", buffering=0)  # noqa: SIM115
            for suffix in ("", "-wal", "-shm")
        )
        self.page_bytes = 0
        self.count = 0
        """The size of the database in pages, as of the last commit."""
        self.frames = 0
        self.in_wal: dict[int, int] = {}
        """The newest committed frame of each page, both counted from 0."""
        self._salts = b""

    def advance(self) -> list[int]:
        """The pages committed since the last call. Keep the WAL pinned until they are read."""
        page_bytes, frames, count, salts = self._read_index()
        if salts != self._salts:
            self._salts, self.frames, self.in_wal = salts, 0, {}
        if frames == self.frames:
            return []
        self.page_bytes, self.count = 65536 if page_bytes == 1 else page_bytes, count
        if self._frame_at(frames) > os.fstat(self._wal.fileno()).st_size:
            raise InvariantError(f"{self._wal.name} lacks some of its {frames} committed frames")
        changed = {
            int.from_bytes(os.pread(self._wal.fileno(), 4, self._frame_at(frame))) - 1: frame
            for frame in range(self.frames, frames)
        }
        if -1 in changed:
            raise InvariantError(f"frame {changed[-1]} of {self._wal.name} names no page")
        self.frames = frames
        self.in_wal.update(changed)
        return sorted(page for page in changed if page < count)

    def from_wal(self, pages: range) -> bytes:
        wal, size = self._wal.fileno(), self.page_bytes
        data = b"".join(
            os.pread(wal, size, self._frame_at(self.in_wal[page]) + _FRAME_HEADER_BYTES)
            for page in pages
        )
        if len(data) != len(pages) * size:
            raise InvariantError(f"{self._wal.name} lost frames before they were recorded")
        return data

    def from_main(self, pages: range) -> bytes:
        length = len(pages) * self.page_bytes
        data = os.pread(self._main.fileno(), length, pages.start * self.page_bytes)
        return data.ljust(length, b"\0")  # SQLite need not write pages that it does not use.

    def close(self) -> None:
        for file in (self._main, self._wal, self._index):
            file.close()

    def _frame_at(self, frame: int) -> int:
        return _WAL_HEADER_BYTES + frame * (_FRAME_HEADER_BYTES + self.page_bytes)

    def _read_index(self) -> tuple[int, int, int, bytes]:
        for _ in range(_MOST_HEADER_READS):
            both = os.pread(self._index.fileno(), 2 * _INDEX.size, 0)
            if both and both[: _INDEX.size] == both[_INDEX.size :]:
                return _INDEX.unpack_from(both)
        raise InvariantError(f"the two headers of {self._index.name} never agreed")
