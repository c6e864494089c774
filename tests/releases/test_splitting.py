"""State that the first release wrote can be split, and what a split has written still opens.

`split-1.json` has the tables of an upper half that has yet to sweep them. Never remake it to pass.
"""

import contextlib
import json
import tarfile
from datetime import timedelta
from pathlib import Path

import pytest

import gazette
from gazette.consumer.admin.client import ShardClient
from gazette.message.ranges import WHOLE
from gazette.protocol.extension_pb2 import SplitRequest, SplitResponse
from gazette.store import JSONFileStore
from gazette.testing import Harness
from tests.consumer.ownership.helpers import HIGH, LOW, never_swept, processors
from tests.layers.helpers import CLOSED, LATE, LEFT, SECOND, Closed, Event, around, windows
from tests.releases.apps import APPLICATIONS, COMMITTED, USERS, Click, clicks
from tests.releases.test_old_folders import ARCHIVES, for_each_user, noted
from tests.releases.test_old_layers import AFTER, LAYERS, RECORDED, feed, published
from tests.support.dev import in_process_dev
from tests.support.waiting import eventually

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


@pytest.mark.parametrize("released", APPLICATIONS)
async def test_the_first_releases_stores_are_split(released, tmp_path):
    class Splittable(released):
        def consume(self, txn, click):
            self.note(txn, "count", click.user, self.add_one(txn.store, click.user))
            self.minutes.add(txn, click)

        def owner_key(self, key):
            return key

        def on_split(self, txn, owns):
            if released.name == "in-sqlite":
                txn.store.db.conn.create_function("owns", 1, owns)
                txn.store.db.execute("DELETE FROM clicks WHERE NOT owns(user)")

        @gazette.query
        def counts(self, store) -> list[int]:
            return [self.count(store, user) for user in USERS]

    with tarfile.open(ARCHIVES[0]) as tar:
        tar.extractall(tmp_path, filter="data")
    async with (
        in_process_dev(tmp_path) as dev,
        gazette.serve(Splittable, broker=dev.broker_endpoint, etcd=dev.etcd_endpoint, port=0) as at,
        gazette.AsyncClient(dev.broker_endpoint, consumer=at) as client,
        ShardClient(at) as shards,
    ):
        await client.query(Splittable.counts)  # Both shards run.
        for index in range(2):
            shard = f"{released.name}-{index:03}"
            request = SplitRequest(shard=shard, key_range=str(WHOLE), action=SplitRequest.START)

            async def has_split(request=request):
                with contextlib.suppress(gazette.Unavailable):
                    return (await shards.split(request)).state == SplitResponse.SPLIT

            await eventually(has_split, "the split")
        # A click in the next minute closes the window that the folder holds.
        position = await client.publish(clicks, [Click(user, 60) for user in USERS])
        parts = await client.query(Splittable.counts, after=position)
        assert len(parts) == 4
        assert list(map(sum, zip(*parts, strict=True))) == [COMMITTED + 2] * len(USERS)

        async def have_closed():
            return all((await noted(client, released, "minute")).values())

        await eventually(have_closed, "the windows")
        assert await noted(client, released, "minute") == for_each_user([COMMITTED + 1])
        assert await noted(client, released, "reminder") == for_each_user([0])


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
