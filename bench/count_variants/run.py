"""Runs the plain count and each variant in turn, on as many messages of the same size."""

import random
import tempfile
from functools import partial
from pathlib import Path

from bench import report
from bench.keyed_count import job as jobs
from bench.keyed_count import workload
from bench.keyed_count.on_brokers import ours
from bench.report import OURS, at_least

_MESSAGES = 400_000
_KEYS = 25_000

LETTERS = f"{OURS}, dead letters on"
NEW_KEYS = f"{OURS}, every key new"
EXPIRY = f"{OURS}, Expiry.touch"

TARGETS = [
    at_least(0.7, system=LETTERS, of=OURS),
    at_least(0.4, system=NEW_KEYS, of=OURS),
    at_least(0.45, system=EXPIRY, of=OURS),
]


def main(repeats: int) -> None:
    events = workload.events(_MESSAGES, _KEYS)
    with (
        tempfile.TemporaryDirectory(prefix="gazette-bench-") as one,
        tempfile.TemporaryDirectory(prefix="gazette-bench-") as other,
    ):
        job = jobs.prepare(Path(one), events)
        distinct = jobs.prepare(Path(other), with_distinct_keys(events))
        systems = {
            LETTERS: partial(ours, job, "CountWithLetters"),
            OURS: partial(ours, job, "KeyedCount"),
            NEW_KEYS: partial(ours, distinct, "FirstSightings"),
            EXPIRY: partial(ours, job, "ExpiringCount"),
        }
        runs = report.in_turn(repeats, systems)
    note = f"{job.messages:,} messages on {len(job.expected):,} keys, or each on its own"
    report.record("Keyed count, with more to do", "messages/s", runs, *TARGETS, note=note)


def with_distinct_keys(events: list[workload.Event]) -> list[workload.Event]:
    """In random order, as RocksDB takes ascending keys faster."""
    numbers = random.Random(1).sample(range(len(events)), len(events))
    return [
        workload.Event(f"user-{number:06}", event.n, event.page)
        for number, event in zip(numbers, events, strict=True)
    ]
