"""Mistakes that need no Kafka to be found."""

import subprocess
import sys
from datetime import datetime

import pytest

import gazette
from gazette.connectors import KafkaSink, KafkaSource
from tests.connectors.kafka.helpers import orders

PLACE = {"brokers": "127.0.0.1:1", "topic": "orders"}


async def later(record):
    pass


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"brokers": []}, "brokers must be like"),
        ({"brokers": "ann:secret@127.0.0.1:1"}, "takes no credentials"),
        ({"topic": "^orders.*"}, "one Kafka topic"),
        ({"topic": ["a", "b"]}, "one Kafka topic"),
        ({"start_from": "beginning"}, "start_from must be"),
        ({"start_from": datetime(2024, 1, 1)}, "needs a time zone"),
        ({"start_from": "group"}, "name of a consumer group"),
        ({"format": "csv"}, "format must be"),
        ({"format": "avro"}, "go together"),
        ({"format": "raw"}, "needs convert="),
        ({"convert": later}, "async def"),
        ({"accept_loss": True}, "as an error gave it"),
        ({"config": {"isolation.level": "read_uncommitted"}}, "cannot set 'isolation.level'"),
        ({"config": {"topic.auto.offset.reset": "latest"}}, "start_from="),
        ({"config": {"group.id": "mine"}}, "group="),
    ],
)
def test_a_sources_mistakes(options, words):
    with pytest.raises(gazette.InvalidInput, match=words):
        KafkaSource("in", into=orders, **PLACE | options)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"config": {"transactional.id": "mine"}}, "cannot set 'transactional.id'"),
        ({"key": "costumer"}, "is not a field of Order"),
        ({"value": "number"}, "must be a function"),
        ({"checkpoint_topic": "orders"}, "must not be the topic"),
    ],
)
def test_a_sinks_mistakes(options, words):
    with pytest.raises(gazette.InvalidInput, match=words):
        KafkaSink("out", source=orders, **PLACE | options)


def test_without_the_library_there_is_a_command_to_install_it():
    program = """
import sys
sys.modules["confluent_kafka"] = None
import gazette
from gazette.connectors import KafkaRecord, KafkaSink, KafkaSource
KafkaSource("in", into=gazette.Topic("t", dict), brokers="127.0.0.1:1", topic="t")
"""
    error = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    assert "KafkaSource('in') needs confluent_kafka" in error and "pip install" in error
