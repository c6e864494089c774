"""Regroups streams of chunks."""

import io
from collections.abc import Generator, Iterable, Iterator
from typing import IO, Any

# Linux gives a larger write one run of pages. A virtual machine has often handed such runs back
# to its host, and then the write takes ten times as long.
FILE_WRITE_BYTES = 128 << 10


def as_file(chunks: Generator[bytes, None, None]) -> IO[bytes]:
    """Takes the first chunk at once, so that a download that cannot start fails here."""
    return io.BufferedReader(_ChunkFile(chunks))


def in_parts(chunks: Iterable[bytes], size: int) -> Iterator[bytes]:
    """Parts of exactly `size` bytes, then one that is shorter and may be empty."""
    held = bytearray()
    for chunk in chunks:
        held += chunk
        while len(held) >= size:
            yield bytes(memoryview(held)[:size])
            del held[:size]
    yield bytes(held)


def for_files(chunks: Iterable[bytes]) -> Iterator[memoryview]:
    for chunk in chunks:
        for begin in range(0, len(chunk), FILE_WRITE_BYTES):
            yield memoryview(chunk)[begin : begin + FILE_WRITE_BYTES]


class _ChunkFile(io.RawIOBase):
    def __init__(self, chunks: Generator[bytes, None, None]) -> None:
        self._chunks = chunks
        self._held = memoryview(next(chunks, b""))
        self._position = 0

    def tell(self) -> int:
        return self._position

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._held:
            self._held = memoryview(next(filter(None, self._chunks), b""))
        size = min(len(buffer), len(self._held))
        buffer[:size] = self._held[:size]
        self._held = self._held[size:]
        self._position += size
        return size

    def close(self) -> None:
        self._chunks.close()
        super().close()
