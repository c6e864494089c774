"""The count in Quix Streams, exactly-once, with RocksDB state and its changelog in Kafka.

Run as a file by Quix's own Python, which has nothing else of this project:
    quix_app.py KAFKA fill LINES
    quix_app.py KAFKA count MESSAGES FOLDER [SECONDS]    prints the seconds and counts as JSON
"""

# Quix is not in our environment.
# mypy: disable-error-code="import-not-found"

import json
import sys
import time
from pathlib import Path
from typing import Any

from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic
from quixstreams import Application

TOPIC = "events"


def fill(kafka: str, lines: Path) -> None:
    """Each line under its key, so that Quix has nothing to repartition."""
    admin = AdminClient(_settings(kafka))
    admin.create_topics([NewTopic(TOPIC, 1, 1)])[TOPIC].result()
    producer = Producer(
        _settings(kafka) | {"enable.idempotence": True, "queue.buffering.max.messages": 0}
    )
    for line in lines.read_bytes().splitlines():
        producer.produce(TOPIC, line, json.loads(line)["key"])
    if producer.flush(600):
        sys.exit("Kafka did not take every line")


def count(kafka: str, messages: int, folder: Path, call_seconds: float = 0) -> None:
    """Timed from the first message until the last state is handed to the changelog."""
    began = 0.0

    def add(event: dict[str, Any], state: Any) -> None:
        nonlocal began
        began = began or time.time()
        state.set("n", state.get("n", 0) + event["n"])

    def call_and_add(event: dict[str, Any], state: Any) -> None:
        add(event, state)
        time.sleep(call_seconds)

    app = Application(
        broker_address=kafka,
        consumer_group=folder.name,
        auto_offset_reset="earliest",
        processing_guarantee="exactly-once",
        state_dir=folder,
        loglevel="WARNING",
        # Otherwise librdkafka sleeps for a second whenever its queue of fetched messages is full.
        consumer_extra_config=_settings(kafka) | {"fetch.queue.backoff.ms": 10},
        producer_extra_config=_settings(kafka),
    )
    app.dataframe(app.topic(TOPIC)).update(call_and_add if call_seconds else add, stateful=True)
    app.run(count=messages, timeout=120, collect=False)
    counts, ended = _committed(kafka, folder.name)
    print(json.dumps({"seconds": ended - began, "counts": counts}))


def _committed(kafka: str, group: str) -> tuple[dict[str, int], float]:
    """The counts that a successor would restore, and when the last was written."""
    reading = {"group.id": "check", "enable.auto.commit": False, "enable.partition.eof": True}
    consumer = Consumer(_settings(kafka) | reading | {"isolation.level": "read_committed"})
    [name] = [t for t in consumer.list_topics().topics if t.startswith(f"changelog__{group}--")]
    partition = TopicPartition(name, 0, 0)
    consumer.assign([partition])
    counts, written_at = {}, 0.0
    while record := consumer.poll(60):
        if error := record.error():
            if error.code() == KafkaError._PARTITION_EOF:
                break
            sys.exit(str(error))
        key, value = record.key() or b"", record.value() or b""
        counts[key.decode().removesuffix('|"n"')] = json.loads(value)
        written_at = record.timestamp()[1] / 1000
    consumer.close()
    return counts, written_at


def _settings(kafka: str) -> dict[str, Any]:
    return {"bootstrap.servers": kafka, "enable.metrics.push": False}


if __name__ == "__main__":
    if sys.argv[2] == "fill":
        fill(sys.argv[1], Path(sys.argv[3]))
    else:
        count(sys.argv[1], int(sys.argv[3]), Path(sys.argv[4]), *map(float, sys.argv[5:]))
