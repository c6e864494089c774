"""What the samples of single records were made from, and so what they must decode to."""

import gazette
from gazette.allocator.whereabouts import Cause, Place, Sighting
from gazette.broker.epochs.records import Epoch, Seal
from gazette.connectors import bucket
from gazette.connectors.kafka import places
from gazette.connectors.kafka.records import Undecoded
from gazette.connectors.postgres import cursor as postgres
from gazette.consumer.deaths.record import Term
from gazette.consumer.deaths.suspects import Suspect
from gazette.consumer.setup.ranges import RangeRecord
from gazette.consumer.splitting.requests import Attempt, Wish
from gazette.ingest.ledger import Entry
from gazette.message.sequencing.rules import ProducerState
from gazette.protocol.labels import JSON_LINES
from gazette.spark.read.stream_offsets import Progress
from gazette.spark.write import commits
from gazette.spark.write.attempts import Tally

_PLACE = Place("consume", "clicks/part-000", 10, 20, 1)

SEAL = Seal("a1", 3, 7, b"\n\0", bytes.fromhex("fbf5f2a2875b3bb65b8e3b23e6cc01d58ca30447"), None)
TAIL = b"tail"
POSTGRES = postgres.Cursor(
    slot="gazette_in",
    token="0a1b2c",
    system="7001",
    table=16384,
    key=("id",),
    place=postgres.Place(900, 800, 77, 2),
    layout="ab",
    generation=2,
    scan=postgres.Scan(("7",), 1),
    sweep=postgres.Sweep(postgres.Moment(800, 77), b"7"),
)
STRUCTS = {
    "epoch.json": Epoch(5, 2, {"a1": "east#one"}, 3, -1, b"\n\0", {"b2": 3}, True, 9),
    "seal.json": Seal("a1", 3, 7, b"\n\0", SEAL.tail_sum, TAIL, "run", 4),
    "range.json": RangeRecord("80000000-ffffffff", 7, 15),
    "split.json": Wish("00000000-7fffffff", Attempt(9, "east", "one", 4), 12, True, "why"),
    "term.json": Term("t", 5, 6, "folder", [Suspect(_PLACE, 2, Cause.CRASH, "trace", True)]),
    "sighting.json": Sighting("key", "t", 1, 2, _PLACE, (_PLACE,), 1.5, 0.5),
    "ledger-request.json": Entry(1, "0c1f", "77aa", 0, 1798705040, 2, 90, 120, "1", True),
    "ledger-load.json": Entry(1, "fa14", "26-f0b7", 0, 1798705046, 600, 94, 136, "3", True, True),
    "ledger-receipt.json": Entry(1, "fa14.done", "26-f0b7", 0, 1798705046, 0, 94, 136, "0", True),
    "spark-commit.json": commits.Record(
        write=3, producers=[7], intents={"clicks/part-000": b"ack"}, tally=Tally(2, 99)
    ),
    "kafka-letter.json": Undecoded(b"k", b"7", [("a", None)], 1500, 2, 10),
    "kafka-cursor.msgpack": places.Cursor(
        1, "orders", "Xy", {2: places.Place(12, 10, places.mark_of(b"{}", 1714564800000))}
    ),
    "postgres-cursor.msgpack": POSTGRES,
    "bucket-cursor.msgpack": bucket.Cursor("clicks", b"\n\0", {"j": "1-2/name"}, {"j": 10**12}),
}
"""By the file's name, whose ending is the encoding."""

SYNC_SETTINGS = {"topic": "clicks", "key": ["id"], "time": None, "deleted": "gone"}
STATES = {9: ProducerState(5, 5), 7: ProducerState(1, 4, 60)}
OFFSETS = {"clicks/part-000": Progress(JSON_LINES, 0, 120, STATES, 10**12, "1-2/name")}
KAFKA_CHECKPOINT = bytes(range(8)) + (5).to_bytes(8) + b"\1saved"
SINK_INPUT = b'{"id":0,"user":"ann"}\nnot json\n'
ROWS = gazette.Topic("rows", dict)
