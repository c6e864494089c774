"""Finds the journals that a read names, and the range of each that its options leave."""

import contextlib
import itertools
import math
import time
from bisect import bisect_left
from collections.abc import Collection
from dataclasses import replace
from functools import partial

from gazette.errors import InvalidInput, NotFound
from gazette.fragment.names import Fragment
from gazette.fragment.resets import STRIDE
from gazette.message.frames import FLAGS
from gazette.message.uuids import ACK, unix_nanos_of
from gazette.protocol.labels import CONTENT_TYPE, JSON_LINES, value_of
from gazette.spark.connection import Connection, for_each
from gazette.spark.read.options import ReadOptions
from gazette.spark.read.planning import CLOCK_SLACK, Timeline
from gazette.spark.read.records import specs_of
from gazette.spark.read.scan import SliceReader, gap_error
from gazette.spark.read.slices import Gap, Slice


def content_types(
    connection: Connection, options: ReadOptions, *, may_be_empty: bool = False
) -> dict[str, str]:
    """Of each journal, by name."""
    found = {
        spec.name: value_of(spec.labels, CONTENT_TYPE) or options.content_type
        for spec in specs_of(connection, options.location)
    }
    if not found and not may_be_empty:
        hint = "; the path is that of the store, above the topic's folder" * bool(connection.bucket)
        place = connection.client.address
        raise NotFound(f"{options.location.title} has no journals at {place}{hint}")
    return found


def heads(
    connection: Connection, journals: Collection[str], *, whole: bool = False
) -> dict[str, int]:
    return connection.call(for_each(journals, partial(connection.client.head, whole=whole)))


def mark_of(connection: Connection, journal: str) -> str:
    return connection.bucket.mark(journal) if connection.bucket else ""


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


def oldest_offset(connection: Connection, journal: str, head: int, timeline: Timeline) -> int:
    listed = head if timeline.first_offset is None else min(timeline.first_offset, head)
    gaps = connection.call(_gaps_within(connection, journal, 0, listed))
    return gaps[0][1] if gaps and not gaps[0][0] else 0


def first_offset(
    connection: Connection, options: ReadOptions, journal: str, head: int, timeline: Timeline
) -> int:
    offsets = options.starting_offsets
    if isinstance(offsets, dict):
        offset = _within(journal, offsets.get(journal, 0), head)
    elif offsets == "earliest":
        offset = oldest_offset(connection, journal, head, timeline)
    else:
        offset = head
    if options.starting_time:
        stored = timeline.stored_before(options.starting_time.timestamp() - CLOCK_SLACK)
        offset = max(offset, stored)
    return min(offset, head)


def earlier_resets(options: ReadOptions, journal: str, end: int) -> int:
    """Up to where a read that begins now may pass resets. One from a given offset passes none."""
    offsets = options.starting_offsets
    return 0 if isinstance(offsets, dict) and journal in offsets else end - end % STRIDE


def batch_ranges(connection: Connection, options: ReadOptions) -> list[tuple[Slice, Timeline]]:
    if options.starting_offsets == "latest":
        raise InvalidInput("startingOffsets=latest would read nothing; it is for readStream")
    types = content_types(connection, options)
    check_named_journals(options, types)
    # First, so that the listings reach at least as far.
    stops = heads(connection, types, whole=not options.allow_gaps)
    ranges = []
    for journal, timeline in timelines(connection, types).items():
        stop = stops[journal]
        begin = first_offset(connection, options, journal, stop, timeline)
        end = max(begin, _within(journal, options.ending_offsets.get(journal, stop), stop))
        origin = begin
        if options.committed and types[journal] == JSON_LINES and begin < end:
            # The first fragment is fetched whole anyway, and may hold the originals of retries.
            origin = timeline.fragment_around(begin)
        gaps = tuple(
            gap
            for listed in timeline.gaps(stop)
            if listed[1] > begin
            for gap in connection.call(_gaps_within(connection, journal, *listed))
        )
        whole = Slice(journal, types[journal], origin, origin, begin, end, stop, gaps=gaps)
        resets_to = earlier_resets(options, journal, end)
        whole = replace(whole, resets_to=resets_to, mark=mark_of(connection, journal))
        if options.ending_time:
            whole = replace(whole, end=_end_in_time(connection, options, whole, timeline))
        for gap_begin, gap_end in () if options.allow_gaps else whole.gaps:
            is_met = max(gap_begin, whole.begin) < min(gap_end, whole.end)
            if is_met and not whole.passes(gap_begin, gap_end):
                raise gap_error(journal, gap_begin, gap_end)
        ranges.append((whole, timeline))
    return ranges


async def _gaps_within(connection: Connection, journal: str, begin: int, end: int) -> list[Gap]:
    """What is truly gone of a range that is not listed: the listing is one replica's alone."""
    gaps: list[Gap] = []
    async for chunk in connection.client.read_range(journal, begin, end, allow_gaps=True):
        if chunk.offset > begin:
            gaps.append((gaps.pop()[0] if gaps and gaps[-1][1] == begin else begin, chunk.offset))
        begin = chunk.offset + len(chunk.data)
    return gaps


def _end_in_time(
    connection: Connection, options: ReadOptions, whole: Slice, timeline: Timeline
) -> int:
    """The store's times alone will not do: a fragment may have been uploaded or copied late."""
    assert options.ending_time
    limit = options.ending_time.timestamp() + CLOCK_SLACK
    reader = SliceReader(connection, replace(options, allow_gaps=True), whole)

    cuts = [offset for offset in timeline.begins_after(limit) if whole.begin < offset < whole.end]

    def is_too_late(cut: int) -> bool:
        """A whole fragment must say so. A clock that is ahead of the store's says nothing."""
        for begin, end in itertools.pairwise([*cuts[bisect_left(cuts, cut) :], whole.end]):
            earliest = math.inf
            with contextlib.closing(reader.frames(begin, end)) as pieces:
                for frames, _ in pieces:
                    if len(clocks := frames.clocks[frames.table[FLAGS] != ACK]):
                        earliest = min(earliest, unix_nanos_of(int(clocks.min())) / 1e9)
                    if earliest <= limit:
                        return False
            if earliest <= timeline.time_before(end) + CLOCK_SLACK:
                return True
        return False

    if cuts and is_too_late(cuts[0]):
        return cuts[0]
    return [*cuts, whole.end][bisect_left(cuts, True, key=is_too_late)]


def _within(journal: str, offset: int, head: int) -> int:
    if offset > head:
        raise InvalidInput(f"offset {offset} is past the end of journal {journal}, at {head}")
    return offset
