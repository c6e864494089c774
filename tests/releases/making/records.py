"""Single records of the formats that a dev folder does not hold, each in a file under `records`."""

import json

import msgspec

from gazette.broker.epochs import notes
from gazette.connectors.kafka import checkpoints
from gazette.connectors.postgres.messages import Messages
from gazette.connectors.postgres.mirror import Mirror
from gazette.fragment.stores import Stores
from gazette.spark import schema_of
from gazette.spark.lake import record
from gazette.spark.read.stream_offsets import to_json
from gazette.store.jsonfile.tables import MemoryTable
from gazette.store.undo import UndoLog
from gazette.testing import Harness
from tests.connectors.fakes import Database, ToDatabase, orders_topic
from tests.releases import records, shop


def mirror_rows():
    """Row 8 is of an earlier generation than row 7, and row 5 is in doubt."""
    table = MemoryTable(UndoLog())
    for generation, id in ((1, 8), (2, 7)):
        cursor = msgspec.structs.replace(records.POSTGRES, generation=generation)
        mirror = Mirror(table, cursor, Messages(records.ROWS))
        mirror.compare([((str(id),), {"id": id, "n": 2})], cursor.sweep.moment)
    mirror._doubt(("5",))
    return dict(table.scan(b"", None))


def sink_checkpoints():
    sink = ToDatabase(
        database := Database(), orders := orders_topic(partitions=1), dead_letters=True
    )
    with Harness(sink) as harness:
        harness.feed_raw(orders, records.SINK_INPUT)
    return database.checkpoints


def make(into):
    (folder := into / "records").mkdir()
    parts = dict(checkpoints.records_of("out-000", records.KAFKA_CHECKPOINT, 12))
    values = records.STRUCTS | {
        "kafka-checkpoint.msgpack": parts,
        "postgres-rows.msgpack": mirror_rows(),
        "sink-checkpoints.msgpack": sink_checkpoints(),
        "spark-columns.json": schema_of(shop.prices).jsonValue(),
        "sync.json": json.loads(record.pack(records.SYNC_SETTINGS, to_json(records.OFFSETS))),
    }
    for name, value in values.items():
        (folder / name).write_bytes(getattr(msgspec, name.partition(".")[2]).encode(value))
    notes.write(Stores(folder).get("file:///"), records.SEAL, [records.TAIL])
