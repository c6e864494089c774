"""Pending messages that await their ACK: in memory up to a bound, and beyond it in a file."""

from collections.abc import Callable, Iterator, KeysView
from typing import IO, NamedTuple

import numpy as np

from gazette.fragment.streams import for_files
from gazette.message.frames import ROWS, Frames

MEMORY_BYTES = 32 << 20


class _Spilled(NamedTuple):
    journal: str
    position: int
    table_bytes: int
    data_bytes: int


class Holding:
    def __init__(self, open_file: Callable[[], IO[bytes]], memory: int = MEMORY_BYTES) -> None:
        self._open_file = open_file
        self._room = memory
        self._spans: dict[int, list[Frames | _Spilled]] = {}
        self._file: IO[bytes] | None = None
        self._file_end = 0
        self._spilled = 0

    @property
    def producers(self) -> KeysView[int]:
        return self._spans.keys()

    def hold(self, producer: int, frames: Frames) -> None:
        span = self._spans.setdefault(producer, [])
        if _size(frames) <= self._room:
            self._room -= _size(frames)
            span.append(frames)
            return
        self._file = self._file or self._open_file()
        self._file.seek(self._file_end)
        self._file.writelines(for_files([frames.table.tobytes(), frames.data]))
        span.append(_Spilled(frames.journal, self._file_end, frames.table.nbytes, len(frames.data)))
        self._file_end += _size(frames)
        self._spilled += 1

    def release(self, producer: int) -> Iterator[Frames]:
        for part in self._spans[producer]:
            yield part if isinstance(part, Frames) else self._load(part)
        self.discard(producer)

    def discard(self, producer: int) -> None:
        for part in self._spans.pop(producer, ()):
            if isinstance(part, Frames):
                self._room += _size(part)
            else:
                self._spilled -= 1
        if not self._spilled:
            self._file_end = 0

    def close(self) -> None:
        if self._file is not None:
            self._file.close()

    def _load(self, part: _Spilled) -> Frames:
        assert self._file is not None
        self._file.seek(part.position)
        table = np.frombuffer(self._file.read(part.table_bytes), np.uint64).reshape(ROWS, -1)
        return Frames(part.journal, self._file.read(part.data_bytes), table)


def _size(frames: Frames) -> int:
    return frames.table.nbytes + len(frames.data)
