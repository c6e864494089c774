"""The kinds of class that users already have, in each framing and mapping, through a broker."""

import dataclasses
from typing import TypedDict

import attrs
import pydantic
import pytest

import gazette
from gazette.errors import InvalidInput, InvariantError
from gazette.message.frames import FEW
from gazette.message.framing.json_lines import JsonLines
from gazette.message.mappings import fnv1a
from gazette.message.partitions import Partitions
from gazette.message.publisher import Publisher
from gazette.protocol.labels import CSV, FIXED_PROTOBUF, JSON_LINES
from tests.api.conftest import broker
from tests.message.helpers import Reader, decoded, protobuf_class, stamped

__all__ = ["broker"]


class Struct(gazette.Message):
    user: str
    n: int


@dataclasses.dataclass
class Data:
    user: str
    n: int


@attrs.define
class Attrs:
    user: str
    n: int


class Model(pydantic.BaseModel):
    user: str
    n: int = pydantic.Field(ge=0)


class Typed(TypedDict):
    user: str
    n: int


Proto = protobuf_class("Proto", user=(1, "string"), n=(2, "int64"))

CASES = [
    *((k, content) for k in (Struct, Data, Attrs, Model, Typed) for content in (JSON_LINES, CSV)),
    (dict, None),
    (Proto, None),
]


@pytest.fixture(scope="module")
def client(broker):
    with gazette.Client(broker) as client:
        yield client


@pytest.mark.parametrize(("kind", "content_type"), CASES)
def test_each_type_is_published_and_read(client, kind, content_type):
    name = f"type-{CASES.index((kind, content_type))}"
    topic = gazette.Topic(name, kind, key="user", content_type=content_type)
    messages = [kind(user=f'é "{n}",\n', n=n) for n in range(2 * FEW)]

    client.publish(topic, messages[0])
    client.publish(topic, messages[1:])

    assert list(client.read(topic)) == messages


@pytest.mark.parametrize("content_type", [JSON_LINES, CSV, FIXED_PROTOBUF])
def test_only_committed_messages_are_delivered_and_each_once(content_type):
    kind = Proto if content_type == FIXED_PROTOBUF else Struct
    topic = gazette.Topic("topic", kind, content_type=content_type)
    partitions, publisher = Partitions(topic, ["a/journal"]), Publisher(transactional=True)

    def take(*numbers):
        publisher.add_all(partitions, [kind(user="a\nb", n=n) for n in numbers])
        return publisher.take()["a/journal"]

    first, ack = take(1, 2), publisher.ack_intents()["a/journal"]
    abandoned = take(3)
    content = first + first + ack + abandoned + ack + take(4) + publisher.ack_intents()["a/journal"]
    reader = Reader(content + take(5), framing=topic.framing, ring=0, chunk=11, restarts=[9, 20])

    batches = [batch for piece in reader.run().pieces for batch in topic.framing.decode(piece)]
    assert [message.n for batch in batches for message in batch.messages] == [1, 2, 4]


def users_by_journal(client, topic):
    return {
        journal: [m.user for m in client.read(gazette.Topic.from_selector(f"name={journal}", Data))]
        for journal in topic.journal_names()
    }


def test_rendezvous_sends_each_key_to_the_journal_of_greatest_weight(client):
    topic = gazette.Topic("rendezvous", Data, partitions=3, key="user", mapping="rendezvous")
    users = [f"user-{n * 7919}" for n in range(60)]

    client.publish(topic, [Data(user, 0) for user in users[1:]])
    client.publish(topic, Data(users[0], 0))

    found = users_by_journal(client, topic)
    assert {user: journal for journal in found for user in found[journal]} == {
        user: max(found, key=lambda journal: fnv1a(journal.encode()) ^ fnv1a(user.encode()))
        for user in users
    }


def test_messages_without_a_key_spread_over_all_journals(client):
    topic = gazette.Topic("random", Data, partitions=3)

    client.publish(topic, [Data("same", n) for n in range(200)])

    counts = [len(users) for users in users_by_journal(client, topic).values()]
    assert (sum(counts), all(counts)) == (200, True)


def test_a_topic_must_agree_with_its_journals_label(client):
    client.publish(gazette.Topic("sheet", Data, content_type=CSV), Data("ann", 1))

    for topic in (gazette.Topic("sheet", Data), gazette.Topic.from_selector("topic=sheet", Proto)):
        with pytest.raises(InvalidInput, match="sheet/part-000 holds text/csv, but"):
            list(client.read(topic))


@pytest.mark.parametrize(("kind", "content_type"), [(Proto, CSV), (Data, FIXED_PROTOBUF)])
def test_a_type_must_suit_the_framing(kind, content_type):
    with pytest.raises(InvalidInput, match="protobuf class"):
        gazette.Topic("topic", kind, content_type=content_type)


def test_pydantic_validates_both_ways():
    framing = JsonLines(Model)

    assert "greater than or equal to 0 - at `$.n`" in decoded(framing, b'{"user":"a","n":-1}\n')[0]
    with pytest.raises(InvalidInput, match="not a valid Model"):
        framing.encode(Model.model_construct(user="a", n=-1))


@pytest.mark.parametrize("extra", ["ignore", "allow", "forbid"])
def test_a_pydantic_model_keeps_its_aliases_and_never_sees_the_uuid(extra):
    class Aliased(pydantic.BaseModel, extra=extra):
        user: str = pydantic.Field("nobody", alias="userName")

    framing, messages = JsonLines(Aliased), [Aliased(userName="ann")] * FEW
    data = stamped(framing, messages)

    assert b'"userName":"ann"' in data
    assert decoded(framing, data) == decoded(framing, data.replace(b"\n", b"", 1)) == messages


def test_a_pydantic_field_that_would_not_read_back_is_refused():
    class OneWay(pydantic.BaseModel):
        user: str = pydantic.Field("nobody", serialization_alias="userName")

    with pytest.raises(InvalidInput, match=r"OneWay\.user is written as 'userName'"):
        gazette.Topic("topic", OneWay)


def test_a_roll_back_drops_just_what_was_added_since_the_mark():
    topic, publisher = gazette.Topic("topic", Data), Publisher(transactional=True)
    kept, dropped = Partitions(topic, ["kept"]), Partitions(topic, ["dropped"])
    publisher.add(kept, Data("a", 1))
    mark, size = publisher.mark(), publisher.pending_bytes
    publisher.add(kept, Data("a", 2))
    publisher.add_all(dropped, [Data("a", 3)])

    publisher.roll_back(mark)

    assert publisher.pending_bytes == size
    assert decoded(topic.framing, publisher.take()["kept"]) == [Data("a", 1)]
    assert list(publisher.ack_intents()) == ["kept"]
    with pytest.raises(InvariantError):
        publisher.roll_back(mark)
