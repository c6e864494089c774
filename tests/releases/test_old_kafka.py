"""What the Kafka connectors store, in the bytes of version 1 of each format."""

from pathlib import Path

import msgspec
import pytest

import gazette
from gazette.connectors.kafka import checkpoints, places
from gazette.connectors.kafka.claim import Claim
from gazette.connectors.kafka.records import Undecoded

CURSOR = (
    b"\x84\xa6format\x01\xa5topic\xa6orders\xa8topic_id\xa2Xy"
    b"\xa6places\x81\x02\x93\x0c\n\xce\xb4\x115\x06"
)
CHECKPOINT = {
    b"out-000/0": b"\x94\x01\x02\xce\xcfXG\x15\xc4\x0c"
    b"\x00\x01\x02\x03\x04\x05\x06\x07\x00\x00\x00\x00",
    b"out-000/1": b"\x94\x01\x02\xce\xcfXG\x15\xc4\n\x00\x00\x00\x05\x01saved",
}
LETTER = (
    b'{"format":"kafka-record 1","key":"aw==","value":"Nw==","headers":[["a",null]],'
    b'"milliseconds":1500,"partition":2,"offset":10}'
)


def test_a_sources_cursor():
    cursor = msgspec.msgpack.decode(CURSOR, type=places.Cursor)
    places.check_same_topic(cursor, "orders", "Xy")
    assert cursor.places == {2: places.Place(12, 10, places.mark_of(b"{}", 1714564800000))}
    with pytest.raises(gazette.DataError, match="upgrade"):
        places.check_same_topic(msgspec.structs.replace(cursor, format=2), "orders", "Xy")


def test_a_sinks_checkpoint():
    shard = gazette.Shard("out-000", "/out-000", (), Path(), None)
    stored = checkpoints.assemble(shard.id, CHECKPOINT)
    claim = Claim(shard, "topic", stored, None)
    assert claim.checkpoint == b"saved"
    assert claim.wrap(b"next") == bytes(range(8)) + (6).to_bytes(8) + b"\0next"
    later = {key: b"\x94\x02" + value[2:] for key, value in CHECKPOINT.items()}
    with pytest.raises(gazette.DataError, match="upgrade"):
        checkpoints.assemble(shard.id, later)


def test_a_dead_letters_record():
    assert Undecoded.in_letter(LETTER) == Undecoded(b"k", b"7", [("a", None)], 1500, 2, 10)
