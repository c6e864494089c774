"""Brokers with disks, beside the same brokers without, the bare disk and Kafka."""

import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from bench import harness, report
from bench.disks import recovery
from bench.disks.kafka import Kafka
from bench.keyed_count import job as jobs
from bench.keyed_count import on_brokers
from bench.large_appends import run as large
from bench.losses import Loss
from bench.small_appends import run as small
from bench.take_over import run as take_over
from gazette.broker.spool import disk

DISKS, NO_DISKS = "With disks", "Without"
BARE_DISK, BOUND = "The disk alone", "The lower of 0.5 of without and 0.8 of the disk"
KAFKA_FLUSHING, KAFKA = "Kafka, a flush for each write", "Kafka, no flush"

LARGE_COUNT = 192
SMALL_COUNT = 25_000
JOURNALS = 1000


def main(repeats: int) -> None:
    with Kafka() as kafka:
        _large_appends(repeats, 1, kafka)
        _small_appends(repeats, 1, kafka)
    _large_appends(repeats, 3, None)
    _small_appends(repeats, 3, None)
    _keyed_count(repeats)
    _recovery(repeats)


def _large_appends(repeats: int, replication: int, kafka: Kafka | None) -> None:
    count = harness.scaled(LARGE_COUNT)
    systems: dict[str, Callable[[], float]] = {
        DISKS: lambda: large.ours(replication, count, disks=True).appended,
        NO_DISKS: lambda: large.ours(replication, count).appended,
        BARE_DISK: partial(_bare_disk, replication, count),
    }
    if kafka:
        rate = partial(kafka.rate, large.SIZE, count, 1)
        systems[KAFKA_FLUSHING] = lambda: rate(flush=True) * large.SIZE / 1e6
        systems[KAFKA] = lambda: rate(flush=False) * large.SIZE / 1e6
    runs = report.in_turn(repeats, systems)
    without, bare = runs[NO_DISKS], runs[BARE_DISK]
    assert isinstance(without, list) and isinstance(bare, list)
    runs[BOUND] = [min(0.5 * a, 0.8 * b) for a, b in zip(without, bare, strict=True)]
    report.record(
        f"1 MiB appends with disks, replication {replication}",
        "MB/s",
        runs,
        report.at_least(1, system=DISKS, of=BOUND),
        report.ratio(system=DISKS, of=NO_DISKS),
        report.ratio(system=DISKS, of=BARE_DISK),
        *([report.ratio(system=DISKS, of=KAFKA_FLUSHING)] if kafka else []),
    )


def _bare_disk(replication: int, count: int) -> float:
    """The MB/s of each of as many files as replicas, written at once and synced after each MiB."""
    content = os.urandom(large.SIZE)

    def write(_: int) -> None:
        with tempfile.NamedTemporaryFile(prefix="gazette-bench-", buffering=0) as file:
            for index in range(count):
                disk.write(file.fileno(), index * len(content), content)
                disk.sync(file.fileno())
            ends.append(time.perf_counter())  # Before the file is deleted.

    began, ends = time.perf_counter(), list[float]()
    with ThreadPoolExecutor(replication) as threads:
        list(threads.map(write, range(replication)))
    return count * len(content) / 1e6 / (max(ends) - began)


def _small_appends(repeats: int, replication: int, kafka: Kafka | None) -> None:
    count = harness.scaled(SMALL_COUNT)
    systems = {
        DISKS: partial(small.by_our_client, replication, count, disks=True),
        NO_DISKS: partial(small.by_our_client, replication, count),
    }
    if kafka:
        rate = partial(kafka.rate, small.SIZE, count, small.AT_ONCE)
        systems |= {KAFKA_FLUSHING: partial(rate, flush=True), KAFKA: partial(rate, flush=False)}
    report.record(
        f"Small appends with disks, {small.AT_ONCE} at once, replication {replication}",
        "appends/s",
        report.in_turn(repeats, systems),
        report.at_least(0.7, system=DISKS, of=NO_DISKS),
        *([report.ratio(system=DISKS, of=KAFKA_FLUSHING)] if kafka else []),
    )


def _keyed_count(repeats: int) -> None:
    with tempfile.TemporaryDirectory(prefix="gazette-bench-") as folder:
        count = partial(on_brokers.ours, jobs.prepare(Path(folder)), "KeyedCount")
        runs = report.in_turn(repeats, {DISKS: partial(count, disks=True), NO_DISKS: count})
    target = report.at_least(0.7, system=DISKS, of=NO_DISKS)
    report.record("Keyed count with disks, per message", "messages/s", runs, target)


def _recovery(repeats: int) -> None:
    journals = harness.scaled(JOURNALS)
    outages = recovery.after_outages(journals, repeats)
    report.record(
        f"{journals:,} journals on three disks: all brokers killed at once",
        "s",
        {
            DISKS: [each.from_ready for each in outages],
            "From the brokers' launch": [each.from_launch for each in outages],
        },
        report.at_most(10, system=DISKS),
        note="From when the brokers are ready, until every journal has acknowledged an append.",
    )
    blocks = harness.scaled(take_over.BLOCKS_IN_1_GB // 100)
    broker, shard = "One of four brokers", "A shard's primary"
    report.record(
        "Take-over with disks: SIGKILL of every process",
        "s",
        {
            broker: [recovery.after_one_kill() for _ in range(repeats)],
            shard: take_over.outages("RocksDB", blocks, [Loss.KILLED] * repeats, disks=True),
        },
        report.at_most(1, system=broker),
        report.at_most(1, system=shard),
    )
