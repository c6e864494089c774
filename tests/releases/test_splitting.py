"""State that the first release wrote can be split, and what a split has written still opens.

`split-1.json` has the tables of an upper half that has yet to sweep them. Never remake it to pass.
"""

import json
from datetime import timedelta
from pathlib import Path

import pytest

import gazette
from gazette.store import JSONFileStore
from gazette.testing import Harness
from tests.consumer.ownership.helpers import HIGH, LOW, never_swept, processors
from tests.layers.helpers import CLOSED, LATE, LEFT, SECOND, Closed, Event, around, windows
from tests.releases.test_old_layers import AFTER, LAYERS, RECORDED, feed, published

SPLIT = Path(__file__).with_name("split-1.json")
TABLES = ("key-range", "backlog", "dead-letters", "layer.windows", "timers")


def planting(application, tables):
    """Writes the rows as its shard starts, past all that would check them."""

    class Planting(application):
        def open_store(self, shard):
            store = super().open_store(shard)
            for name, rows in tables.items() if not store.restore().sources else ():
                for key, value in rows.items():
                    store.table(name).put(bytes.fromhex(key), bytes.fromhex(value))
            return store

    return Planting


@pytest.mark.parametrize("is_stalled", [False, True], ids=["swept", "only hidden"])
@pytest.mark.parametrize("name", LAYERS)
def test_the_first_releases_layers_are_divided(name, is_stalled):
    layer, recorded = LAYERS[name], json.loads(RECORDED.read_text())[name]
    application = planting(around(layer), {f"layer.{layer.name}": recorded["rows"]})
    with never_swept(is_stalled), Harness(application) as harness:
        while harness.store("a") is harness.store("b"):
            harness.split("a")
        feed(harness, AFTER, 100)
        assert sorted(published(harness), key=repr) == sorted(recorded["results"], key=repr)


class Gathering(around(windows(size=4 * SECOND), topics=(LEFT,))):
    dead_letters = True

    @gazette.batched(size=100, wait=timedelta(minutes=1))
    def consume_batch(self, txn, events):
        for event in events:
            self.consume(txn, event)
            txn.set_timer(event.key, txn.now + timedelta(hours=1))

    def on_timer(self, txn, key):
        txn.publish(LATE, Event(key, -1))

    def owner_key(self, key):
        return key


def test_a_half_carries_on_from_the_first_layout():
    class Upper(planting(Gathering, json.loads(SPLIT.read_text()))):
        shards_per_partition = 2

        def open_store(self, shard):
            return super().open_store(shard) if shard.key_range.begin else JSONFileStore(shard)

    with Harness(Upper) as harness:
        assert processors(harness)[1].dead_letters == 1
        harness.advance(timedelta(hours=2))
        assert harness.read(CLOSED) == [Closed(HIGH, 0, 4, (2, 3))]
        assert harness.read(LATE) == [Event(HIGH, 3, 5), Event(HIGH, -1)]


def record():
    with never_swept(), Harness(Gathering) as harness:
        harness.feed(LEFT, [Event(LOW, 1, 1), Event(HIGH, 1, 2)])
        harness.advance(timedelta(minutes=1))
        harness.split()
        harness.feed(LEFT, Event(HIGH, 10**15))  # No such time, so it becomes a dead letter.
        harness.advance(timedelta(minutes=1))
        harness.feed(LEFT, [Event(HIGH, 2, 3), Event(LOW, 50, 4), Event(HIGH, 3, 5)])
        store = harness.store(HIGH)
        return {
            name: {key.hex(): row.hex() for key, row in store.table(name).scan(b"", None)}
            for name in TABLES
        }


if __name__ == "__main__":
    SPLIT.write_text(json.dumps(record()) + "\n")
