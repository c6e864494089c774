"""Two consumers share one partition: first with one shard, and then, once that is split, with two.

A rate runs from the first publish until a query has seen all of it committed. The cost of skipping
is the CPU time of the process whose shard has none of the keys that are sent.
"""

import itertools
import time
from collections.abc import Sequence

import psutil

import gazette
from bench import harness, report
from bench.split_pause.run import split
from bench.split_speed.app import Job, Worker, jobs
from gazette.message.ranges import WHOLE

_MICROS = 50
_MESSAGES, _SKIPPED = 80_000, 600_000
_KEYS = [f"key-{n}" for n in range(10_000)]


def main(repeats: int) -> None:
    application, lower = "bench.split_speed.app:Worker", WHOLE.parts(2)[0]
    with (
        harness.dev_cluster() as cluster,
        harness.consumer(cluster, application) as first,
        harness.consumer(cluster, application) as second,
        gazette.Client(cluster.broker, consumer=first.address) as client,
    ):
        load = _Load(client, [psutil.Process(each.process.pid) for each in (first, second)])
        load.rate(_KEYS, len(_KEYS), 0)
        messages = harness.scaled(_MESSAGES)
        whole = [load.rate(_KEYS, messages, _MICROS) for _ in range(repeats)]
        split(first.address)
        load.rate(_KEYS, len(_KEYS), 0)
        halves = [load.rate(_KEYS, messages, _MICROS) for _ in range(repeats)]
        costs = [load.costs([*filter(lower.owns, _KEYS)]) for _ in range(repeats)]
        first.process.kill()  # Both at once, so that neither waits to hand over.
        second.process.kill()
    report.record(
        f"One partition, with a handler of {_MICROS} µs",
        "messages/s",
        {"Two shards": halves, "One shard": whole},
        report.at_least(1.6, system="Two shards", of="One shard"),
    )
    report.record(
        "A shard's CPU time for a message",
        "µs",
        {"Skipped": [min(each) for each in costs], "Counted": [max(each) for each in costs]},
    )


class _Load:
    def __init__(self, client: gazette.Client, consumers: Sequence[psutil.Process]) -> None:
        self._client = client
        self._consumers = consumers
        self._sent = 0

    def rate(self, keys: Sequence[str], count: int, micros: int) -> float:
        messages = [Job(key, micros) for key in itertools.islice(itertools.cycle(keys), count)]
        self._sent += count
        began = time.monotonic()
        position = self._client.publish(jobs, messages)
        found = sum(self._client.query(Worker.count, after=position, _timeout=600))
        seconds = time.monotonic() - began
        if found != self._sent:
            raise harness.WrongResult(f"{found} messages were counted, of {self._sent}")
        return count / seconds

    def costs(self, keys: Sequence[str]) -> list[float]:
        """Microseconds of each consumer's process for a message."""
        count, before = harness.scaled(_SKIPPED), self._cpu_seconds()
        self.rate(keys, count, 0)
        return [(b - a) / count * 1e6 for a, b in zip(before, self._cpu_seconds(), strict=True)]

    def _cpu_seconds(self) -> list[float]:
        return [sum(process.cpu_times()[:2]) for process in self._consumers]
