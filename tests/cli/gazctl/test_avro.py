"""An Avro topic through a client, gazctl and the topic's route."""

import json
import urllib.request
from pathlib import Path

import pytest

import gazette
from gazette.message.framing.avro_frames import MAGIC
from gazette.protocol.labels import AVRO


def topic_of(name, kind, **settings):
    return gazette.Topic(name, kind, partitions=3, content_type=AVRO, **settings)


def click_type(**fields):
    namespace = {"__annotations__": {"user": str} | {n: type(v) for n, v in fields.items()}}
    return type("Click", (gazette.Message,), namespace | fields)


def test_every_way_in_and_out_has_the_same_messages(cluster, gazctl):
    click = click_type(n=1)
    clicks = topic_of("avro/ways", click, key="user")
    Path("a.csv").write_text("User;N\nann;3\nbob;\n")
    with gazette.Client(cluster.broker) as client:
        (home,) = client.publish(clicks, click("ann", 1))
        assert list(client.publish(topic_of(clicks.name, dict), {"user": "ann", "n": 2})) == [home]
        with pytest.raises(gazette.InvalidInput, match="holds Click messages"):
            client.publish(topic_of(clicks.name, dict), {"user": "ann", "n": "two"})
        gazctl("topics load --topic avro/ways a.csv")
        body = b'{"user": "ann", "n": 4, "uuid": "mine"}'
        urllib.request.urlopen(f"{cluster.broker}/v1/topics/avro/ways", body).close()

        found = list(client.read(clicks))
        with pytest.raises(gazette.InvalidInput, match=f"holds {AVRO}"):
            list(client.read(gazette.Topic(clicks.name, click, partitions=3)))
    assert [each.n for each in found if each.user == "ann"] == [1, 2, 3, 4]
    assert click("bob", 1) in found
    lines = gazctl("topics read avro/ways").splitlines()
    assert len(lines) == 5
    assert '{"user":"ann","n":4,"uuid":"mine"}' in lines
    stamped = gazctl("topics read avro/ways --uuids --uuid-field id").splitlines()
    assert len({json.loads(line)["id"] for line in stamped}) == 5

    end = cluster.append(home, b"junk" + MAGIC + bytes(4))
    assert f"offset {end - 12}: the frame is not Avro" in gazctl("topics read avro/ways", status=1)


def test_a_type_evolves_and_the_messages_need_no_record(cluster, gazctl):
    old, new = click_type(n=1), click_type(page="/", n=1)
    with gazette.Client(cluster.broker) as client:
        client.publish(topic_of("avro/grown", old, key="user"), old("ann", 2))
        client.publish(topic_of("avro/grown", new, key="user"), new("ann", "/a", 3))
        with pytest.raises(gazette.InvalidInput, match="'n' is written as text, but read as"):
            client.publish(topic_of("avro/grown", click_type(n="1"), key="user"), [])

    gazctl("topics forget avro/grown")
    with gazette.Client(cluster.broker) as client:
        assert list(client.read(topic_of("avro/grown", old))) == [old("ann", 2), old("ann", 3)]
        assert list(client.read(topic_of("avro/grown", new))) == [
            new("ann", "/", 2),
            new("ann", "/a", 3),
        ]
