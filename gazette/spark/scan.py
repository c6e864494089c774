"""The committed frames of one journal, from its start to a fixed end."""

import contextlib
from collections.abc import AsyncGenerator

from gazette.errors import DataError
from gazette.journal.client import JournalClient
from gazette.message.frames import Frames
from gazette.message.framing import Framing
from gazette.message.sequencer import Replay, Sequencer


async def scan_committed(
    client: JournalClient, journal: str, end: int, framing: Framing
) -> AsyncGenerator[Frames, None]:
    sequencer = Sequencer({journal: framing})
    async with contextlib.aclosing(_read_range(client, journal, 0, end)) as chunks:
        async for offset, data in chunks:
            sequencer.feed(journal, offset, data)
            if offset + len(data) == end:
                sequencer.finish(journal)  # The last line may lack its newline.
            while (step := sequencer.next()) is not None:
                if not isinstance(step, Replay):
                    yield step
                    continue
                # A transaction too large for the sequencer to keep is read a second time.
                again = _read_range(client, journal, step.begin, step.end)
                async with contextlib.aclosing(again):
                    async for offset, data in again:
                        sequencer.feed_replay(offset, data)
                        while isinstance(frames := sequencer.next(), Frames):
                            yield frames


async def _read_range(
    client: JournalClient, journal: str, offset: int, end: int
) -> AsyncGenerator[tuple[int, bytes], None]:
    """Every byte of the range. A batch result with a hole in it would pass for a whole one."""
    if offset == end:
        return
    async with contextlib.aclosing(client.read(journal, offset, end_offset=end)) as chunks:
        async for chunk in chunks:
            if chunk.offset > offset:
                raise _gap(journal, offset, min(chunk.offset, end))
            yield offset, chunk.data
            offset += len(chunk.data)
    if offset < end:
        raise _gap(journal, offset, end)


def _gap(journal: str, begin: int, end: int) -> DataError:
    return DataError(
        f"journal {journal} has a gap from offset {begin} to {end}: its fragments there were "
        "deleted or lost, so the result would lack rows"
    )
