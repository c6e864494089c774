"""Publishes the records of the files that arrive in a folder, or under a prefix in S3."""

import fnmatch
import functools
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
from gazette.connectors.files import contents, progress
from gazette.connectors.files.contents import Survey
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
# A CSV row that stops inside its last cell looks whole, so a file without a last line end gets this
# many times `settle`. One that stops just where a buffer or a full disk would is not trusted.
_SETTLES_WITHOUT_LINE_END = 12
_BUFFER_BYTES = 4096

_REWRITTEN = (
    "it no longer begins with the records that were published from it; put it back, or move it "
    'away and give any new records a new file. With rewritten="read" it would count as a new file'
)
_COPY = (
    "it has the records of {}, which were published, so it may be that file again. Move it away, "
    'or set copies="skip" to publish only what follows them, or copies="read" to publish them again'
)
_CUT_SHORT = (
    "its last line has no end, and stops just where a writer's buffer or a full disk would cut it "
    "short; if the row is whole, add a line end"
)


class _Unsettled(Exception):
    """The file must be left alone for longer."""


class FileSource(Source):
    """Reads what `gazctl topics load` does, and takes that command's options for a file.

    A file is read once it has been left alone for `settle`. Records that are later added at its
    end follow. One that is bad, is changed in any other way, or has the records of another file, is
    held and named in the status.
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
        copies: Literal["hold", "skip", "read"] = "hold",
        format: str | None = None,
        encoding: str = "utf-8",
        delimiter: str | None = None,
        skip_rows: int = 0,
        decimal: str = ".",
        thousands: str | None = None,
        date_format: str | Sequence[str] = (),
        time_zone: str | None = None,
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
        if copies not in ("hold", "skip", "read"):
            raise InvalidInput(f'{self!r}: copies must be "hold", "skip" or "read", not {copies!r}')
        options = Options(
            format=format,
            encoding=encoding,
            delimiter=delimiter,
            skip_rows=skip_rows,
            decimal=decimal,
            thousands=thousands,
            date_format=_several(date_format),
            time_zone=time_zone,
            null=_several(null),
            text=_several(text),
        )
        self._records = Records(into, options)
        self._place = place_at(path)
        self._matches = re.compile(rf"(?s:.*/)?{fnmatch.translate(pattern)}", re.IGNORECASE).match
        self._settle = micros_in(settle, f"{self!r}: settle", zero=True) / 1e6
        self._rereads = rewritten == "read"
        self._copies = copies
        self._interval = self._idle_seconds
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
            self._idle_seconds, interrupted = max(self._interval, rest), b""
            for done, entry in enumerate(waiting):
                self.remark = f"reading {entry.name}, with {len(waiting) - done - 1:,} more to come"
                try:
                    yield from self._take(entry)
                except _Unsettled:  # Newer files wait too, and so keep their order.
                    unsettled, waiting = f"{entry.name}, whose last line has no end,", []
                    break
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
            for entry in (yield from self._ask(functools.partial(_unfinished_among, some))):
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
        try:
            with self._place.open(entry) as (file, check):
                try:
                    yield from self._take_rest(entry, file, check)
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

    def _take_rest(self, entry: Entry, file: IO[bytes], check: Callable[[], None]) -> _Work[None]:
        seen = contents.survey(file)
        earlier = yield from self._ask(lambda table: progress.earlier(table, entry, seen))
        named, is_linked = earlier.named, functools.partial(self._place.is_linked, entry)
        moved = earlier.by_inode if earlier.is_moved(entry, is_linked) else None
        own = [each for each in (moved, named) if each]
        alike = [] if self._copies == "read" else earlier.alike
        begun = contents.beginnings(file, seen.content, [each.content for each in own + alike])
        originals = [each for each in alike if each.content in begun and each not in own]
        originals.sort(key=lambda each: each.taken.place, reverse=True)
        # A copy may have been read further than the file itself.
        if self._copies == "skip" and originals:
            own.insert(
                sum(each.taken.place >= originals[0].taken.place for each in own), originals[0]
            )
        for before in [*own, None]:
            if originals and self._copies == "hold" and not (before and before.taken.place):
                raise InvalidInput(_COPY.format(originals[0].shown))
            if before is None and named and not self._rereads:
                raise InvalidInput(_REWRITTEN)
            reading = self._records.open(file, entry.name, self._cursor.inferred)
            # The same bytes may give other records once the topic's type or an option has changed.
            is_same = before is not None and begun.get(before.content, False)
            is_known = before is not None and before.content == seen.content
            if reading.heading and seen.ends_within_a_line and not is_known:
                self._check_last_row(entry)
            pieces = self._records.pieces(
                reading,
                before.taken if before else Taken(),
                verify=not is_same,
                lenient=self.dead_letters,
                is_open=seen.ends_within_a_line,
            )
            renamed = moved if moved and before is moved and not is_linked(moved.shown) else None
            outgrown = before if before in (moved, named) else None
            try:
                for piece in pieces:
                    check()
                    yield self._step(entry, seen, reading, piece, renamed, outgrown)
                    outgrown = None
            except Differs:
                continue
            if moved and before is moved:  # Another file may have been held for taking its name.
                self._held.pop(moved.shown, None)
            return

    def _check_last_row(self, entry: Entry) -> None:
        if entry.is_in_place and self._settle:
            if entry.size % _BUFFER_BYTES == 0:
                raise InvalidInput(_CUT_SHORT)
            patience = _SETTLES_WITHOUT_LINE_END * self._settle
            if self._is_live and time.time() < entry.touched + patience:
                raise _Unsettled

    def _step(
        self,
        entry: Entry,
        seen: Survey,
        reading: Reading,
        piece: Piece,
        renamed: Progress | None,
        outgrown: Progress | None,
    ) -> Step:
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
            if outgrown is not None:
                progress.forget_content(table, outgrown)
            row = Progress.of(entry, seen, piece.taken, piece.is_last)
            progress.save(table, row, renamed=renamed)
            # In a topic without a key, a file's records stay together and in order.
            numbers = [zlib.crc32(progress.name_of(entry))] * len(piece.messages)
            return Batch(piece.messages, cursor, where=where, partitions=numbers)

        return step

    def _ask(self, question: Callable[[Table], T]) -> _Work[T]:
        answers = []

        def step(table: Table) -> Batch:
            answers.append(question(table))
            return Batch([], self._cursor if self._cursor.pieces else None)

        yield step
        return answers[0]

    def _report_held(self) -> None:
        self._trouble = ""
        for name, (_, _, why) in itertools.islice(self._held.items(), 1):
            others = f" (and {len(self._held) - 1:,} more files)" if len(self._held) > 1 else ""
            self._trouble = f"holding {self._place.shown}/{name}{others}: {why}"


def _unfinished_among(entries: list[Entry], table: Table) -> list[Entry]:
    return [entry for entry in entries if not progress.is_finished(table, entry)]


def _several(value: str | Sequence[str]) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else tuple(value)
