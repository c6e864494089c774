"""Fetches the frames of journals: from the blob store what is there, and the rest from a broker."""

import contextlib
import logging
import os
import tempfile
from collections.abc import Generator, Iterator
from typing import IO

from gazette.bucket.stores import Bucket
from gazette.errors import DataError
from gazette.message.frames import Frames
from gazette.message.sequencing.source import Intake
from gazette.spark.columns.formats import framing_for
from gazette.spark.connection import Connection
from gazette.spark.read.options import ReadOptions
from gazette.spark.read.pending import Holding
from gazette.spark.read.records import as_recorded
from gazette.spark.read.slices import Slice, coalesced, committed_frames, uncommitted_frames

_log = logging.getLogger(__name__)


def connect(options: ReadOptions, stores: Bucket | None = None) -> Connection:
    return Connection(
        options.location,
        stores,
        direct_reads=options.direct_reads,
        file_root=options.file_root if options.direct_reads else None,
    )


def scan(connection: Connection, options: ReadOptions, part: Slice) -> Iterator[Frames]:
    """The slice's messages."""
    read = SliceReader(connection, options, part).frames
    if not options.committed:
        yield from coalesced(uncommitted_frames(part, read))
        return
    with contextlib.closing(Holding(_spill_file)) as holding:
        yield from coalesced(committed_frames(part, read, holding))
        if holding.producers and part.journal in options.ending_offsets:
            _log.warning(
                "offsets %d to %d of journal %s hold transactions that are still open; if they "
                "commit, neither this range nor the next has their rows. Read it again later, "
                "or use a stream",
                *(part.begin, part.end, part.journal),
            )


def gap_error(journal: str, begin: int, end: int) -> DataError:
    remedy = "startingOffsets=earliest" if begin == 0 else "allowGaps=true"
    return DataError(
        f"journal {journal} has a gap from offset {begin} to {end}: its fragments there were "
        f"deleted or lost, so the result would lack rows; to read what is left, set {remedy}"
    )


class SliceReader:
    def __init__(self, connection: Connection, options: ReadOptions, part: Slice) -> None:
        self._connection = connection
        self._part = part
        self._allow_gaps = options.allow_gaps
        recorded = as_recorded(connection, options, part.journal)
        self._framing = framing_for(part.content_type, recorded)
        if connection.bucket:
            connection.bucket.expect(part.journal, part.mark)

    def frames(
        self, begin: int, end: int, *, finish: bool = True
    ) -> Generator[tuple[Frames, int], None, None]:
        """With `finish`, an unfinished frame at the slice's stop is taken as it is."""
        journal = self._part.journal
        intake = Intake(self._framing, journal, begin)
        with contextlib.closing(self._chunks(begin, end)) as chunks:
            for offset, data in chunks:
                intake.feed(offset, data)
                if finish and offset + len(data) == self._part.stop:
                    intake.finish()
                while (frames := intake.pull()) is not None:
                    yield frames, intake.splitter.offset
                yield Frames.from_rows(journal, b"", []), intake.splitter.offset

    def _chunks(self, offset: int, end: int) -> Generator[tuple[int, bytes], None, None]:
        """A broker waits at a recent gap for an upload, so we step over those that we know."""
        for gap_begin, gap_end in (*self._part.gaps, (end, end)):
            if offset < (until := min(gap_begin, end)):
                yield from self._stretch(offset, until)
                offset = until
            yield from self._jump(offset, min(gap_end, end))
            offset = max(offset, gap_end)

    def _stretch(self, offset: int, end: int) -> Generator[tuple[int, bytes], None, None]:
        journal = self._part.journal
        chunks = self._connection.client.read_range(journal, offset, end, allow_gaps=True)
        with contextlib.closing(self._connection.iterate(chunks)) as each:
            for chunk in each:
                yield from self._jump(offset, chunk.offset)  # Only some gaps matter to a slice.
                yield chunk.offset, chunk.data
                offset = chunk.offset + len(chunk.data)

    def _jump(self, begin: int, end: int) -> Iterator[tuple[int, bytes]]:
        if begin < end:
            if end > self._part.begin and not (self._allow_gaps or self._part.passes(begin, end)):
                raise gap_error(self._part.journal, begin, end)
            yield end, b""


def _spill_file() -> IO[bytes]:
    folders = os.environ.get("SPARK_LOCAL_DIRS", "").split(",")
    return tempfile.TemporaryFile(dir=next(filter(os.path.isdir, folders), None))
