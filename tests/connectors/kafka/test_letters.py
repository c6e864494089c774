"""Which records become a KafkaSource's dead letters, and what those keep."""

import socket

import pytest

import gazette
from gazette.connectors import KafkaSource
from gazette.connectors.kafka.records import Decoder, Undecoded
from tests.connectors.kafka.helpers import ON_ONE_WORKER, Order, new_name, orders
from tests.support.waiting import wait_until

pytestmark = ON_ONE_WORKER


@pytest.mark.long
def test_a_message_that_does_not_fit_is_converted_again(kafka, gazette_harness):
    kafka.send(topic := kafka.create(), [{"key": "ann", "value": b"7"}])
    names = {}

    def convert(record):
        return {"customer": names.get(record.key), "number": record.value}

    options = {"brokers": kafka.address, "topic": topic, "convert": convert, "dead_letters": True}
    harness = gazette_harness(KafkaSource(new_name(), into=orders, **options))
    wait_until(lambda: harness.poll() or harness.dead_letters())

    names[b"ann"] = "Ann"
    harness.redrive()
    assert (harness.read(orders), harness.dead_letters()) == ([Order("Ann", 7)], [])


def test_a_registry_that_refuses_connections_is_no_fault_of_the_record(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        decoder = Decoder("avro", {"url": f"http://127.0.0.1:{closed.getsockname()[1]}"}, None)
        with pytest.raises(gazette.Unavailable, match="cannot read the schema registry"):
            decoder.message_of(Undecoded(None, b"\0\0\0\0\1\2", [], 0, 0, 0))
