"""What version 1 of PostgresSource stored still opens."""

import json

import msgspec
import pytest

import gazette
from gazette.connectors.postgres.cursor import Cursor, Moment, Place, Scan, Sweep
from gazette.connectors.postgres.messages import Messages
from gazette.connectors.postgres.mirror import Mirror
from gazette.store.jsonfile.tables import MemoryTable
from gazette.store.undo import UndoLog

CURSOR = bytes.fromhex(
    "8ba776657273696f6e01a4736c6f74aa67617a657474655f696ea5746f6b656ea6306131623263a673797374656d"
    "a437303031a57461626c65cd4000a36b657991a26964a5706c61636584a8706f736974696f6ecd0384a46c617374"
    "cd0320a474696d654da4646f6e6502a66c61796f7574a26162aa67656e65726174696f6e02a47363616e82a56166"
    "74657291a137a4726f777301a5737765657082a66d6f6d656e7482a36c736ecd0320a474696d654da57374617274"
    "c40137"
)
ROWS = {
    b"r7\0": b'\0\0\0\2{"id":7,"n":1}',
    b"r8\0": b'\0\0\0\1{"id":8,"n":2}',
    b"d5\0": b"\0\0\0\2",
}


def test_a_cursor_and_a_mirror_in_the_middle_of_their_work():
    cursor = msgspec.msgpack.decode(CURSOR, type=Cursor)
    assert (cursor.slot, cursor.system, cursor.table) == ("gazette_in", "7001", 16384)
    assert (cursor.token, cursor.key, cursor.layout) == ("0a1b2c", ("id",), "ab")
    assert (cursor.place, cursor.scan) == (Place(900, 800, 77, 2), Scan(("7",), 1))
    assert cursor.sweep == Sweep(Moment(800, 77), b"7")
    table = MemoryTable(UndoLog())
    for name, row in ROWS.items():
        table.put(name, row)
    mirror = Mirror(table, cursor, Messages(gazette.Topic("rows", dict)))
    assert mirror.next_doubts([]) == [("5",)]
    mirror.sweep(cursor.sweep)
    (message,) = map(json.loads, mirror.batch().messages)
    assert (message["id"], message["n"], message["_op"]) == (8, 2, "delete")


def test_a_later_version_is_refused():
    with pytest.raises(msgspec.ValidationError, match="version"):
        msgspec.msgpack.decode(CURSOR.replace(b"version\1", b"version\2"), type=Cursor)
