import functools
import socket

import pytest
from pyspark.sql import types as T

from gazette.errors import InvalidInput, NotFound, Unavailable
from gazette.journal.client import JournalClient
from gazette.spark.source import GazetteDataSource

SCHEMA = T.StructType().add("user", T.StringType()).add("share", T.DoubleType())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"broker": None}, "give the option 'broker'"),
        ({"broker": "ftp://127.0.0.1"}, "ftp://127.0.0.1"),
        ({"topic": None}, "either the option 'topic' or the option 'selector'"),
        ({"selector": "a=b"}, "either the option 'topic' or the option 'selector'"),
        ({"topic": " "}, "the option 'topic' is empty"),
        ({"topic": "a,b=c"}, "a,b=c"),
        ({"topic": None, "selector": "a in (("}, "selector"),
        ({"kye": "user"}, "unknown option 'kye'; the options are broker, topic"),
        ({"partitions": "0"}, "'partitions' must be 1 or more, not '0'"),
        ({"partitions": "many"}, "'partitions' must be 1 or more, not 'many'"),
        ({"topic": None, "selector": "a=b", "partitions": "2"}, "'partitions' needs 'topic'"),
        ({"key": "name"}, "the key 'name' is not among the columns: user, share"),
        ({"key": "share"}, "the key 'share' is a double"),
    ],
)
def test_a_bad_option_is_named(topic, options, message):
    given = {name: value for name, value in (topic.options | options).items() if value}

    with pytest.raises(InvalidInput, match=message):
        GazetteDataSource(given).writer(SCHEMA, overwrite=False)


def test_overwriting_is_refused(topic):
    with pytest.raises(InvalidInput, match="cannot be overwritten"):
        topic.source().writer(SCHEMA, overwrite=True)


def test_a_wrong_partition_count_is_refused(topic):
    topic.create(3)

    with pytest.raises(InvalidInput, match="partitions"):
        topic.source(partitions="2").writer(SCHEMA, overwrite=False)


def test_reading_a_missing_topic_does_not_create_it(topic):
    with pytest.raises(NotFound, match=f"topic {topic.name} has no journals"):
        topic.read(SCHEMA)

    assert topic.call(lambda client: client.list(f"topic={topic.name}")) == []


def test_an_unreachable_broker_is_named(monkeypatch):
    impatient = functools.partial(JournalClient, patience=0.2)
    monkeypatch.setattr("gazette.spark.connection.JournalClient", impatient)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{silent.getsockname()[1]}"

        with pytest.raises(Unavailable, match=address):
            GazetteDataSource({"broker": f"http://{address}", "topic": "rows"}).schema()
