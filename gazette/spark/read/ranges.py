"""Finds the journals that a read names, and the range of each that its options leave."""

import contextlib
import time
from bisect import bisect_left
from collections.abc import Collection
from dataclasses import replace

from gazette.errors import InvalidInput, NotFound, Unavailable
from gazette.fragment.names import Fragment
from gazette.message.catalog import list_partitions
from gazette.message.frames import FLAGS
from gazette.message.uuids import ACK, unix_nanos_of
from gazette.protocol.labels import CONTENT_TYPE, JSON_LINES, value_of
from gazette.spark.connection import Connection, for_each
from gazette.spark.read.options import ReadOptions
from gazette.spark.read.planning import CLOCK_SLACK, Timeline
from gazette.spark.read.scan import SliceReader, gap_error
from gazette.spark.read.slices import Gap, Slice

_UPLOAD_SECONDS = 600


def content_types(
    connection: Connection, options: ReadOptions, *, may_be_empty: bool = False
) -> dict[str, str]:
    """Of each journal, by name."""
    if (topic := options.location.topic) is not None:
        specs = connection.call(list_partitions(connection.client, topic))
    else:
        listed = connection.call(connection.client.list(options.location.selector))
        specs = [journal.spec for journal in listed]
    found = {spec.name: value_of(spec.labels, CONTENT_TYPE) or JSON_LINES for spec in specs}
    if not found and not may_be_empty:
        raise NotFound(f"{options.location.title} has no journals at {options.location.broker}")
    return found


def heads(connection: Connection, journals: Collection[str]) -> dict[str, int]:
    return connection.call(for_each(journals, connection.client.head))


def timelines(connection: Connection, journals: Collection[str]) -> dict[str, Timeline]:
    async def timeline(journal: str) -> Timeline:
        listed = await connection.client.fragments(journal)
        return Timeline([Fragment.from_proto(each.spec) for each in listed], int(time.time()))

    return connection.call(for_each(journals, timeline))


def check_named_journals(options: ReadOptions, journals: Collection[str]) -> None:
    for offsets in (options.starting_offsets, options.ending_offsets):
        if isinstance(offsets, dict) and (strangers := sorted(offsets.keys() - journals)):
            raise InvalidInput(
                f"an offset is given for {strangers[0]}, which is not in {options.location.title}"
            )


def first_offset(options: ReadOptions, journal: str, head: int, timeline: Timeline) -> int:
    offsets = options.starting_offsets
    if isinstance(offsets, dict):
        offset = _within(journal, offsets.get(journal, 0), head)
    elif offsets == "earliest" and timeline.first_offset is not None:
        offset = timeline.first_offset
    else:
        offset = head
    if options.starting_time:
        stored = timeline.stored_before(options.starting_time.timestamp() - CLOCK_SLACK)
        offset = max(offset, stored)
    return min(offset, head)


def batch_ranges(connection: Connection, options: ReadOptions) -> list[tuple[Slice, Timeline]]:
    if options.starting_offsets == "latest":
        raise InvalidInput("startingOffsets=latest would read nothing; it is for readStream")
    types = content_types(connection, options)
    check_named_journals(options, types)
    stops = heads(connection, types)  # First, so that the listings reach at least as far.
    ranges = []
    for journal, timeline in timelines(connection, types).items():
        stop = stops[journal]
        begin = first_offset(options, journal, stop, timeline)
        end = max(begin, _within(journal, options.ending_offsets.get(journal, stop), stop))
        gaps = connection.call(_confirmed_gaps(connection, journal, timeline, begin, stop))
        whole = Slice.whole(journal, types[journal], begin, end, stop, gaps=gaps)
        if options.ending_time:
            whole = replace(whole, end=_end_in_time(connection, options, whole, timeline))
        for gap_begin, gap_end in () if options.allow_gaps else whole.gaps:
            if max(gap_begin, whole.begin) < min(gap_end, whole.end):
                raise gap_error(journal, gap_begin, gap_end)
        ranges.append((whole, timeline))
    return ranges


async def _confirmed_gaps(
    connection: Connection, journal: str, timeline: Timeline, begin: int, head: int
) -> tuple[Gap, ...]:
    """A broker that is new to a journal lists a gap until a peer's upload lands. A read waits."""

    async def is_filled(gap: Gap) -> bool:
        chunks = connection.client.read(journal, gap[0], end_offset=gap[1])
        with contextlib.suppress(Unavailable):
            async with contextlib.aclosing(chunks):
                async for chunk in chunks:
                    return chunk.offset == gap[0]
            return True  # The replica lags. The task will wait for it.
        return False

    settled = max(begin, timeline.stored_before(time.time() - _UPLOAD_SECONDS))
    gaps = timeline.gaps(head)
    return tuple([gap for gap in gaps if gap[1] <= settled or not await is_filled(gap)])


def _end_in_time(
    connection: Connection, options: ReadOptions, whole: Slice, timeline: Timeline
) -> int:
    """The store's times alone will not do: a fragment may have been uploaded or copied late."""
    assert options.ending_time
    limit = options.ending_time.timestamp() + CLOCK_SLACK
    reader = SliceReader(connection, replace(options, allow_gaps=True), whole)

    def is_too_late(offset: int) -> bool:
        with contextlib.closing(reader.frames(offset, whole.stop)) as pieces:
            for frames, _ in pieces:
                if len(clocks := frames.clocks[frames.table[FLAGS] != ACK]):
                    return unix_nanos_of(int(clocks.min())) > limit * 1e9
        return False

    cuts = [offset for offset in timeline.begins_after(limit) if whole.begin < offset < whole.end]
    if cuts and is_too_late(cuts[0]):
        return cuts[0]
    return [*cuts, whole.end][bisect_left(cuts, True, key=is_too_late)]


def _within(journal: str, offset: int, head: int) -> int:
    if offset > head:
        raise InvalidInput(f"offset {offset} is past the end of journal {journal}, at {head}")
    return offset
