"""Avro frames of version 1: two types in a transaction, one aborted, and one without a UUID."""

from pathlib import Path

from gazette.message.framing.avro_frames import AvroFrames
from tests.message.helpers import Reader

JOURNAL = Path(__file__).with_name("avro-1.frames").read_bytes()


def test_frames_of_version_1_give_their_committed_messages():
    framing = AvroFrames(dict)
    pieces = Reader(JOURNAL, framing=framing, chunk=50).run().pieces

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
