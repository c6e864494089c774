"""One keyed count, by the first `gazette` on the path. It prints the rate, and where that lies."""

import json
import sys
import time
from collections import Counter
from pathlib import Path

import gazette
from bench import brokers, harness
from bench.keyed_count import on_brokers, workload
from bench.keyed_count.gazette_app import KeyedCount, topic
from bench.keyed_count.job import BROKER_FLAGS, Job


def while_publishing(events: list[workload.Event]) -> float:
    """Timed from the call that publishes them all until the last one's commit is durable."""
    job = Job(Path(), len(events), Counter(event.key for event in events))
    with (
        brokers.site() as site,
        site.broker(*BROKER_FLAGS) as broker,
        harness.consumer(site.cluster(broker), f"{KeyedCount.__module__}:KeyedCount") as app,
        gazette.Client(broker.address, consumer=app.address) as client,
    ):
        client.query(KeyedCount.started, after=client.publish(topic, []))
        began = time.perf_counter()
        client.query(KeyedCount.started, after=client.publish(topic, events), _timeout=900)
        seconds = time.perf_counter() - began
        [counts] = client.query(KeyedCount.counts)
    return job.rate("The count while publishing", seconds, counts)


if __name__ == "__main__":
    if lines := sys.argv[1:]:
        rate = on_brokers.ours(Job(Path(lines[0]), *json.load(sys.stdin)), "KeyedCount")
    else:
        rate = while_publishing(workload.events())
    print(json.dumps([rate, gazette.__file__]))
