"""Counts the same history with one live worker, then with a backfill on two cores.

The worker is timed from opening its first store. The backfill is timed over the whole call, on a
session that has started, so it includes starting Spark's Python workers.
"""

import asyncio
import time
from collections import Counter

import gazette
import gazette.spark
from bench import harness, report
from bench.backfill.apps import Backfilled, Live, topic
from bench.keyed_count import workload
from examples.local_spark import start_spark
from gazette.journal.client import JournalClient

# Enough that the seconds in which Spark starts its workers do not decide the result.
COPIES = 16

_PUBLISH_BATCH = 20_000


def main(repeats: int) -> None:
    events = workload.events()
    count = len(events) * COPIES
    expected = {key: n * COPIES for key, n in Counter(event.key for event in events).items()}
    live, backfilled, starts = [], [], []
    for _ in range(repeats):
        with harness.dev_cluster() as cluster:
            position = _publish(cluster, events)
            asyncio.run(_wait_until_persisted(cluster))
            live.append(count / _run_live(cluster, position, expected))
            start, seconds = _run_backfill(cluster, count, expected)
            starts.append(start)
            backfilled.append(count / seconds)
    rates = {"Backfill, two cores": backfilled, "One live worker": live}
    target = report.at_least(1.5, system="Backfill, two cores", of="One live worker")
    note = f"{count:,} messages in {topic.partitions} shards"
    report.record("Counting history", "messages/s", rates, target, note=note)
    # Later rounds find the JVM running.
    report.record("Starting Spark, which a backfill's rate leaves out", "s", {"Spark": starts[:1]})


def _publish(cluster: harness.Cluster, events: list[workload.Event]) -> gazette.Position:
    with gazette.Client(cluster.broker) as client:
        for _ in range(COPIES):
            for start in range(0, len(events), _PUBLISH_BATCH):
                position = client.publish(topic, events[start : start + _PUBLISH_BATCH])
    return position


async def _wait_until_persisted(cluster: harness.Cluster) -> None:
    """All but each journal's open fragment, or compression would compete with the worker."""
    async with JournalClient(cluster.broker) as client, asyncio.timeout(300):
        for journal in topic.journal_names():
            while not all(f.spec.backing_store for f in (await client.fragments(journal))[:-1]):
                await asyncio.sleep(0.1)


def _run_live(
    cluster: harness.Cluster, position: gazette.Position, expected: dict[str, int]
) -> float:
    with (
        harness.consumer(cluster, "bench.backfill.apps:Live") as consumer,
        gazette.Client(cluster.broker, consumer=consumer.address) as client,
    ):
        began = min(client.query(Live.started))
        while True:
            try:
                client.query(Live.started, after=position)
                break
            except gazette.Unavailable:  # A query waits only so long.
                if consumer.process.poll() is not None or time.time() > began + 600:
                    raise
        seconds = time.time() - began
        _check(client, expected, "live")
    return float(seconds)


def _run_backfill(
    cluster: harness.Cluster, count: int, expected: dict[str, int]
) -> tuple[float, float]:
    launched = time.monotonic()
    with start_spark(cluster.directory) as spark:
        began = time.monotonic()
        result = gazette.spark.backfill(
            spark,
            Backfilled,
            broker=cluster.broker,
            etcd=cluster.etcd,
            file_root=cluster.file_root,
            progress=lambda _: None,
        )
        seconds = time.monotonic() - began
    if result.messages != count:
        raise harness.WrongResult(f"the backfill consumed {result.messages:,} messages")
    with (
        harness.consumer(cluster, "bench.backfill.apps:Backfilled") as consumer,
        gazette.Client(cluster.broker, consumer=consumer.address) as client,
    ):
        _check(client, expected, "backfilled")
    return began - launched, seconds


def _check(client: gazette.Client, expected: dict[str, int], which: str) -> None:
    shards = client.query(Live.counts)
    if {key: n for counts in shards for key, n in counts.items()} != expected:
        raise harness.WrongResult(f"the {which} counts are wrong")
