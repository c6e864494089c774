"""UUIDs, topics, mappings, the publisher and positions."""

import dataclasses
import json
import uuid

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gazette.errors import InvalidInput
from gazette.message import uuids
from gazette.message.mappings import fnv1a, fnv1a_all
from gazette.message.partitions import Partitions
from gazette.message.position import Position
from gazette.message.publisher import Publisher
from gazette.message.topic import Topic
from gazette.message.types import Message
from tests.message.helpers import Reader


class Click(Message):
    user: str
    n: int = 1


@dataclasses.dataclass
class Order:
    uuid: str


class Strict(Message, forbid_unknown_fields=True):
    n: int


def bound(*args, **settings):
    topic = Topic(*args, **settings)
    return Partitions(topic, topic.journal_names())


@given(
    st.integers(0, (1 << 64) - 1000),
    st.integers(0, (1 << 48) - 1),
    st.integers(0, 2) | st.integers(0, 1023),
)
def test_uuids_are_version_1_and_round_trip(clock, producer, flags):
    texts = uuids.format_stamps(clock, 3, producer, flags)
    for step, (text, parsed) in enumerate(zip(texts, uuids.parse_stamps(texts).T, strict=True)):
        stamp = (clock + step * uuids.TICK, producer, flags)
        standard = uuid.UUID(text.tobytes().decode())
        assert (standard.version, standard.time, standard.node) == (1, stamp[0] >> 4, producer)
        assert standard == uuids.build_uuid(*stamp)
        expected = stamp if flags <= uuids.ACK else uuids.UNSTAMPED
        assert uuids.parse_stamp(str(standard)) == tuple(parsed.tolist()) == expected


@given(st.integers(0, 35), st.integers(0, 255))
def test_both_parsers_agree_on_damaged_uuids(column, byte):
    texts = uuids.format_stamps(1 << 60, 1, 0xABCDEF, 1)
    texts[0, column] = byte
    expected = uuids.parse_stamp(texts.tobytes().decode("latin-1"))
    assert tuple(uuids.parse_stamps(texts)[:, 0].tolist()) == expected


@given(st.lists(st.binary(max_size=12), max_size=8))
def test_hashing_by_the_array_is_fnv1a(keys):
    assert (fnv1a(b""), fnv1a(b"foobar")) == (0x811C9DC5, 0xBF9CF968)
    assert fnv1a_all(keys * 12).tolist() == [fnv1a(key) for key in keys] * 12


@pytest.mark.parametrize("mapping", ["modulo", "rendezvous"])
def test_a_key_has_one_partition_however_it_is_given(mapping):
    partitions = bound("clicks", Click, partitions=7, key="user", mapping=mapping)
    expected = [partitions.index_for_key(str(n).encode()) for n in range(200)]
    assert len(set(expected)) > 1
    assert partitions.indexes_for_keys(list(range(200))) == expected
    journals = [partitions.journal_for(Click(str(n))) for n in range(200)]
    assert journals == [partitions.journals[index] for index in expected]
    for key in (1.0, True, None, [1]):
        with pytest.raises(InvalidInput, match="a key must be str, bytes or int"):
            partitions.indexes_for_keys([1] * 30 + [key])


any_key = st.text(st.characters(), max_size=3) | st.sampled_from(["\ud800", b"a", 7, True, None])


@given(st.lists(any_key, min_size=1, max_size=3), st.sampled_from([1, 30]))
def test_one_partition_takes_the_same_keys_and_gives_the_same_frames_as_two(keys, copies):
    messages = [Click("ann", index) for index in range(len(keys))] * copies

    def frames(partitions, in_bulk):
        topic = bound("clicks", Click, partitions=partitions, key=lambda click: keys[click.n])
        publisher = Publisher(transactional=False)
        try:
            publisher.add_all(topic, messages if in_bulk else iter(messages))
        except InvalidInput as error:
            return str(error)
        return sorted(json.loads(line)["n"] for line in b"".join(publisher.take().values()).split())

    assert frames(1, True) == frames(1, False) == frames(2, True) == frames(2, False)


def test_messages_without_a_key_reach_every_partition():
    partitions = bound("clicks", Click, partitions=3)
    assert len(partitions.encode_all([Click("a")] * 300)) == 3
    assert len({partitions.journal_for(Click("a")) for _ in range(300)}) == 3


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"name": "two words"}, "two words"),
        ({"partitions": 0}, "partitions must be from 1"),
        ({"key": "usr"}, "not a field of Click, which has n, user"),
        ({"type": Order}, "has a field 'uuid'.*uuid_field="),
        ({"type": Strict}, "forbid_unknown_fields"),
        ({"type": int}, "cannot be a message type"),
        ({"mapping": "modulo"}, "needs a key"),
        ({"content_type": "text/plain"}, "content_type"),
        ({"uuid_field": 'a"b'}, "uuid_field"),
    ],
)
def test_a_wrong_topic_is_refused_at_once(arguments, complaint):
    with pytest.raises(InvalidInput, match=complaint):
        Topic(**{"name": "clicks", "type": Click, **arguments})


def test_a_renamed_uuid_leaves_the_field_to_the_message():
    partitions = bound("orders", Order, uuid_field="_id")
    publisher = Publisher(transactional=False)
    publisher.add(partitions, Order("mine"))
    (data,) = publisher.take().values()
    assert list(json.loads(data)) == ["_id", "uuid"]
    (batch,) = partitions.framing.decode(partitions.framing.splitter("j", 0).push(data))
    assert batch.messages == [Order("mine")]
    assert batch.envelope(0).uuid.node == publisher.producer


def test_a_transaction_is_seen_only_after_its_ack():
    partitions, publisher = bound("clicks", Click), Publisher(transactional=True)
    (journal,) = partitions.journals
    publisher.add(partitions, Click("a", 0))
    publisher.add_all(partitions, [Click("a", n) for n in range(1, 50)])
    content = publisher.take()[journal]
    publisher.update_clock(0)
    publisher.add_encoded(journal, partitions.framing, b'{"user":"a","n":50}\n')
    content += publisher.take()[journal]
    assert Reader(content).run().numbers == []
    assert Reader(content + publisher.ack_intents()[journal]).run().numbers == list(range(51))
    assert publisher.ack_intents() == {}


def test_the_value_is_captured_at_the_call():
    partitions, publisher = bound("clicks", Click), Publisher(transactional=False)
    click = Click("a")

    def reuse():
        for click.n in range(3):
            yield click

    publisher.add_all(partitions, reuse())
    click.n = 9
    assert Reader(*publisher.take().values()).run().numbers == [0, 1, 2]
    assert publisher.ack_intents() == {}


@pytest.mark.parametrize(
    ("kind", "message", "complaint"),
    [
        (Click, {"user": "a"}, "holds Click messages, not dict"),
        (Click, Click("a", "one"), r"Expected `int`, got `str` - at `\$.n`"),
        (Click, Click("a", object()), "not a valid Click"),
        (dict, {"n": 1}, "lacks its key field 'user'"),
        (dict, {"user": "a", "uuid": "mine"}, "uuid_field="),
    ],
)
def test_a_refused_message_leaves_nothing(kind, message, complaint):
    partitions, publisher = bound("clicks", kind, key="user"), Publisher(transactional=True)
    with pytest.raises(InvalidInput, match=complaint):
        publisher.add(partitions, message)
    with pytest.raises(InvalidInput, match=complaint):
        publisher.add_all(partitions, [kind(user="a"), message])
    assert (publisher.pending_bytes, publisher.take(), publisher.ack_intents()) == (0, {}, {})


def test_positions_round_trip_as_text():
    position = Position({"b/part-000": 7, "a:b/part-000;x": 0})
    assert str(position) == "a:b/part-000;x:0,b/part-000:7"
    assert Position.parse(str(position)) == position
    assert Position.parse("") == {}
    assert position | {"b/part-000": 3, "c": 1} == {**position, "c": 1}
    for text in ("a", "a:-1", "a:1,", "a:" + "9" * 30):
        with pytest.raises(InvalidInput, match="journal:offset"):
            Position.parse(text)
