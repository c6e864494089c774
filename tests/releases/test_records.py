"""Single records that the second release wrote still decode, and later versions are refused."""

import json
from pathlib import Path

import msgspec
import pytest
from pyspark.sql.pandas.types import to_arrow_schema
from pyspark.sql.types import StructType

import gazette
from gazette.broker.epochs import notes
from gazette.connectors.kafka import checkpoints, places
from gazette.connectors.kafka.claim import Claim
from gazette.connectors.kafka.records import Undecoded
from gazette.connectors.postgres.messages import Messages
from gazette.connectors.postgres.mirror import Mirror
from gazette.fragment.stores import Stores
from gazette.ingest.ledger import Entry, unfinished
from gazette.message.framing.avro_frames import AvroFrames
from gazette.message.record.document import record_in
from gazette.protocol.broker_pb2 import JournalSpec
from gazette.protocol.labels import label_set
from gazette.spark.columns.declared import declarations_of
from gazette.spark.lake import record
from gazette.spark.read.stream_offsets import from_json
from gazette.store.jsonfile.tables import MemoryTable
from gazette.store.undo import UndoLog
from gazette.testing import Harness
from tests.connectors.fakes import Database, Order, ToDatabase, orders_topic
from tests.message.helpers import Reader
from tests.releases import records
from tests.releases.history import SAMPLES

FOLDER = SAMPLES / "release-2/records"


def stored(name, kind=object):
    return getattr(msgspec, name.partition(".")[2]).decode((FOLDER / name).read_bytes(), type=kind)


@pytest.mark.parametrize("name", records.STRUCTS)
def test_a_record_decodes_to_what_it_was_made_from(name):
    assert stored(name, type(records.STRUCTS[name])) == records.STRUCTS[name]


@pytest.mark.parametrize("name", ["postgres-cursor.msgpack", "bucket-cursor.msgpack"])
def test_a_later_cursor_is_refused(name):
    with pytest.raises(msgspec.ValidationError, match="version"):
        later = msgspec.msgpack.encode(stored(name) | {"version": 2})
        msgspec.msgpack.decode(later, type=type(records.STRUCTS[name]))


def test_a_load_is_unfinished_until_its_receipt():
    entries = [stored(f"ledger-{kind}.json", Entry) for kind in ("request", "load", "receipt")]
    assert unfinished(entries[:2]) == [entries[1]]
    assert unfinished(entries) == []


def test_a_seal_in_the_store():
    seal, tail = notes.read(Stores(FOLDER).get("file:///"), records.SEAL.token)
    assert (seal, b"".join(tail())) == (records.SEAL, records.TAIL)


def test_a_later_topic_record_is_refused():
    spec = JournalSpec(name="a/part-000", labels=label_set({"gazette-streams/record-v2": "00-x"}))
    with pytest.raises(gazette.DataError, match=r"record-v2.*upgrade"):
        record_in([spec])


def test_a_kafka_sources_cursor_and_letter():
    cursor = stored("kafka-cursor.msgpack", places.Cursor)
    places.check_same_topic(cursor, "orders", "Xy")
    with pytest.raises(gazette.DataError, match="upgrade"):
        places.check_same_topic(msgspec.structs.replace(cursor, format=2), "orders", "Xy")
    letter = (FOLDER / "kafka-letter.json").read_bytes()
    assert Undecoded.in_letter(letter) == records.STRUCTS["kafka-letter.json"]
    with pytest.raises(gazette.DataError, match="upgrade"):
        Undecoded.in_letter(letter.replace(b"record 1", b"record 2"))


def test_a_kafka_sinks_checkpoint():
    shard = gazette.Shard("out-000", "/out-000", (), Path(), None)
    parts = stored("kafka-checkpoint.msgpack")
    claim = Claim(shard, "topic", checkpoints.assemble(shard.id, parts), None)
    assert claim.checkpoint == b"saved"
    assert claim.wrap(b"next") == bytes(range(8)) + (6).to_bytes(8) + b"\0next"
    later = {key: b"\x94\x02" + value[2:] for key, value in parts.items()}
    with pytest.raises(gazette.DataError, match="upgrade"):
        checkpoints.assemble(shard.id, later)


def test_a_postgres_sources_mirror_in_the_middle_of_its_work():
    table = MemoryTable(UndoLog())
    for name, row in stored("postgres-rows.msgpack").items():
        table.put(name, row)
    mirror = Mirror(table, records.POSTGRES, Messages(records.ROWS))
    assert mirror.next_doubts([]) == [("5",)]
    mirror.sweep(records.POSTGRES.sweep)
    (message,) = map(json.loads, mirror.batch().messages)
    assert (message["id"], message["n"], message["_op"]) == (8, 2, "delete")


def test_a_sink_carries_on():
    database, orders = Database(), orders_topic(partitions=1)
    with Harness(ToDatabase(database, orders, dead_letters=True)) as harness:
        harness.feed_raw(orders, records.SINK_INPUT)
        database.reset()
        database.checkpoints = stored("sink-checkpoints.msgpack")
        harness.restart()
        harness.feed(orders, Order(1, "bob"))
        assert database.rows == [Order(1, "bob")]
        harness.redrive()
        assert [letter.attempt for letter in harness.dead_letters()] == [2]
        database.checkpoints = {k: b"\2" + value[1:] for k, value in database.checkpoints.items()}
        with pytest.raises(gazette.DataError, match="not one that this release reads"):
            harness.restart()


def test_a_synced_tables_position():
    text, settings = (FOLDER / "sync.json").read_text(), records.SYNC_SETTINGS
    offsets = from_json(saved := record.unpack(text, settings, "table t"))
    assert offsets == records.OFFSETS
    assert list(offsets["clicks/part-000"].states) == list(records.STATES)
    with pytest.raises(gazette.InvalidInput, match="topic='clicks', not 'views'"):
        record.unpack(text, settings | {"topic": "views"}, "table t")
    with pytest.raises(gazette.DataError, match="synced in format 2"):
        record.unpack(text.replace('"version":1', '"version":2'), settings, "table t")
    with pytest.raises(gazette.DataError, match="has version 2"):
        from_json(saved | {"version": 2})


def test_what_a_columns_metadata_declares():
    cents = to_arrow_schema(StructType.fromJson(stored("spark-columns.json"))).field("cents")
    assert [(d["field"]["type"], d["required"]) for d in declarations_of(cents)] == [
        ("integer", True)
    ]


def test_avro_frames_give_their_committed_messages():
    """Two types in a transaction, one that was aborted, and a frame without a UUID."""
    framing = AvroFrames(dict)
    journal = (SAMPLES / "release-2/avro.frames").read_bytes()
    pieces = Reader(journal, framing=framing, chunk=50).run().pieces

    assert [m for piece in pieces for batch in framing.decode(piece) for m in batch.messages] == [
        {
            "id": 7,
            "uuid": "00000000-0000-0000-0000-000000000009",
            "at": "2030-01-02T12:00:00.000005Z",
            "local": "2030-01-02T12:00:00.000005",
            "day": "2030-01-02",
            "price": "1.10",
            "raw": "AP8=",
            "colour": "dark red",
            "home": {"x": 1.0},
            "places": {"a": [{"x": 2.5}]},
            "extra": {"k": [1, None]},
        },
        {"user": "ann", "n": 2**70},
        {"user": "by hand", "paid": True, "note": None},
    ]
