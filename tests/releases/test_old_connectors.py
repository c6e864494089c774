"""What connectors stored in version 1 of their formats still opens, and they carry on from it.

`connectors-1.json` was made by running this module. Never remake it to pass.
"""

import json
import tempfile
from pathlib import Path

from gazette.connectors import FileSource
from gazette.testing import Harness
from tests.connectors.fakes import Database, Order, ToDatabase, orders_topic

RECORDED = Path(__file__).with_name("connectors-1.json")
TABLES = ("source", "source-rows")
FILE = b"id,user\n0,ann\n1,bob\n"
LINES = b'{"id":0,"user":"ann"}\nnot json\n'

orders = orders_topic(partitions=1)


def test_a_file_source_carries_on(tmp_path):
    class Planted(FileSource):
        def _open_store(self, shard):
            store = super()._open_store(shard)
            restore = store.restore

            def plant():
                checkpoint = restore()
                store.begin()
                for name, rows in json.loads(RECORDED.read_text())["tables"].items():
                    for key, value in rows.items():
                        store.table(name).put(bytes.fromhex(key), bytes.fromhex(value))
                store.commit(checkpoint)
                return checkpoint

            store.restore = plant
            return store

    (tmp_path / "a.csv").write_bytes(FILE + b"2,eve\n")
    with Harness(Planted("files", into=orders, path=tmp_path)) as harness:
        harness.poll()
        assert harness.read(orders) == [Order(2, "eve")]


def test_a_sink_carries_on():
    recorded = json.loads(RECORDED.read_text())["checkpoints"]
    database = Database()
    with Harness(ToDatabase(database, orders, dead_letters=True)) as harness:
        harness.feed_raw(orders, LINES)
        database.reset()
        database.checkpoints = {shard: bytes.fromhex(text) for shard, text in recorded.items()}
        harness.restart()
        harness.feed(orders, Order(1, "bob"))
        assert database.rows == [Order(1, "bob")]
        harness.redrive()
        assert [letter.attempt for letter in harness.dead_letters()] == [2]


def record():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "a.csv").write_bytes(FILE)
        with Harness(FileSource("files", into=orders, path=folder)) as harness:
            harness.poll()
            rows = {name: harness.store().table(name).scan(b"", None) for name in TABLES}
    with Harness(ToDatabase(database := Database(), orders, dead_letters=True)) as harness:
        harness.feed_raw(orders, LINES)
    return {
        "tables": {name: {k.hex(): v.hex() for k, v in each} for name, each in rows.items()},
        "checkpoints": {shard: value.hex() for shard, value in database.checkpoints.items()},
    }


if __name__ == "__main__":
    RECORDED.write_text(json.dumps(record(), indent=1) + "\n")
