"""The exact read: every byte of a range, or an error that names those which are gone."""

import logging
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing

from gazette.errors import DataError
from gazette.journal.gaps import Lost, UnfilledGap
from gazette.journal.reading import Chunk

_log = logging.getLogger(__name__)


async def read_range(
    read_from: Callable[[int], AsyncGenerator[Chunk, None]],
    journal: str,
    begin: int | None,
    end: int | None,
    lost: Lost | None,
) -> AsyncGenerator[Chunk, None]:
    """See JournalClient.read_range. Without `lost`, it passes over gaps."""
    offset = begin or 0
    while end is None or offset < end:
        try:
            async with aclosing(read_from(offset)) as chunks:
                async for chunk in chunks:
                    if lost and chunk.offset > offset and (offset or begin is not None):
                        raise lost(journal, offset, chunk.offset)
                    offset = chunk.offset + len(chunk.data)
                    yield chunk
        except UnfilledGap as gap:
            if lost:
                raise
            _log.warning("passing over a gap: %s", gap)
            offset = max(offset, min(gap.end, end or gap.end))
            yield Chunk(offset, b"", offset, offset)
        else:
            if end is not None and offset < end:
                raise DataError(
                    f"journal {journal} ends before offset {end}, which it once reached; "
                    "restore its fragments or, if it was made anew, start its readers afresh, "
                    "each with a new checkpoint"
                )
