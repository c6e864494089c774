"""Runs of operations, and their union: the parts of a log that playback must read."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from gazette.errors import DataError
from gazette.protocol import recoverylog_pb2 as rpb


@dataclass(slots=True)
class Segment:
    """Consecutive operations by one author in one log."""

    author: int
    first_seq_no: int
    first_offset: int
    """A frame boundary at or before the first operation."""
    first_checksum: int
    last_seq_no: int
    last_offset: int
    """Exclusive. 0 if unknown, as a recorder cannot tell where its operations land."""
    log: str

    @classmethod
    def from_hint(cls, hint: rpb.Segment, hints_log: str) -> "Segment":
        return cls(
            hint.author,
            hint.first_seq_no,
            hint.first_offset,
            hint.first_checksum,
            hint.last_seq_no,
            hint.last_offset,
            hint.log or hints_log,
        )

    def to_hint(self, hints_log: str) -> rpb.Segment:
        return rpb.Segment(
            author=self.author,
            first_seq_no=self.first_seq_no,
            first_offset=self.first_offset,
            first_checksum=self.first_checksum,
            last_seq_no=self.last_seq_no,
            last_offset=self.last_offset,
            log="" if self.log == hints_log else self.log,
        )


def union(segments: Iterable[Segment]) -> list[Segment]:
    """Order and merge segments. Raises DataError unless they can belong to one history."""
    merged: list[Segment] = []
    for segment in sorted(segments, key=lambda s: (s.first_seq_no, -s.last_seq_no)):
        if flaw := _flaw(segment):
            raise DataError(f"{segment} {flaw}")
        if merged and (conflict := _conflict(merged[-1], segment)):
            raise DataError(f"{merged[-1]} and {segment} {conflict}")
        if merged and _joins(merged[-1], segment):
            _absorb(merged[-1], segment)
        else:
            merged.append(replace(segment))
    return merged


def _flaw(segment: Segment) -> str:
    if not segment.author:
        return "has no author"
    if not segment.log:
        return "names no log"
    if not 0 < segment.first_seq_no <= segment.last_seq_no:
        return "has impossible sequence numbers"
    if segment.first_offset < 0 or 0 != segment.last_offset <= segment.first_offset:
        return "has impossible offsets"
    return ""


# Below, `a` starts first or, on a tie, is the longer.


def _conflict(a: Segment, b: Segment) -> str:
    starts_later = a.first_seq_no < b.first_seq_no
    if a.log == b.log:
        if starts_later and a.first_offset > b.first_offset:
            return "begin in the opposite order of their operations"
        ends_crossed = (a.last_seq_no - b.last_seq_no) * (a.last_offset - b.last_offset) < 0
        if a.last_offset and b.last_offset and ends_crossed:
            return "end in the opposite order of their operations"
    if not a.last_offset and (a.log != b.log or (starts_later and b.last_offset)):
        return "leave the end of the earlier one unknown"
    if not starts_later and a.first_checksum != b.first_checksum:
        return "begin at one operation with different checksums"
    if b.first_seq_no <= a.last_seq_no and (a.author, a.log) != (b.author, b.log):
        return "overlap, but differ in author or log"
    return ""


def _joins(a: Segment, b: Segment) -> bool:
    return b.first_seq_no <= a.last_seq_no + 1 and (a.author, a.log) == (b.author, b.log)


def _absorb(a: Segment, b: Segment) -> None:
    if a.first_seq_no == b.first_seq_no:
        a.first_offset = max(a.first_offset, b.first_offset)
    if a.last_seq_no < b.last_seq_no:
        a.last_seq_no, a.last_offset = b.last_seq_no, b.last_offset
    elif a.last_seq_no == b.last_seq_no:
        a.last_offset = a.last_offset or b.last_offset
