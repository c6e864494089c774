"""The streaming read. The driver skims the UUIDs of new bytes, and tasks decode the messages."""

import contextlib
import logging
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pyspark.sql.datasource import DataSourceStreamReader
from pyspark.sql.types import StructType

from gazette.bucket.stores import Bucket
from gazette.errors import DataError
from gazette.journal.statuses import UncertainHead
from gazette.spark.connection import Connection, for_each
from gazette.spark.read import ranges
from gazette.spark.read.options import STREAM_OPTIONS
from gazette.spark.read.planning import Timeline
from gazette.spark.read.reader import Task, TaskReader
from gazette.spark.read.scan import SliceReader, connect
from gazette.spark.read.slices import Slice
from gazette.spark.read.stream_offsets import Progress, batch_slices, from_json, to_json
from gazette.spark.versions import (
    ReadAllAvailable,
    ReadLimit,
    ReadMaxBytes,
    SupportsTriggerAvailableNow,
)
from gazette.spark.worker_errors import plain_errors

_log = logging.getLogger(__name__)

# Without a trigger interval, Spark would ask the brokers a hundred times a second.
IDLE_SECONDS = 0.25


class StreamReader(TaskReader, DataSourceStreamReader, SupportsTriggerAvailableNow):
    """Spark hides an error from the constructor, so the options are checked on first use."""

    def __init__(self, given: Mapping[str, str], schema: StructType, cores: int) -> None:
        super().__init__(given, STREAM_OPTIONS, schema, cores)
        self._targets: dict[str, int] | None = None  # Under AvailableNow.
        self._awaited: set[tuple[str, int]] = set()  # Journals and offsets that were warned of.
        self._stores: Bucket | None = None  # Kept open from one batch to the next.

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_stores": None}

    def initialOffset(self) -> dict[str, Any]:
        return to_json(None)

    def getDefaultReadLimit(self) -> ReadLimit:
        with plain_errors():
            limit = self._options.max_bytes_per_trigger
        return ReadMaxBytes(limit) if limit else ReadAllAvailable()

    def prepareForTriggerAvailableNow(self) -> None:
        with plain_errors(), self._connect() as connection:
            whole = not self._options.allow_gaps
            self._targets = ranges.heads(connection, self._journals(connection), whole=whole)

    def latestOffset(self, start: dict[str, Any], limit: ReadLimit) -> dict[str, Any]:
        with plain_errors(), self._connect() as connection:
            journals = from_json(start)
            for journal, progress in (journals or {}).items():
                if connection.bucket:
                    connection.bucket.expect(journal, progress.mark)
            types = self._journals(connection)
            self._check_schema(types.values())
            heads = self._targets or {}
            if self._targets is None:
                heads = ranges.heads(connection, types)
            heads = {journal: head for journal, head in heads.items() if journal in types}
            # A journal that has left the selector keeps its place, in case it comes back.
            journals = (journals or {}) | self._joiners(connection, journals, types, heads)
            if connection.bucket:
                heads = self._in_bucket(connection, journals, types, heads)
            self._advance(connection, journals, heads, limit)
        end = to_json(journals)
        if end == start and self._targets is None:
            time.sleep(connection.bucket.pause if connection.bucket else IDLE_SECONDS)
        return end

    def partitions(self, start: dict[str, Any], end: dict[str, Any]) -> list[Task]:
        with plain_errors():
            before, after = from_json(start) or {}, from_json(end) or {}
        return self._tasks(
            [
                (part, Timeline())
                for journal, progress in after.items()
                for part in batch_slices(journal, before.get(journal), progress)
            ]
        )

    def _connect(self) -> Connection:
        if paths := self._options.location.paths:
            self._stores = self._stores or Bucket(paths)
        return connect(self._options, self._stores)

    def _journals(self, connection: Connection) -> dict[str, str]:
        is_selector = self._options.location.topic is None
        return ranges.content_types(connection, self._options, may_be_empty=is_selector)

    def _joiners(
        self,
        connection: Connection,
        known: dict[str, Progress] | None,
        types: dict[str, str],
        heads: dict[str, int],
    ) -> dict[str, Progress]:
        options = self._options
        if known is None:
            ranges.check_named_journals(options, types)
        joiners = {}
        for journal, timeline in ranges.timelines(connection, heads.keys() - (known or {})).items():
            if known is not None and options.starting_offsets == "latest":
                # All that it holds is new to the stream.
                first = ranges.oldest_offset(connection, journal, heads[journal], timeline)
            else:
                first = ranges.first_offset(connection, options, journal, heads[journal], timeline)
            resets_to = ranges.earlier_resets(options, journal, heads[journal])
            mark = ranges.mark_of(connection, journal) if first else ""
            joiners[journal] = Progress(types[journal], first, first, {}, resets_to, mark)
        return joiners

    def _in_bucket(
        self,
        connection: Connection,
        journals: dict[str, Progress],
        types: dict[str, str],
        heads: dict[str, int],
    ) -> dict[str, int]:
        """How far to go now. A stream that has no end waits for an upload that is late."""
        bucket = connection.bucket
        assert bucket

        async def landed(journal: str) -> int:
            return await bucket.landed(journal, journals[journal].offset)

        ends = connection.call(for_each(heads, landed))
        for journal, head in heads.items():
            progress = journals[journal]
            if not progress.offset:  # It may have been made anew, or have had no manifest yet.
                journals[journal] = replace(progress, content_type=types[journal])
            if self._targets is not None:
                ends[journal] = head
            elif ends[journal] < head:
                cause = f"for an upload of journal {journal}, at offset {ends[journal]}"
                self._warn_of_wait(journal, ends[journal], cause)
            if progress.mark:  # Which has shown that it is the same, if all pruned.
                ends[journal] = max(ends[journal], progress.offset)
        return ends

    def _advance(
        self,
        connection: Connection,
        journals: dict[str, Progress],
        heads: dict[str, int],
        limit: ReadLimit,
    ) -> None:
        """Each journal gets a share of the limit in proportion to its backlog."""
        backlogs = {}
        for journal, head in heads.items():
            if head < (offset := journals[journal].offset):
                self._check_reaches(connection, journal, offset)
            backlogs[journal] = max(0, head - offset)
        total = sum(backlogs.values())
        allowed = limit.max_bytes if isinstance(limit, ReadMaxBytes) else total
        for journal in filter(backlogs.get, backlogs):
            progress, head = journals[journal], heads[journal]
            part = Slice.whole(
                journal,
                progress.content_type,
                progress.offset,
                head,
                head,
                resets_to=progress.resets_to,
            )
            reader = SliceReader(connection, self._options, part)
            room = max(1, min(backlogs[journal], allowed * backlogs[journal] // total))
            with contextlib.closing(reader.frames(part.begin, head, finish=False)) as pieces:
                journals[journal] = progress.after(pieces, room, self._options.committed)
            if journals[journal] is not progress:
                mark = ranges.mark_of(connection, journal)
                journals[journal] = replace(journals[journal], mark=mark)

    def _check_reaches(self, connection: Connection, journal: str, offset: int) -> None:
        """A journal that waits for its brokers seems shorter, and may yet have lost nothing."""
        try:
            head = ranges.heads(connection, [journal], whole=True)[journal]
        except UncertainHead as error:
            return self._warn_of_wait(journal, offset, f"for its brokers: {error}")
        if head < offset:
            unstored = "if it read that from a broker, try again once it is stored, and "
            raise DataError(
                f"journal {journal} ends at offset {head}, but the stream has read to {offset}; "
                f"{unstored if connection.bucket else ''}if it was made anew, use a new checkpoint"
            )

    def _warn_of_wait(self, journal: str, offset: int, cause: str) -> None:
        if (journal, offset) not in self._awaited:
            self._awaited.add((journal, offset))
            _log.warning("the stream waits %s", cause)
