"""Finds how much of its history a recovery log still has, once some of its bytes are gone."""

import math
from collections.abc import Iterable, Sequence
from contextlib import aclosing
from dataclasses import dataclass

from gazette.errors import DataError
from gazette.fragment.resets import Gap, is_within
from gazette.journal.client import JournalClient
from gazette.protocol import recoverylog_pb2 as rpb
from gazette.recoverylog.framing import Operation, OperationReader
from gazette.recoverylog.hints import hinted_segments


@dataclass(frozen=True)
class Salvage:
    hints: rpb.FSMHints
    """What to play from."""
    abandoned: Gap | None
    """What playback must pass over, up to the head. From 0, the files start empty."""


async def salvage(
    client: JournalClient, log: str, candidates: Iterable[rpb.FSMHints], accepted: Sequence[Gap]
) -> Salvage:
    """Play from the first hints whose history is whole, or else from 0, as far as the next gap.

    Operations behind a gap build on those in it, so they are abandoned too.
    """
    head = await client.head(log)
    gaps = [gap for gap in await client.gaps(log) if not is_within(*gap, accepted)]
    for hints in candidates:
        if (reached := await _end_of_history(client, hints, gaps, head, accepted)) is not None:
            break
    else:
        hints, reached = rpb.FSMHints(log=log), 0
    cut = next((begin for begin, end in gaps if end > reached), None)
    return Salvage(hints, None if cut is None else (cut, head))


async def _end_of_history(
    client: JournalClient, hints: rpb.FSMHints, gaps: list[Gap], head: int, accepted: Sequence[Gap]
) -> int | None:
    """Where the last operation that the hints name ends. None if they need what is gone."""
    try:
        segments = hinted_segments(hints)
    except DataError:
        return None
    if not segments:
        return None
    final = segments[-1]
    own = (s for node in hints.live_nodes for s in node.segments if s.log in ("", hints.log))
    # A recorder does not know where its operations land, so the last one has to be looked for.
    since = max(segment.first_offset for segment in own)
    until = next((begin for begin, end in gaps if end > since), head)
    reached = final.last_offset or await _find(
        client, hints.log, (since, until), accepted, (final.author, final.last_seq_no)
    )
    if not reached or reached > head:
        return None
    for segment in segments:
        is_own = segment.log == hints.log
        stop = segment.last_offset or (reached if is_own else math.inf)
        for begin, end in gaps if is_own else await client.gaps(segment.log):
            if begin < stop and segment.first_offset < end:
                return None
    return reached


async def _find(
    client: JournalClient, log: str, within: Gap, skip: Sequence[Gap], wanted: tuple[int, int]
) -> int:
    """The end of the operation with this author and number, or 0."""
    reader = OperationReader(within[0])
    async with aclosing(client.read_range(log, *within, skip=skip)) as chunks:
        async for chunk in chunks:
            if chunk.offset > reader.end:
                reader.skip_to(chunk.offset)
            reader.feed(chunk.data)
            while part := reader.next():
                if isinstance(part, Operation) and (part.op.author, part.op.seq_no) == wanted:
                    return part.end
    return 0
