"""The exact read: every byte of a range, or an error that names those which are gone."""

import logging
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing

from gazette.errors import DataError
from gazette.fragment.resets import Gap, is_reset_gap
from gazette.journal.gaps import Lost, UnfilledGap
from gazette.journal.reading import Chunk

_log = logging.getLogger(__name__)


async def read_range(
    read: Callable[[int, int | None], AsyncGenerator[Chunk, None]],
    journal: str,
    begin: int | None,
    end: int | None,
    lost: Lost | None,
    skip: Sequence[Gap] = (),
) -> AsyncGenerator[Chunk, None]:
    """See JournalClient.read_range. Without `lost`, it passes over gaps."""
    offset = begin or 0
    first_head = 0  # Where the journal ended when a read without `begin` came to it.

    def judge_jump(to: int) -> None:
        if not lost or (begin is None and not offset):
            return
        if to <= first_head and is_reset_gap(offset, to):
            _log.warning("journal %s lost what followed offset %d in a reset", journal, offset)
        elif error := lost(journal, offset, to):
            raise error

    while end is None or offset < end:
        skip_from, skip_to = min((gap for gap in skip if offset < gap[1]), default=(None, 0))
        if skip_from is not None and skip_from <= offset:
            offset = min(skip_to, end or skip_to)
            yield Chunk(offset, b"", skip_to, offset)
            continue
        stop = min((each for each in (skip_from, end) if each is not None), default=None)
        try:
            async with aclosing(read(offset, stop)) as chunks:
                async for chunk in chunks:
                    if begin is None:
                        first_head = first_head or chunk.write_head
                    if chunk.offset > offset:
                        judge_jump(chunk.offset)
                    offset = chunk.offset + len(chunk.data)
                    yield chunk
        except UnfilledGap as gap:
            if lost:
                raise
            _log.warning("passing over a gap: %s", gap)
            offset = max(offset, min(gap.end, stop or gap.end))
            yield Chunk(offset, b"", offset, offset)
        else:
            if stop is not None and offset < stop:
                raise DataError(
                    f"journal {journal} ends before offset {stop}, which it once reached; "
                    "restore its fragments or, if it was made anew, start its readers afresh, "
                    "each with a new checkpoint"
                )
