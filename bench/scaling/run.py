"""Runs each kind of work at one size and at ten times that, and reads the larger run's memory."""

import contextlib
import functools
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

import gazette
from bench import ballast, brokers, harness, report
from bench.keyed_count.gazette_app import topic
from bench.keyed_count.workload import Event
from bench.scaling import apps
from gazette.store import Tuning
from gazette.store.rocksdb.cache import PROCESS_BYTES
from gazette.store.rocksdb.tuning import SHARED_BLOCK_CACHE_BYTES

_TENTH = "Gazette at a tenth"
_MOST_GROWTH = 12
_MOST_MEGABYTES = 300  # Beyond the caches.
_CACHES_OF_100_SHARDS = {
    "RocksDB": PROCESS_BYTES + SHARED_BLOCK_CACHE_BYTES,
    "SQLite": 100 * (2000 << 10),  # Its default `cache_size`.
}

_BLOCKS_PER_SHARD = 20
_ROWS_PER_BLOCK = 100


class _Outcome(NamedTuple):
    seconds: float
    megabytes: float


_Runs = list[_Outcome] | harness.Absent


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
    _record(f"{10 * messages:,} messages on {keys:,} keys", runs["small"], runs["long"], caches)
    _record(f"{10 * keys:,} keys in {10 * messages:,} messages", runs["long"], runs["wide"], caches)

    for store, caches in _CACHES_OF_100_SHARDS.items():
        sizes = {str(shards): functools.partial(_fill, store, shards) for shards in (10, 100)}
        runs = report.in_turn(repeats, sizes)
        _record(f"100 {store} shards", runs["10"], runs["100"], caches)


def _record(work: str, tenth: _Runs, whole: _Runs, cache_bytes: int) -> None:
    runs = {_TENTH: tenth, report.OURS: whole}
    growth = report.at_most(_MOST_GROWTH, of=_TENTH)
    report.record(f"Time for {work}", "s", runs, growth, pick=lambda outcome: outcome.seconds)
    caches = round(cache_bytes / 1e6)
    report.record(
        f"Peak memory for {work}",
        "MB",
        runs,
        report.at_most(_MOST_MEGABYTES + caches),
        pick=lambda outcome: outcome.megabytes,
        note=f"Resident, lease keeper included. The bound allows {caches} MB for caches",
    )


def _count(messages: int, keys: int) -> _Outcome:
    """Every key comes up once in each round, in a scrambled order, which defeats any cache."""
    rounds = messages // keys
    ranks = np.random.default_rng(1).permutation(keys).tolist()
    events = [Event(f"user-{rank:07}", 1, f"/catalog/item/{rank % 9973:06}") for rank in ranks]
    with _cluster() as cluster:
        with gazette.Client(cluster.broker) as client:
            position = client.publish(topic, events * rounds)
        with _consuming(cluster, "bench.scaling.apps:LargeCount") as (client, consumer):
            [began] = client.query(apps.LargeCount.started, after=position, _timeout=900)
            outcome = _Outcome(time.time() - began, _peak_megabytes(consumer))
            [tally] = client.query(apps.LargeCount.tally, _timeout=900)
    if dict(tally) != {rounds: keys}:
        raise harness.WrongResult(f"{keys} keys should each count {rounds}, but there are {tally}")
    return outcome


def _fill(store: str, shards: int) -> _Outcome:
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
            return _Outcome(time.perf_counter() - began, _peak_megabytes(consumer))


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


def _peak_megabytes(consumer: harness.Served) -> float:
    worker = psutil.Process(consumer.process.pid)
    return sum(_peak_bytes(each.pid) for each in [worker, *worker.children()]) / 1e6


def _peak_bytes(pid: int) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024
