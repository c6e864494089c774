"""Appends to a new Kafka topic, reads it all back, and prints the seconds of the appends.

Run as a file by Quix's own Python: kafka_client.py KAFKA SIZE COUNT AT_ONCE FLUSH
"""

import os
import sys
import time
import uuid
from typing import Any

from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

_LARGEST = 4 << 20


def main(kafka: str, size: int, count: int, at_once: int, flush: int) -> None:
    settings: dict[str, Any] = {"bootstrap.servers": kafka, "enable.metrics.push": False}
    topic = uuid.uuid4().hex
    config = {"max.message.bytes": str(_LARGEST)} | ({"flush.messages": "1"} if flush else {})
    admin = AdminClient(settings)
    admin.create_topics([NewTopic(topic, 1, 1, config=config)])[topic].result()
    sending = {"enable.idempotence": True, "linger.ms": 0, "message.max.bytes": _LARGEST}
    producer = Producer(settings | sending | {"socket.nagle.disable": True})
    content = os.urandom(size)
    append(producer, topic, content, 1, 1)
    began = time.perf_counter()
    append(producer, topic, content, count, at_once)
    print(time.perf_counter() - began)

    consumer = Consumer(settings | {"group.id": topic, "fetch.queue.backoff.ms": 1})
    consumer.assign([TopicPartition(topic, 0, 0)])
    for _ in range(count + 1):
        if not (message := consumer.poll(60)) or message.value() != content:
            sys.exit("Kafka's topic reads back wrong")
    consumer.close()


def append(producer: Any, topic: str, content: bytes, count: int, at_once: int) -> None:
    """Each of `at_once` writers waits for its acknowledgement before it appends again."""
    unsent, unanswered = count, count

    def send() -> None:
        nonlocal unsent
        if unsent:
            unsent -= 1
            producer.produce(topic, content, on_delivery=on_delivery)

    def on_delivery(error: object, _: object) -> None:
        nonlocal unanswered
        if error:
            sys.exit(f"Kafka refused an append: {error}")
        unanswered -= 1
        send()

    for _ in range(at_once):
        send()
    while unanswered:
        producer.poll(1)


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
