"""Regroups streams of chunks."""

import io
from collections.abc import Generator, Iterable, Iterator
from typing import IO, Any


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
