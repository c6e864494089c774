"""Runs Gazette and every peer in turn on the same lines, and compares their rates."""

import tempfile
from functools import partial
from pathlib import Path

from bench import report
from bench.keyed_count import job as jobs
from bench.keyed_count.on_brokers import ours, theirs
from bench.keyed_count.programs import Programs
from bench.report import OURS, at_least

GO_ROCKSDB, GO_JSON = "Go Gazette, RocksDB", "Go Gazette, JSON file"
SQLITE = f"{OURS}, SQLite"

BY_MESSAGE = "Keyed count, per message"
BATCHED = "Keyed count, batched"
PUBLISHING = "Keyed count, publishing each total"

TARGETS = {
    BY_MESSAGE: [
        at_least(3.5, of="Bytewax"),
        at_least(15, of="Quix Streams"),
        at_least(1.5, of=GO_ROCKSDB),
        at_least(1.5, of=GO_JSON),
    ],
    BATCHED: [
        at_least(2.5, of="Bytewax"),
        at_least(2.5, of="Spark"),
        at_least(0.6, of="Python ceiling"),
        at_least(0.5, system=SQLITE, of=OURS),
    ],
    PUBLISHING: [at_least(1, of=GO_ROCKSDB), at_least(1, of=GO_JSON)],
}


def main(repeats: int) -> None:
    with tempfile.TemporaryDirectory(prefix="gazette-bench-") as folder:
        job = jobs.prepare(Path(folder))
        note = f"{job.messages:,} messages on {len(job.expected):,} keys"
        for work, targets in TARGETS.items():
            with Programs(job) as programs:
                runs = report.in_turn(repeats, _systems(job, programs)[work])
            report.record(work, "messages/s", runs, *targets, note=note)


def _systems(job: jobs.Job, programs: Programs) -> dict[str, dict[str, partial[float]]]:
    return {
        BY_MESSAGE: {
            OURS: partial(ours, job, "KeyedCount"),
            GO_ROCKSDB: partial(theirs, job, "rocksdb"),
            GO_JSON: partial(theirs, job, "json"),
            "Bytewax": partial(programs.bytewax),
            "Quix Streams": partial(programs.quix),
        },
        BATCHED: {
            OURS: partial(ours, job, "BatchedCount"),
            SQLITE: partial(ours, job, "SQLiteCount"),
            "Python ceiling": partial(programs.ceiling),
            "Bytewax": partial(programs.bytewax, "batched"),
            "Spark": partial(programs.spark),
        },
        PUBLISHING: {
            OURS: partial(ours, job, "PublishingCount"),
            GO_ROCKSDB: partial(theirs, job, "rocksdb", publishing=True),
            GO_JSON: partial(theirs, job, "json", publishing=True),
        },
    }
