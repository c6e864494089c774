"""Where a new application begins to read, if not at the start."""

import contextlib
import logging
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import numpy as np

from gazette.errors import DataError, InvalidInput
from gazette.fragment.resets import is_reset_gap
from gazette.journal.client import JournalClient
from gazette.message.framing.base import Framing
from gazette.message.partitions import Partitions
from gazette.message.position import Position
from gazette.message.uuids import clock_at

_log = logging.getLogger(__name__)

StartingPoint = datetime | Position

# A fragment is stored after its last message is published, but the two clocks may differ.
_CLOCK_SKEW_SECONDS = 300


def parse_starting_point(text: str) -> StartingPoint:
    """An ISO 8601 time with its zone, or `journal:offset,...`."""
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        with contextlib.suppress(InvalidInput):
            if position := Position.parse(text):
                return position
        raise InvalidInput(
            f"cannot start from {text!r}: give a time like 2026-01-31T12:00Z, "
            "or offsets like clicks/part-000:1024,clicks/part-001:0"
        ) from None
    if time.tzinfo is None:
        raise InvalidInput(f"the time {text} has no zone; write it like {time:%Y-%m-%dT%H:%M}Z")
    return time


async def offsets_at(
    client: JournalClient, sources: Sequence[Partitions[Any]], start: StartingPoint
) -> dict[str, int]:
    framings = {journal: each.topic.framing for each in sources for journal in each.journals}
    if isinstance(start, datetime):
        if start.tzinfo is None:
            raise InvalidInput(f"cannot start from {start}: the time has no zone")
        return {j: await _first_since(client, j, framing, start) for j, framing in framings.items()}
    for journal, offset in start.items():
        if journal not in framings:
            raise InvalidInput(f"cannot start from {journal}: it is not a source's journal")
        if offset > (head := await client.head(journal, expected=offset)):
            raise InvalidInput(f"cannot start from offset {offset} of {journal}: it ends at {head}")
        async with contextlib.aclosing(
            client.read_range(journal, offset, head, lost=_pruned)
        ) as chunks:
            await anext(chunks, None)
    return dict(start)


def _pruned(journal: str, begin: int, end: int) -> DataError:
    return DataError(
        f"cannot start from offset {begin} of {journal}: it no longer holds anything from there "
        f"to {end}; restore those fragments, or start from {journal}:{end}"
    )


def _pruned_unless_reset(journal: str, begin: int, end: int) -> DataError | None:
    """A new application passes the resets that came before it."""
    return None if is_reset_gap(begin, end) else _pruned(journal, begin, end)


async def _first_since(
    client: JournalClient, journal: str, framing: Framing, time: datetime
) -> int:
    """The offset after the unbroken run of messages that were published before the time.

    A line without a UUID has no time. It counts as earlier only if an earlier message follows it,
    or its fragment was stored well before the time.
    """
    head, offset = await client.head(journal, whole=True), 0
    for found in await client.fragments(journal):
        if not 0 < found.spec.mod_time < time.timestamp() - _CLOCK_SKEW_SECONDS:
            break
        offset = found.spec.end
    since = np.uint64(clock_at(max(0, round(time.timestamp() * 1e6)) * 1000))
    splitter, oldest = None, 0
    chunks = client.read_range(journal, offset or None, head, lost=_pruned_unless_reset)
    async with contextlib.aclosing(chunks):
        async for chunk in chunks:
            if splitter is None:
                oldest = chunk.offset
            if splitter is None or chunk.offset > splitter.offset + splitter.unfinished:
                splitter = framing.splitter(journal, chunk.offset)
            frames = splitter.push(chunk.data)
            later = np.flatnonzero(frames.clocks >= since)
            stamped = np.flatnonzero(frames.clocks[: later[0] if len(later) else None])
            if len(stamped):
                offset = int(frames.ends[stamped[-1]])
            if len(later):
                break
    if oldest > offset:
        _log.warning(
            "%s has been pruned up to offset %d, perhaps of messages published since %s",
            *(journal, oldest, time),
        )
    return max(offset, oldest)
