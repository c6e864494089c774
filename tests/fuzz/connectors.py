"""What other systems hand to connectors: records as bytes, and a sink's checkpoint."""

import json
import zlib
from pathlib import Path

import msgspec

import gazette
from gazette.connectors.batch import Encoder
from gazette.consumer.shard import Shard
from gazette.message.partitions import Partitions
from gazette.message.uuids import OUTSIDE
from tests.connectors.fakes import Database, ToDatabase
from tests.fuzz.target import Refusal, Target, words

TOPIC = gazette.Topic("any", dict)
ENCODER = Encoder(Partitions(TOPIC, TOPIC.journal_names()))


def check_records(data):
    """Each record is refused or becomes one message, whatever its neighbours are."""
    records = data.split(b"\0")
    frames, rejected = ENCODER.encode(records)
    assert set(rejected) == {i for i, each in enumerate(records) if ENCODER.encode([each])[1]}
    stamped, _ = TOPIC.framing.stamp(b"".join(frames.values()), 1 << 60, 1 << 40, OUTSIDE)
    messages = [TOPIC.framing.decode_one(line) for line in stamped.split(b"\n")[:-1]]
    assert messages == [json.loads(each) for i, each in enumerate(records) if i not in rejected]
    return not rejected


def check_checkpoint(data):
    sink = ToDatabase(database := Database(), TOPIC)
    store = sink._application().open_store(Shard("sink-000", "fqn", (), Path(), None))
    database.checkpoints["fqn"] = b"\1" + zlib.compress(data)
    with Refusal() as refused:
        store.restore()
    return not refused


TARGETS = [
    Target(
        "source-records",
        check_records,
        lambda: [b'{"a":1}\0{ }\0 {\n"b":"}\\n{"}\r\n', b'{"a":\0{}}\0{}{}', b'{"a":{}\n}\0{\r}'],
        words('{ } "uuid": \\n null'),
    ),
    Target(
        "sink-checkpoint",
        check_checkpoint,
        lambda: [msgspec.msgpack.encode((b"", {"table": {b"key": b"value"}})), b"\x92\xc4\1x\x80"],
    ),
]
