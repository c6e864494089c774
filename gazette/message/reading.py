"""Reads the committed messages of a topic from the brokers."""

import asyncio
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextlib import aclosing

from gazette.errors import DataError
from gazette.fragment.resets import Gap, is_reset_gap
from gazette.journal.client import JournalClient
from gazette.journal.gaps import Lost, describe
from gazette.journal.reading import Chunk
from gazette.message.frames import Frames
from gazette.message.framing.base import Batch, Invalid
from gazette.message.partitions import Partitions
from gazette.message.sequencing.sequencer import Replay, Sequencer
from gazette.message.types import M
from gazette.protocol import consumer_pb2 as cpb

_log = logging.getLogger(__name__)

# Where to read each journal from, or None for its oldest byte.
_Starts = Mapping[str, int | None]
# A chunk of a journal, or None at its end.
_Chunks = AsyncGenerator[tuple[str, Chunk | None], None]


async def read_committed(
    client: JournalClient,
    partitions: Partitions[M],
    *,
    offsets: Mapping[str, int] | None = None,
    block: bool = False,
    allow_gaps: bool = False,
) -> AsyncGenerator[Batch[M], None]:
    """Each committed message once, from `offsets` (the oldest if absent; -1 is the head).

    Without `block`, the partitions are read in turn, up to where they ended at the start. Raises
    DataError on reaching a frame that cannot be decoded or, unless they are allowed, a gap.
    Closing the generator cancels its RPCs.
    """
    pieces = read_decoded(client, partitions, offsets=offsets, block=block, allow_gaps=allow_gaps)
    async with aclosing(pieces):
        async for decoded in pieces:
            if isinstance(decoded, Invalid):
                raise decoded.error
            yield decoded


async def read_decoded(
    client: JournalClient,
    partitions: Partitions[M],
    *,
    offsets: Mapping[str, int] | None = None,
    block: bool = False,
    allow_gaps: bool = False,
) -> AsyncGenerator[Batch[M] | Invalid, None]:
    """As read_committed, but it yields a frame that cannot be decoded, and goes on."""
    checkpoint = cpb.Checkpoint()
    starts = {journal: (offsets or {}).get(journal) for journal in partitions.journals}
    for journal in starts:
        if starts[journal] == -1:
            starts[journal] = await client.head(journal)
        checkpoint.sources[journal].read_through = starts[journal] or 0
    sequencer = Sequencer(dict.fromkeys(starts, partitions.framing), checkpoint)

    async with (
        aclosing((_follow if block else _scan)(client, starts, allow_gaps)) as chunks,
        aclosing(Replayer(client)) as replayer,
    ):
        async for journal, chunk in chunks:
            if chunk is None:
                sequencer.finish(journal)
            else:
                sequencer.feed(journal, chunk.offset, chunk.data)
            async for frames in replayer.drain(sequencer):
                for decoded in partitions.framing.decode(frames):
                    yield decoded


async def _scan(client: JournalClient, starts: _Starts, allow_gaps: bool) -> _Chunks:
    # Fixed ends let a reader finish even if it publishes to the topic that it reads.
    ends = {journal: await client.head(journal, whole=not allow_gaps) for journal in starts}
    for journal, start in starts.items():
        if (start or 0) > (end := ends[journal]):
            _log.warning("%s ends at %d, before offset %d; was it made anew?", journal, end, start)
        elif (start or 0) < end:
            chunks = client.read_range(journal, start, end, allow_gaps=allow_gaps, lost=_skipped)
            async with aclosing(chunks):
                async for chunk in chunks:
                    yield journal, chunk
            yield journal, None


async def _follow(client: JournalClient, starts: _Starts, allow_gaps: bool) -> _Chunks:
    inbox: asyncio.Queue[tuple[str, Chunk] | Exception] = asyncio.Queue(maxsize=2)

    async def pump(journal: str) -> None:
        try:
            start = starts[journal]
            chunks = client.read_range(journal, start, None, allow_gaps=allow_gaps, lost=_skipped)
            async with aclosing(chunks):
                async for chunk in chunks:
                    await inbox.put((journal, chunk))
        except Exception as error:
            await inbox.put(error)

    # No TaskGroup: across a yield, it would cancel whichever task happened to start the read.
    pumps = [asyncio.create_task(pump(journal)) for journal in starts]
    try:
        while True:
            item = await inbox.get()
            if isinstance(item, Exception):
                raise item
            yield item
    finally:
        for task in pumps:
            task.cancel()
        await asyncio.wait(pumps)


def _skipped(journal: str, begin: int, end: int) -> DataError:
    return DataError(f"{describe(journal, begin, end)}pass allow_gaps=True to read what is left")


def _gone(journal: str, begin: int, end: int) -> DataError | None:
    if is_reset_gap(begin, end):
        return None  # The read that came to the ACK has passed it already.
    return DataError(
        f"journal {journal}, offset {begin}: part of a committed transaction "
        "is gone; the journal's retention must outlast its longest transaction"
    )


class Replayer:
    """Reads a range again, keeping one stream open for as long as the rest of it is wanted.

    `lost` makes the error for a journal, and the offsets between which it has no bytes. `skip`
    has the gaps of each journal that are to be passed over.
    """

    def __init__(
        self,
        client: JournalClient,
        *,
        lost: Lost = _gone,
        skip: Mapping[str, Sequence[Gap]] | None = None,
    ) -> None:
        self._skip = skip or {}
        self._client = client
        self._lost = lost
        self._stream: AsyncGenerator[Chunk, None] | None = None
        self._rest: Replay | None = None

    async def drain(self, sequencer: Sequencer) -> AsyncIterator[Frames]:
        """All that has committed in what the sequencer was fed."""
        while (step := sequencer.next()) is not None:
            if isinstance(step, Replay):
                sequencer.feed_replay(*await self.read(step))
            else:
                yield step

    async def read(self, replay: Replay) -> tuple[int, bytes]:
        """The first bytes of the range, with their offset."""
        if self._stream is None or replay != self._rest:
            await self.aclose()
            skip = self._skip.get(replay.journal, ())
            self._stream = self._client.read_range(*replay, lost=self._lost, skip=skip)
        chunk = await anext(self._stream)
        self._rest = replay._replace(begin=chunk.offset + len(chunk.data))
        if self._rest.begin >= replay.end:
            await self.aclose()
        return chunk.offset, chunk.data

    async def aclose(self) -> None:
        if self._stream is not None:
            stream, self._stream = self._stream, None
            await stream.aclose()
