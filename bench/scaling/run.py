"""Runs each kind of work at one size and at ten times that, and reads the larger run's memory."""

import contextlib
import functools
import time
from collections.abc import Iterator

import numpy as np

import gazette
from bench import ballast, brokers, harness, report
from bench.keyed_count.gazette_app import topic
from bench.keyed_count.workload import Event
from bench.scaling import apps, windows
from bench.scaling.growth import Outcome, peak_megabytes, record_growth
from gazette.store import Tuning
from gazette.store.rocksdb.cache import PROCESS_BYTES
from gazette.store.rocksdb.tuning import SHARED_BLOCK_CACHE_BYTES

_CACHES_OF_100_SHARDS = {
    "RocksDB": PROCESS_BYTES + SHARED_BLOCK_CACHE_BYTES,
    "SQLite": 100 * (2000 << 10),  # Its default `cache_size`.
}

_BLOCKS_PER_SHARD = 20
_ROWS_PER_BLOCK = 100


def main(repeats: int) -> None:
    # The value cache holds about 230,000 of these keys.
    keys = harness.scaled(50_000)
    messages = 3 * keys
    sizes = {
        "small": functools.partial(_count, messages, keys),
        "long": functools.partial(_count, 10 * messages, keys),
        "wide": functools.partial(_count, 10 * messages, 10 * keys),
    }
    runs = report.in_turn(repeats, sizes)
    caches = Tuning().cache_bytes + SHARED_BLOCK_CACHE_BYTES
    record_growth(
        f"{10 * messages:,} messages on {keys:,} keys", runs["small"], runs["long"], caches
    )
    record_growth(
        f"{10 * keys:,} keys in {10 * messages:,} messages", runs["long"], runs["wide"], caches
    )

    for store, caches in _CACHES_OF_100_SHARDS.items():
        sizes = {str(shards): functools.partial(_fill, store, shards) for shards in (10, 100)}
        runs = report.in_turn(repeats, sizes)
        record_growth(f"100 {store} shards", runs["10"], runs["100"], caches)

    windows.measure(repeats)


def _count(messages: int, keys: int) -> Outcome:
    """Every key comes up once in each round, in a scrambled order, which defeats any cache."""
    rounds = messages // keys
    ranks = np.random.default_rng(1).permutation(keys).tolist()
    events = [Event(f"user-{rank:07}", 1, f"/catalog/item/{rank % 9973:06}") for rank in ranks]
    with _cluster() as cluster:
        with gazette.Client(cluster.broker) as client:
            position = client.publish(topic, events * rounds)
        with _consuming(cluster, "bench.scaling.apps:LargeCount") as (client, consumer):
            [began] = client.query(apps.LargeCount.started, after=position, _timeout=900)
            outcome = Outcome(time.time() - began, peak_megabytes(consumer))
            [tally] = client.query(apps.LargeCount.tally, _timeout=900)
    if dict(tally) != {rounds: keys}:
        raise harness.WrongResult(f"{keys} keys should each count {rounds}, but there are {tally}")
    return outcome


def _fill(store: str, shards: int) -> Outcome:
    """Each shard reads about 4 MB and writes 2 MB. The time includes starting the shards."""
    source, application = {
        10: (apps.tenth_blocks, f"bench.scaling.apps:TenthIn{store}"),
        100: (ballast.spread_blocks, f"bench.ballast:SpreadIn{store}"),
    }[shards]
    count, rows = shards * _BLOCKS_PER_SHARD, harness.scaled(_ROWS_PER_BLOCK)
    padding = "x" * (2000 * rows)
    blocks = [apps.PaddedBlock(n * rows, rows, padding) for n in range(count)]
    with _cluster() as cluster:
        with gazette.Client(cluster.broker) as client:
            position = client.publish(source, blocks)
        with _consuming(cluster, application) as (client, consumer):
            began = time.perf_counter()
            ballast.check_written(client, position, count * rows)
            return Outcome(time.perf_counter() - began, peak_megabytes(consumer))


@contextlib.contextmanager
def _cluster() -> Iterator[harness.Cluster]:
    with (
        brokers.site() as site,
        site.broker("--broker.default-store=file:///", "--broker.default-replication=1") as broker,
    ):
        try:
            yield site.cluster(broker)
        finally:
            broker.process.kill()  # It would spend seconds persisting what nobody will read.


@contextlib.contextmanager
def _consuming(
    cluster: harness.Cluster, application: str
) -> Iterator[tuple[gazette.Client, harness.Served]]:
    with (
        harness.consumer(cluster, application) as consumer,
        gazette.Client(cluster.broker, consumer=consumer.address) as client,
    ):
        yield client, consumer
        consumer.process.kill()
