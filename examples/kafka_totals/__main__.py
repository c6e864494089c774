"""Stands for the rest of a system: sends three orders to Kafka, and prints the totals there."""

import json
import sys

from confluent_kafka import Consumer, Producer
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from examples.kafka_totals.app import KAFKA

ORDERS = [("ann", 500), ("bob", 120), ("ann", 250)]

admin = AdminClient({"bootstrap.servers": KAFKA})
for topic in {"orders", "totals"} - set(admin.list_topics(timeout=30).topics):
    admin.create_topics([NewTopic(topic, num_partitions=3)])[topic].result()

producer = Producer({"bootstrap.servers": KAFKA, "enable.idempotence": True})
for customer, cents in ORDERS:
    producer.produce("orders", json.dumps({"customer": customer, "cents": cents}), key=customer)
if producer.flush(60):
    sys.exit(f"Kafka at {KAFKA} did not take the orders")

reading = {"isolation.level": "read_committed", "auto.offset.reset": "earliest"}
consumer = Consumer({"bootstrap.servers": KAFKA, "group.id": "totals-example", **reading})
consumer.subscribe(["totals"])
for _ in ORDERS:
    if (record := consumer.poll(60)) is None:
        sys.exit("no total came; is `gazette dev` running?")
    print((record.value() or b"").decode())
consumer.close()
