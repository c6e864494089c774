import json
import secrets

import pytest

import gazette
from tests.support.consumers import shards_at
from tests.support.waiting import wait_until

ON_ONE_WORKER = pytest.mark.xdist_group("kafka")  # So that there is one JVM.


class Order(gazette.Message):
    customer: str
    number: int


orders = gazette.Topic("orders", Order, key="customer")


def new_name():
    return f"connector-{secrets.token_hex(4)}"


def order(number, customer="ann", **fields):
    """For `Kafka.send`."""
    return {"key": customer, "value": json.dumps({"customer": customer, "number": number})} | fields


def numbers(messages):
    return [message.number for message in messages]


def polled(harness, count, topic=orders):
    def has_all():
        harness.poll()
        return len(harness.read(topic)) >= count

    wait_until(has_all, f"{count} messages")
    return harness.read(topic)


def said(cluster, kind, words=""):
    """Waits for the shards' notes or errors to have those words."""

    def text():
        found = " ".join(text for shard in shards_at(cluster.consumer) for text in shard[kind])
        return words in found and found

    return wait_until(text, f"{words!r} in the {kind}")
