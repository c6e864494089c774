"""Runs a FileSource in the harness, on its real store and committer, with the log in memory."""

import functools
import tempfile
import time
import uuid
from pathlib import Path
from typing import Any

import gazette
from bench import harness, report
from gazette.connectors import Batch
from gazette.connectors.files import progress
from gazette.connectors.files.contents import Content, Survey
from gazette.connectors.files.places import Entry, Folder
from gazette.connectors.files.records import Taken
from gazette.connectors.files.source import FileSource
from gazette.store import Table
from gazette.testing import Harness

FINISHED = 1_000_000
COMMITS = 500
LISTED = 20_000
_SEEDED_TOGETHER = 50_000

events = gazette.Topic("events", dict)


class _Experienced(FileSource):
    """It first stores the rows of so many files, as if it had read them."""

    seeds: list[Entry]

    def poll(self, cursor: Any, /) -> Any:
        def seed(table: Table) -> Batch:
            for entry in self.seeds[-_SEEDED_TOGETHER:]:
                digest = int(entry.name.partition(".")[0], 16).to_bytes(4) * 4
                seen = Survey(Content(entry.size, digest), [digest[:8]], False)
                progress.save(table, progress.Progress.of(entry, seen, Taken(1, bytes(16)), True))
            del self.seeds[-_SEEDED_TOGETHER:]
            self._cursor.pieces += 1
            return Batch([], self._cursor)

        return seed if self.seeds else super().poll(cursor)


def main(repeats: int) -> None:
    many = f"{harness.scaled(FINISHED):,} files"
    counts = {many: harness.scaled(FINISHED), "10 files": 10}
    runs = report.in_turn(
        repeats, {k: functools.partial(_commit_costs, n) for k, n in counts.items()}
    )
    ratio = report.ratio(of="10 files", system=many)
    note = f"the mean of {COMMITS} commits of one small file each"
    report.record("CPU for a commit", "ms", runs, ratio, pick=lambda run: run[0], note=note)
    report.record("Recovery log for a commit", "bytes", runs, ratio, pick=lambda run: run[1])
    listing = report.in_turn(repeats, {report.OURS: _listing})
    report.record("Passing over finished files that stay in the folder", "files/s", listing)


def _started(folder: str, seeds: list[Entry]) -> Harness:
    source = _Experienced("files", into=events, path=folder)
    source.seeds = seeds
    (run := Harness(source)).poll()
    return run


def _commit_costs(finished: int) -> tuple[float, float]:
    """The finished files' names and digests span those of the new ones, which so land all over."""
    names = (f"{(n << 32) // finished:08x}.jsonl" for n in reversed(range(finished)))
    seeds = [Entry(0, name, 8, str(time.time_ns()), (1 << 40) - n) for n, name in enumerate(names)]
    with tempfile.TemporaryDirectory() as folder, _started(folder, seeds) as run:
        log = run._run.primaries[0]._log
        size, began = len(log.content), time.process_time()
        for number in range(COMMITS):
            (file := Path(folder, f"{uuid.uuid4().hex}.jsonl")).write_text(f'{{"n":{number}}}\n')
            run.poll()
            file.unlink()
        spent, written = time.process_time() - began, len(log.content) - size
        if run.read(events) != [{"n": number} for number in range(COMMITS)]:
            raise harness.WrongResult("the records are not those of the files")
    return 1000 * spent / COMMITS, written / COMMITS


def _listing() -> float:
    with tempfile.TemporaryDirectory() as folder:
        for number in range(count := harness.scaled(LISTED)):
            Path(folder, f"{number}.jsonl").write_text("{}")
        with _started(folder, list(Folder(folder).list())) as run:
            began = time.process_time()
            run.poll()
            spent = time.process_time() - began
            if run.read(events):
                raise harness.WrongResult("a finished file was read again")
    return count / spent
