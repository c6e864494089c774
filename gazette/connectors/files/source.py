"""Publishes the records of the files that arrive in a folder, or under a prefix in S3."""

import fnmatch
import heapq
import itertools
import logging
import os
import re
import time
import zlib
from collections.abc import Callable, Generator, Sequence
from datetime import timedelta
from typing import IO, Any, Literal, TypeVar

from gazette.connectors.batch import Batch
from gazette.connectors.files import progress
from gazette.connectors.files.places import Changed, Entry, place_at
from gazette.connectors.files.progress import Cursor, Progress
from gazette.connectors.files.records import Differs, Options, Piece, Records, Taken
from gazette.connectors.polling import Step
from gazette.connectors.source import Source
from gazette.consumer.shard import Shard
from gazette.consumer.timers.microseconds import micros_in
from gazette.errors import InvalidInput
from gazette.ingest.rows import Reading
from gazette.message.topic import Topic
from gazette.store.contract import Store, Table
from gazette.store.sqlite.store import SQLiteStore

_log = logging.getLogger(__name__)

T = TypeVar("T")
_Work = Generator[Step | None, None, T]
"""Yields what each poll returns."""

_LOOKED_UP_TOGETHER = 1000
_MOST_WAITING = 100_000
_REST_FOR_EACH_SECOND_OF_LISTING = 4
_RETRY_SECONDS = 300.0

_REWRITTEN = (
    "it no longer begins with the records that were published from it; put it back, or move it "
    'away and give any new records a new file. With rewritten="read" it would count as a new file'
)


class FileSource(Source):
    """Reads what `gazctl topics load` does, and takes that command's options for a file.

    A file is read once it has been left alone for `settle`. Records that are later added at its
    end follow. One that is bad, or is changed in any other way, is held and named in the status.
    """

    cursor_type = Cursor

    def __init__(
        self,
        name: str,
        *,
        into: Topic[Any],
        path: str | os.PathLike[str],
        pattern: str = "*",
        settle: timedelta = timedelta(seconds=5),
        rewritten: Literal["hold", "read"] = "hold",
        format: str | None = None,
        encoding: str = "utf-8",
        delimiter: str | None = None,
        skip_rows: int = 0,
        decimal: str = ".",
        thousands: str | None = None,
        date_format: str | Sequence[str] = (),
        null: str | Sequence[str] = (),
        text: str | Sequence[str] = (),
        interval: timedelta = timedelta(seconds=1),
        standbys: int = 1,
        dead_letters: bool = False,
    ) -> None:
        super().__init__(
            name, into=into, interval=interval, standbys=standbys, dead_letters=dead_letters
        )
        if rewritten not in ("hold", "read"):
            raise InvalidInput(f'{self!r}: rewritten must be "hold" or "read", not {rewritten!r}')
        options = Options(
            format=format,
            encoding=encoding,
            delimiter=delimiter,
            skip_rows=skip_rows,
            decimal=decimal,
            thousands=thousands,
            date_format=_several(date_format),
            null=_several(null),
            text=_several(text),
        )
        self._records = Records(into, options)
        self._place = place_at(path)
        self._matches = re.compile(rf"(?s:.*/)?{fnmatch.translate(pattern)}", re.IGNORECASE).match
        self._settle = micros_in(settle, f"{self!r}: settle", zero=True) / 1e6
        self._rereads = rewritten == "read"
        self._interval = self._pause
        self._cursor = Cursor()

    def open(self, cursor: Cursor | None, /) -> None:
        self._cursor = cursor or Cursor()
        self._held: dict[str, tuple[Entry, float, str]] = {}  # With when to try again, and why.
        self._loss = ""
        self._work = self._run()

    def poll(self, cursor: Cursor | None, /) -> Step | None:
        return next(self._work)

    def close(self) -> None:
        self._work.close()

    def _open_store(self, shard: Shard) -> Store:
        return SQLiteStore(shard)

    def _revive(self, raw: bytes) -> object:
        return self._records.revive(raw, self._cursor.inferred)

    def _run(self) -> _Work[None]:
        interrupted = self._cursor.unfinished
        while True:
            began = time.monotonic()
            waiting, unsettled = yield from self._list(interrupted)
            rest = _REST_FOR_EACH_SECOND_OF_LISTING * (time.monotonic() - began)
            self._pause, interrupted = max(self._interval, rest), b""
            for done, entry in enumerate(waiting):
                self.remark = f"reading {entry.name}, with {len(waiting) - done - 1:,} more to come"
                yield from self._take(entry)
            self.remark = f"waiting for {unsettled} to be left alone" if unsettled else self._loss
            if len(waiting) < _MOST_WAITING:
                yield None

    def _list(self, interrupted: bytes) -> _Work[tuple[list[Entry], str]]:
        """The oldest of the files that are to be read, and the name of one that is too young."""
        waiting: list[Entry] = []
        held, unsettled = {}, ""
        # In the harness, files are whole when they are looked at, and time is not real.
        settled = time.time() - self._settle if self._is_live and self._settle else float("inf")
        entries = (entry for entry in self._place.list() if self._matches(entry.name))
        while some := list(itertools.islice(entries, _LOOKED_UP_TOGETHER)):
            for entry in (yield from self._ask(_unfinished_among, some)):
                if progress.name_of(entry) == interrupted:
                    interrupted = b""
                if hold := self._held.get(entry.name):
                    held[entry.name] = hold
                if entry.touched > settled:
                    unsettled = entry.name
                elif not hold or hold[0] != entry or hold[1] < time.monotonic():
                    waiting.append(entry)
            if len(waiting) > 2 * _MOST_WAITING:
                waiting = heapq.nsmallest(_MOST_WAITING, waiting)
        if interrupted:
            name = interrupted.decode(errors="replace")
            self._loss = f"{name} left {self._place.shown} before it had been read to its end"
            _log.warning("%s: %s", self.name, self._loss)
        self._held = held
        self._report_held()
        return heapq.nsmallest(_MOST_WAITING, waiting), unsettled

    def _take(self, entry: Entry) -> _Work[None]:
        moved, named = yield from self._ask(progress.earlier, entry)
        try:
            with self._place.open(entry) as (file, check):
                try:
                    yield from self._take_rest(entry, file, check, moved, named)
                except InvalidInput:
                    check()
                    raise
        except Changed:
            return
        except InvalidInput as error:
            if self._held.get(entry.name, (None,))[0] != entry:
                _log.warning("%s holds %s/%s: %s", self.name, self._place.shown, entry.name, error)
            self._held[entry.name] = entry, time.monotonic() + _RETRY_SECONDS, str(error)
        else:
            self._held.pop(entry.name, None)
        self._report_held()

    def _take_rest(
        self,
        entry: Entry,
        file: IO[bytes],
        check: Callable[[], None],
        moved: Progress | None,
        named: Progress | None,
    ) -> _Work[None]:
        for before in [*filter(None, (moved, named)), None]:
            if before is None and named and not self._rereads:
                raise InvalidInput(_REWRITTEN)
            reading = self._records.open(file, entry.name, self._cursor.inferred)
            taken = before.taken if before else Taken()
            # The same bytes may give other records once the topic's type or an option has changed.
            is_same = before is not None and before is named and before.is_of(entry)
            try:
                for piece in self._records.pieces(
                    file, reading, taken, verify=not is_same, lenient=self.dead_letters
                ):
                    check()
                    yield self._step(entry, reading, piece, moved if before is moved else None)
            except Differs:
                continue
            if moved and before is moved:  # Another file may have been held for taking its name.
                self._held.pop(moved.name.decode(errors="surrogateescape"), None)
            return

    def _step(self, entry: Entry, reading: Reading, piece: Piece, moved: Progress | None) -> Step:
        cursor = self._cursor
        cursor.pieces += 1
        cursor.unfinished = b"" if piece.is_last else progress.name_of(entry)
        if reading.inferred and piece.messages:
            known = cursor.inferred["properties"] if cursor.inferred else {}
            cursor.inferred = reading.inferred | {
                "properties": known | reading.inferred["properties"]
            }

        def where(index: int) -> str:
            return f"{reading.unit} {piece.places[index]} of {self._place.shown}/{entry.name}"

        def step(table: Table) -> Batch:
            progress.save(table, Progress.of(entry, piece.taken, piece.is_last), moved)
            # In a topic without a key, a file's records stay together and in order.
            numbers = [zlib.crc32(progress.name_of(entry))] * len(piece.messages)
            return Batch(piece.messages, cursor, where=where, partitions=numbers)

        return step

    def _ask(self, question: Callable[[Table, Any], T], about: object) -> _Work[T]:
        answers = []

        def step(table: Table) -> Batch:
            answers.append(question(table, about))
            return Batch([], self._cursor if self._cursor.pieces else None)

        yield step
        return answers[0]

    def _report_held(self) -> None:
        self._trouble = ""
        for name, (_, _, why) in itertools.islice(self._held.items(), 1):
            others = f" (and {len(self._held) - 1:,} more files)" if len(self._held) > 1 else ""
            self._trouble = f"holding {self._place.shown}/{name}{others}: {why}"


def _unfinished_among(table: Table, entries: list[Entry]) -> list[Entry]:
    return [entry for entry in entries if not progress.is_finished(table, entry)]


def _several(value: str | Sequence[str]) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else tuple(value)
