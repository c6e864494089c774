"""The streaming read. The driver skims the UUIDs of new bytes, and tasks decode the messages."""

import contextlib
import logging
import time
from collections.abc import Mapping
from typing import Any

from pyspark.sql.datasource import DataSourceStreamReader
from pyspark.sql.types import StructType

from gazette.errors import DataError
from gazette.journal.statuses import UncertainHead
from gazette.spark.connection import Connection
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

    def initialOffset(self) -> dict[str, Any]:
        return to_json(None)

    def getDefaultReadLimit(self) -> ReadLimit:
        with plain_errors():
            limit = self._options.max_bytes_per_trigger
        return ReadMaxBytes(limit) if limit else ReadAllAvailable()

    def prepareForTriggerAvailableNow(self) -> None:
        with plain_errors(), connect(self._options) as connection:
            whole = not self._options.allow_gaps
            self._targets = ranges.heads(connection, self._journals(connection), whole=whole)

    def latestOffset(self, start: dict[str, Any], limit: ReadLimit) -> dict[str, Any]:
        with plain_errors(), connect(self._options) as connection:
            journals = from_json(start)
            types = self._journals(connection)
            self._check_schema(types.values())
            heads = self._targets or {}
            if self._targets is None:
                heads = ranges.heads(connection, types)
            heads = {journal: head for journal, head in heads.items() if journal in types}
            # A journal that has left the selector keeps its place, in case it comes back.
            journals = (journals or {}) | self._joiners(connection, journals, types, heads)
            self._advance(connection, journals, heads, limit)
        end = to_json(journals)
        if end == start and self._targets is None:
            time.sleep(IDLE_SECONDS)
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
            joiners[journal] = Progress(types[journal], first, first, resets_to=resets_to)
        return joiners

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

    def _check_reaches(self, connection: Connection, journal: str, offset: int) -> None:
        """A journal that waits for its brokers seems shorter, and may yet have lost nothing."""
        try:
            head = ranges.heads(connection, [journal], whole=True)[journal]
        except UncertainHead as error:
            if (journal, offset) not in self._awaited:
                self._awaited.add((journal, offset))
                _log.warning("the stream waits: %s", error)
            return
        if head < offset:
            raise DataError(
                f"journal {journal} ends at offset {head}, but the stream has read to {offset}; "
                "if it was made anew, use a new checkpoint"
            )
