"""A consumer that keeps nothing: bare.py KAFKA TOPIC MESSAGES [decode]

It prints a line once it has the first record, and the time once it has them all.
"""

import gc
import sys
import time
from typing import Any

import msgspec
from confluent_kafka import Consumer, Message, TopicPartition

from bench.keyed_count.workload import Event
from gazette.connectors.kafka.reader import CONSUMER_SETTINGS


def main(kafka: str, topic: str, messages: int, decodes: bool) -> None:
    consumer = Consumer(CONSUMER_SETTINGS | {"bootstrap.servers": kafka, "group.id": topic})
    consumer.assign([TopicPartition(topic, 0, 0)])
    decode = msgspec.json.Decoder(Event).decode
    gc.freeze()  # As `gazette run` does.
    gc.set_threshold(50_000)
    consumer.poll()
    print(flush=True)
    while messages:
        values: list[Any] = list(map(Message.value, consumer.consume(min(messages, 5000), 1)))
        messages -= len(list(map(decode, values)) if decodes else values)
    print(time.time())
    consumer.close()


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), "decode" in sys.argv[4:])
