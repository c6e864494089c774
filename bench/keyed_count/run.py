"""Runs Gazette and Bytewax in turn on the same lines, and compares their rates."""

import contextlib
import json
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Mapping

import gazette
from bench import harness
from bench.keyed_count import workload
from bench.keyed_count.gazette_app import KeyedCount, topic

_PUBLISH_BATCH = 1000


def main(repeats: int) -> None:
    events = workload.events()
    expected = Counter(event.key for event in events)
    ours, theirs = [], []
    for _ in range(repeats):
        with harness.dev_cluster() as cluster:
            position = _publish(cluster, events)
            ours.append(len(events) / _run_gazette(cluster, position, expected))
            theirs.append(len(events) / _run_bytewax(cluster, expected))
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    print(f"{len(events):,} messages on {len(expected):,} keys; median (range) of {repeats} runs")
    print(f"Gazette, per message   {harness.spread(ours)} messages/s")
    print(f"Bytewax, per message   {harness.spread(theirs)} messages/s")
    print(f"Gazette / Bytewax      {harness.spread(ratios, '.2f')}")


def _publish(cluster: harness.Cluster, events: list[workload.Event]) -> gazette.Position:
    with contextlib.ExitStack() as stack:
        clients = [
            stack.enter_context(gazette.Client(cluster.broker)) for _ in range(workload.PRODUCERS)
        ]
        for turn, start in enumerate(range(0, len(events), _PUBLISH_BATCH)):
            batch = events[start : start + _PUBLISH_BATCH]
            position = clients[turn % len(clients)].publish(topic, batch)
    return position


def _run_gazette(
    cluster: harness.Cluster, position: gazette.Position, expected: Mapping[str, int]
) -> float:
    """Seconds from opening the store until the last message's commit is durable."""
    with (
        harness.consumer(cluster, "bench.keyed_count.gazette_app:KeyedCount") as consumer,
        gazette.Client(cluster.broker, consumer=consumer.address) as client,
    ):
        [began] = client.query(KeyedCount.started, after=position)
        seconds = time.time() - began
        if client.query(KeyedCount.counts) != [expected]:
            raise harness.WrongResult("Gazette's counts are wrong")
    return float(seconds)


def _run_bytewax(cluster: harness.Cluster, expected: Mapping[str, int]) -> float:
    lines, recovery = cluster.directory / "events.jsonl", cluster.directory / "bytewax"
    recovery.mkdir()
    with harness.DIRECT.open(f"{cluster.broker}/events/part-000") as journal:
        lines.write_bytes(journal.read())
    command = [sys.executable, "-m", "bench.keyed_count.bytewax_flow", str(lines), str(recovery)]
    result = json.loads(subprocess.check_output(command, cwd=harness.ROOT))
    if result["counts"] != expected:
        raise harness.WrongResult("Bytewax's counts are wrong")
    return float(result["seconds"])
