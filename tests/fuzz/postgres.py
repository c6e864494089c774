"""What a PostgreSQL server sends: a slot's messages, and the text of arrays and of COPY's rows."""

import struct

from gazette.connectors.postgres.cursor import Place
from gazette.connectors.postgres.follower import Follower
from gazette.connectors.postgres.pgoutput import decode
from gazette.connectors.postgres.values import array_of, cells_of
from tests.fuzz.target import Refusal, Target, words

BETWEEN = b"\xff\xff"


def check_stream(data):
    follower = Follower(Place(5, 5), 5, 1, ("id",), None, lambda type_oid: str)
    with Refusal() as refused:
        for piece in data.split(BETWEEN):
            before = follower.place
            if (message := decode(piece)) is not None:
                follower.feed(message)
            assert follower.place.position >= before.position
            for change in follower.take():
                assert change.moment.lsn >= before.position
    return not refused


def streams():
    key, row = b"\0\2t\0\0\0\x017n", b"\0\2t\0\0\0\x018u"
    table = struct.pack(">I", 1)
    messages = [
        b"B" + struct.pack(">QqI", 10, 99, 3),
        b"Y\0\0\0\x19public\0mood\0",
        b"R" + table + b"public\0t\0d\0\2\1id\0" + bytes(8) + b"\0big\0" + bytes(8),
        b"I" + table + b"N" + key,
        b"U" + table + b"K" + key + b"N" + row,
        b"U" + table + b"N" + row,
        b"D" + table + b"K" + key,
        b"T" + table + b"\0" + table,
        b"C" + struct.pack(">BQQq", 0, 10, 20, 99),
    ]
    keepalive = b"k" + struct.pack(">Qq?", 30, 0, True)
    return [BETWEEN.join([*(b"w" + bytes(24) + message for message in messages), keepalive])]


def written(value):
    if isinstance(value, list):
        return "{" + ",".join(map(written, value)) + "}"
    return "NULL" if value is None else '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'


def check_texts(data):
    text = data.decode(errors="replace")
    escaped = text.replace("\\", "\\\\").replace("\t", "\\t").replace("\n", "\\n")
    assert cells_of(f"{escaped}\t\\N\n".encode()) == [text, None]
    with Refusal() as refused:
        array = array_of(str)(text)
    if not refused:
        assert array_of(str)(written(array)) == array
    return not refused


TARGETS = [
    Target("pgoutput", check_stream, streams, (BETWEEN,)),
    Target(
        "postgres-texts",
        check_texts,
        lambda: [rb'[0:1][1:2]={{a,NULL},{"b\"{,","\\"}}', b"{}"],
        words(r'{ } , " \ NULL \N'),
    ),
]
