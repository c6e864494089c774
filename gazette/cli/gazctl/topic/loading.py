"""Loads one file into a topic. Reading, checking and appending each have a thread."""

import contextlib
import dataclasses
import os
import shutil
import signal
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path
from typing import IO

import click

from gazette.cli.gazctl.connection import FAIL_OVER_SECONDS, BrokerConnection
from gazette.cli.gazctl.terminal import counted, printable, progress
from gazette.errors import Conflict, GazetteError, InvalidInput
from gazette.ingest.destination import Destination, Wish
from gazette.ingest.files import digest_of, format_of, read_file
from gazette.ingest.ledger import Entry, unfinished
from gazette.ingest.options import FileOptions
from gazette.ingest.placing import describe_unknown
from gazette.ingest.rows import BadRow, Reading
from gazette.ingest.writes import Write
from gazette.rpc.loops import LoopThread

# So much is checked before anything is written, so that most bad files leave no trace.
_FIRST_BYTES = 16 << 20
_LATER_BYTES = 8 << 20
_SHOWN_REJECTS = 20


def load(
    broker: BrokerConnection,
    wish: Wish,
    path: str,
    options: FileOptions,
    name: str | None,
    rejects: Path | None,
) -> str:
    """Returns what to tell the user."""
    title = "<stdin>" if path == "-" else path
    if rejects and path != "-" and rejects.exists() and rejects.samefile(path):
        raise InvalidInput(f"--rejects would overwrite {path}; name another file")
    destination = broker.run(lambda client: Destination.find(client, wish))
    entries = broker.run(destination.earlier_loads)
    earlier = {each.content: each.records for each in entries if each.records and not name}
    cut_short = unfinished(entries)
    options = dataclasses.replace(options, format=options.format or format_of(path))
    with (
        _seekable(path) as file,
        contextlib.closing(_Rejects(rejects, title)) as aside,
        contextlib.closing(_Sender(broker, destination)) as sender,
    ):
        try:
            before = _size_and_time(file)
            digest, extended = digest_of(file, earlier)
            sender.name(name, digest)
            records, reading = 0, None
            if cut_short and not sender.has_counted:
                _refuse_after(sender.finish(cut_short), wish.topic)
            if extended and not sender.has_counted:
                raise InvalidInput(
                    f"it begins with a file of {counted(earlier[extended], 'record')} that is in "
                    f"{wish.topic} already; load only the rows that were added, or give an --id "
                    "to load them all"
                )
            if not sender.has_counted:
                reading = read_file(
                    file, options, destination.placer.schema, destination.placer.key
                )
                records = _send_all(file, reading, destination, sender, aside)
                if _size_and_time(file) != before:
                    raise InvalidInput("it changed while it was read")
            aside.save()
        except InvalidInput as error:
            raise InvalidInput(f"{title}: {error}. Nothing is loaded") from None
        write = sender.commit(records, reading, cut_short)
    if write.entry and write.entry in cut_short:
        loaded = counted(write.entry.records, "record")
        return f"Finished loading {loaded} from {title} into {wish.topic}"
    if write.is_repeat and write.entry:
        return (
            f"{title} is in {wish.topic} already, with {counted(write.entry.records, 'record')}; "
            "to load it again, give a new --id"
        )
    return f"Loaded {counted(records, 'record')} from {title} into {wish.topic}{aside.summary()}"


def _refuse_after(finished: list[Entry], topic: str) -> None:
    """Their user saw no success, and may have edited the file to try again."""
    if finished:
        loads = " and ".join(
            f"{counted(each.records, 'record')} at {datetime.fromtimestamp(each.at, UTC)}"
            for each in finished
        )
        raise InvalidInput(
            f"an earlier load of {loads} was cut short as it committed. It is now finished, so "
            f"those records are in {topic}. If this file has any of them, take them out; then run "
            "this command again"
        )


def _send_all(
    file: IO[bytes],
    reading: Reading,
    destination: Destination,
    sender: "_Sender",
    aside: "_Rejects",
) -> int:
    records, shown, unknown = 0, 0, set[str]()
    with (
        progress("Loading", os.fstat(file.fileno()).st_size, in_bytes=True) as advance,
        ThreadPoolExecutor(1) as reader,  # Parsing and decompression let go of the GIL.
    ):
        ahead = reader.submit(next, reading.batches, None)
        while rows := ahead.result():
            ahead = reader.submit(next, reading.batches, None)
            placed = destination.placer.place(rows)
            aside.add(placed.bad, reading)
            sender.add(placed.frames)
            records, unknown = records + placed.records, unknown | placed.unknown
            advance(step := max(file.tell() - shown, 0))
            shown += step
    if aside.count and not records:
        raise InvalidInput("every row is bad")
    for note in [*reading.notes, *([describe_unknown(unknown)] if unknown else [])]:
        click.echo(f"Note: {printable(note)}", err=True)
    return records


class _Sender:
    """Keeps one round of appends under way. Closing it rolls back what has not committed."""

    def __init__(self, broker: BrokerConnection, destination: Destination) -> None:
        self.has_counted = False
        self._destination = destination
        self._client = broker.client(patience=FAIL_OVER_SECONDS)
        self._loop, self._waiter = LoopThread(), ThreadPoolExecutor(1)
        self._write: Write | None = None
        self._sending: Future[None] | None = None
        self._held: dict[str, list[bytes]] = defaultdict(list)
        self._room = _FIRST_BYTES

    def name(self, name: str | None, content: str) -> None:
        self._names = (f"id {name}" if name else f"content {content}", content)
        if self._destination.exists:
            self._open()

    def add(self, frames: dict[str, bytes]) -> None:
        for journal, data in frames.items():
            self._held[journal].append(data)
            self._room -= len(data)
        if self._room < 0:
            self._flush()

    def finish(self, cut_short: list[Entry]) -> list[Entry]:
        return self._loop.call(self._destination.finish(self._client, cut_short))

    def commit(self, records: int, reading: Reading | None, cut_short: list[Entry]) -> Write:
        write = self._flush()
        self._wait()
        try:
            with _uninterrupted():
                self._loop.call(write.commit(records))
                entry = write.entry
                if entry and entry.awaits_receipt and (entry in cut_short or not write.is_repeat):
                    self._loop.call(self._destination.add_receipt(self._client, entry))
        except GazetteError as error:
            if isinstance(error, Conflict) and write.is_repeat:
                raise Conflict(f"the --id is in use: {error}. Nothing is loaded") from None
            raise GazetteError(f"{error}. Run the same command again, to finish") from None
        if reading and reading.inferred and records:
            self._loop.call(self._destination.suggest(self._client, reading.inferred))
        return write

    def close(self) -> None:
        try:
            # Pending messages are never delivered, so this only spares readers their memory.
            with contextlib.suppress(GazetteError):
                self._wait()
                if self._write:
                    self._loop.call(self._write.roll_back())
        finally:
            self._loop.call(self._client.close())
            self._loop.close()
            self._waiter.shutdown()

    def _open(self) -> Write:
        if self._write is None:
            self._write = self._loop.call(self._destination.open(self._client, *self._names))
            self.has_counted = self._loop.call(self._write.has_counted())
        return self._write

    def _flush(self) -> Write:
        write = self._open()
        frames = {journal: b"".join(parts) for journal, parts in self._held.items()}
        self._held.clear()
        self._room = _LATER_BYTES
        if frames and not self.has_counted:
            if not self._sending:
                self._loop.call(self._destination.save_key(self._client))
            stamped = write.stamp(frames)
            self._wait()
            self._sending = self._waiter.submit(self._loop.call, write.append(stamped))
        return write

    def _wait(self) -> None:
        if self._sending:
            self._sending.result()


class _Rejects:
    """A file in the input's format, so that it can be mended and loaded in its turn."""

    def __init__(self, path: Path | None, title: str) -> None:
        self.count = 0
        self._path, self._title = path, title
        self._file: IO[bytes] | None = None

    def add(self, bad: list[BadRow], reading: Reading) -> None:
        for row in bad:
            problem = f"{reading.unit} {row.place}: {printable(row.reason)}"
            if self._path is None:
                raise InvalidInput(f"{problem} (--rejects FILE sets bad rows aside)")
            if self._file is None:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115
                self._file.write(reading.heading)
            self._file.write(row.original)
            self.count += 1
            if self.count <= _SHOWN_REJECTS:
                click.echo(f"{self._title}: {problem}", err=True)

    def summary(self) -> str:
        if not self.count:
            return ""
        return (
            f", and set {counted(self.count, 'bad row')} aside in {self._path}. Mend and load that "
            "file, as the whole would give its good rows a second time"
        )

    def save(self) -> None:
        """A rerun finds its own rows there. Any others could not be set aside again."""
        if not (self._file and self._path):
            return
        if self._path.is_file() and self._path.stat().st_size:
            with self._path.open("rb") as present:
                if digest_of(present) != digest_of(self._file):
                    raise InvalidInput(f"{self._path} has other rows; give --rejects another name")
        self._file.seek(0)
        with self._path.open("wb") as kept:
            shutil.copyfileobj(self._file, kept)

    def close(self) -> None:
        if self._file:
            self._file.close()


@contextlib.contextmanager
def _seekable(path: str) -> Iterator[IO[bytes]]:
    """A pipe is copied first, as a load is known by its content before it begins."""
    with click.open_file(path, "rb") as file:
        if path != "-" and file.seekable():
            yield file
            return
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(file, copy)
            copy.flush()
            yield copy


def _size_and_time(file: IO[bytes]) -> tuple[int, int]:
    status = os.fstat(file.fileno())
    return status.st_size, status.st_mtime_ns


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """Partitions commit one by one, so a signal must not come between them."""
    before = {each: signal.signal(each, signal.SIG_IGN) for each in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for each, handler in before.items():
            signal.signal(each, handler)
