"""Publishes interleaved streams of random chunks, and verifies the sum of each."""

import asyncio
import contextlib
import os
import random
import secrets
import zlib
from collections.abc import Callable, Iterator

import gazette
from examples.stream_sum.app import Chunk, Sum, chunks, sums

CHUNK_BYTES = 32
OPEN_STREAMS = 50


class WrongSum(Exception):
    """A sum is wrong, repeated or missing."""


class Generator:
    def __init__(self, client: gazette.AsyncClient, chunks_per_stream: int = 100) -> None:
        self.verified = 0
        self._client = client
        self._chunks_per_stream = chunks_per_stream
        self._run = secrets.token_hex(4)  # Other generators may share the topics.
        self._begun = 0
        self._awaited: dict[str, Sum] = {}

    async def publish(self, streams: int) -> gazette.Position:
        return await self._client.publish(chunks, self.interleave(streams))

    def interleave(self, streams: int) -> Iterator[Chunk]:
        """Each stream's chunks in order, among those of many others."""
        open_streams: list[Iterator[Chunk]] = []
        while streams or open_streams:
            if streams and len(open_streams) < OPEN_STREAMS:
                open_streams.append(self._stream())
                streams -= 1
            chosen = random.choice(open_streams)
            if (chunk := next(chosen, None)) is None:
                open_streams.remove(chosen)
            else:
                yield chunk

    async def verify(
        self, streams: int, patience: float = 60, on_sum: Callable[[], None] = lambda: None
    ) -> None:
        """Follow the committed sums until that many are right. Each may take `patience` seconds."""
        async with contextlib.aclosing(self._client.read(sums, block=True)) as found:
            while self.verified < streams:
                try:
                    async with asyncio.timeout(patience):
                        total = await anext(found)
                except TimeoutError:
                    raise WrongSum(
                        f"no sum for {patience:g}s, with {len(self._awaited)} awaited; "
                        "see the consumers' log"
                    ) from None
                if total.stream.startswith(self._run):
                    self.check(total)
                    on_sum()

    def check(self, total: Sum) -> None:
        expected = self._awaited.pop(total.stream, None)
        if total != expected:
            raise WrongSum(f"got {total}, but expected {expected or 'no further sum of it'}")
        self.verified += 1

    def _stream(self) -> Iterator[Chunk]:
        self._begun += 1
        stream, checksum = f"{self._run}-{self._begun}", 0
        for number in range(1, self._chunks_per_stream + 1):
            data = os.urandom(CHUNK_BYTES)
            checksum = zlib.crc32(data, checksum)
            yield Chunk(stream, number, data)
        self._awaited[stream] = Sum(stream, self._chunks_per_stream, checksum)
        yield Chunk(stream, self._chunks_per_stream + 1, b"")
