"""A `gazette dev` folder that a release was killed in, and a cluster that it stopped, carry on."""

import asyncio
import contextlib
import json

import pytest

import gazette
from gazette.consumer.admin.client import ShardClient
from gazette.etcd.client import EtcdClient
from gazette.journal.client import JournalClient
from gazette.message.ranges import WHOLE
from gazette.message.record.document import record_in
from gazette.protocol.extension_pb2 import SplitRequest, SplitResponse
from gazette.spark.read.stream_offsets import from_json
from tests.releases import shop
from tests.releases.apps import (
    APPLICATIONS,
    COMMITTED,
    USERS,
    Click,
    InJSON,
    clicks,
    gazctl,
    in_sql,
)
from tests.releases.history import unpack
from tests.releases.shop import BUYERS, Order, Price, Shop
from tests.support.brokers import BrokerCluster
from tests.support.dev import in_process_dev
from tests.support.etcd import RealEtcd
from tests.support.waiting import DEADLINE, eventually


async def noted(client, application, kind):
    notes = [note async for note in client.read(application.outputs[0]) if note.kind == kind]
    return {user: [note.n for note in notes if note.user == user] for user in USERS}


def for_each_user(numbers):
    return {user: list(numbers) for user in USERS}


@contextlib.asynccontextmanager
async def serving(application, broker, etcd):
    async with (
        gazette.serve(application, broker=broker, etcd=etcd, port=0) as address,
        gazette.AsyncClient(broker, consumer=address) as client,
    ):
        yield client, address


async def check_counting(client, application, position, count):
    """The position is of a click in the next minute, which closes the window that was held."""
    for user in USERS:
        asked = {"user": user, "after": position, "_timeout": DEADLINE}
        assert await client.query(application.count, **asked) == count

    async def has_noted_all():
        kinds = [await noted(client, application, kind) for kind in ("reminder", "minute")]
        return all(kind[user] for kind in kinds for user in USERS)

    await eventually(has_noted_all, "the timers and the windows")
    # A store that had started afresh would have counted from 1 again.
    assert await noted(client, application, "count") == for_each_user(range(1, count + 1))
    assert await noted(client, application, "reminder") == for_each_user([0])
    assert await noted(client, application, "minute") == for_each_user([count - 1])


@pytest.mark.parametrize("release", ["release-1", "release-2"])
async def test_counting_carries_on_in_a_dev_folder(release, tmp_path):
    unpack(f"{release}/dev.tar.xz", tmp_path)
    async with in_process_dev(tmp_path) as dev, gazette.AsyncClient(dev.broker_endpoint) as reader:
        position = await reader.publish(clicks, [Click(user, 60) for user in USERS])
        for application in APPLICATIONS:
            counts = await noted(reader, application, "count")
            assert counts == for_each_user(range(1, COMMITTED + 1))
            assert await noted(reader, application, "reminder") == for_each_user([])
            async with serving(application, dev.broker_endpoint, dev.etcd_endpoint) as (client, _):
                await check_counting(client, application, position, COMMITTED + 2)


async def test_all_else_in_the_second_releases_dev_folder_carries_on(tmp_path):
    async def notes_of(kind):
        return {n.user: n.n async for n in client.read(shop.notes) if n.kind == kind}

    async def spending():
        return [await client.query(Shop.spent, user=u, after=position) for u in BUYERS]

    async def has(what, wanted):
        return await what() == wanted

    async def named():
        return [row["user"] async for row in client.read(shop.names)]

    unpack("release-2/dev.tar.xz", tmp_path)
    async with gazette.AsyncClient(path=str(tmp_path / "dev/fragments")) as bucket:
        assert [price.item async for price in bucket.read(shop.prices)] == ["tea", "odd"]
    (tmp_path / "names").mkdir()
    (tmp_path / "names/a.csv").write_text(shop.NAMES + "2,eve\n")
    async with in_process_dev(tmp_path) as dev:
        broker, etcd = dev.broker_endpoint, dev.etcd_endpoint
        async with gazette.AsyncClient(broker) as client, JournalClient(broker) as journals:
            record = record_in([(await journals.get("prices/part-000")).spec])
            assert (record.key, set(record.schema["properties"])) == (("item",), {"item", "cents"})
            await shop.load_prices(broker, tmp_path)  # Its ledger has this file.
            assert len([price async for price in client.read(shop.prices)]) == 2
            # Most of these copies are known only by the pages of quiet producers.
            [journal] = shop.orders.journal_names()
            await journals.append(journal, b"".join([c.data async for c in journals.read(journal)]))
            await client.publish(shop.prices, Price("new", 100))
            position = await client.publish(shop.orders, [Order(u, "tea", 30) for u in BUYERS])

        async with serving(Shop, broker, etcd) as (client, _):
            await eventually(
                lambda: has(lambda: notes_of("gone"), dict.fromkeys(BUYERS, 0)), "expiry"
            )
            assert await spending() == [158, *[153] * 5]
            await gazctl(broker, "dead-letters redrive shop")
            await eventually(lambda: has(spending, [158, 253, *[153] * 4]), "the redrive")
            await client.publish(shop.orders, [Order(u, "tea", 3600) for u in BUYERS])
            hours = dict(zip(BUYERS, [52, 52, *[51] * 4], strict=True))
            await eventually(lambda: has(lambda: notes_of("hour"), hours), "the windows")

        async with serving(shop.name_files(tmp_path / "names"), broker, etcd) as (client, _):
            await eventually(lambda: has(named, ["ann", "bob", "eve"]), "the file's new row")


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

    unpack("release-1/dev.tar.xz", tmp_path)
    async with (
        in_process_dev(tmp_path) as dev,
        serving(Splittable, dev.broker_endpoint, dev.etcd_endpoint) as (client, address),
        ShardClient(address) as shards,
    ):
        await client.query(Splittable.counts)  # Both shards run.
        for index in range(2):
            shard = f"{released.name}-{index:03}"
            request = SplitRequest(shard=shard, key_range=str(WHOLE), action=SplitRequest.START)

            async def has_split(request=request):
                with contextlib.suppress(gazette.Unavailable):
                    return (await shards.split(request)).state == SplitResponse.SPLIT

            await eventually(has_split, "the split")
        position = await client.publish(clicks, [Click(user, 60) for user in USERS])
        parts = await client.query(Splittable.counts, after=position)
        assert len(parts) == 4
        assert list(map(sum, zip(*parts, strict=True))) == [COMMITTED + 2] * len(USERS)
        await check_counting(client, Splittable, position, COMMITTED + 2)


@contextlib.asynccontextmanager
async def first_releases_cluster(folder, how):
    """Today's brokers, on what that release left in etcd and the store. Yields two addresses."""
    unpack("release-1/cluster.tar.xz", folder)
    with RealEtcd() as etcd:
        async with EtcdClient([etcd.endpoint]) as client:
            for key, value in json.loads((folder / f"cluster/etcd-{how}.json").read_text()).items():
                await client.put(key, bytes.fromhex(value))
        store, prefix = folder / "cluster/store", "/gazette/cluster"
        async with BrokerCluster(etcd.endpoint, store, prefix=prefix) as brokers:
            await brokers.start("a")
            yield (await brokers.start("b")).endpoint, etcd.endpoint


async def check_cluster(broker, etcd, folder, *, accept_loss=False):
    async def check(application):
        async with serving(application, broker, etcd) as (client, address):
            async with ShardClient(address) as shards:
                for index in range(2 if accept_loss else 0):
                    await shards.accept_loss(f"{application.name}-{index:03}")
            await check_counting(client, application, position, COMMITTED + 1)

    async with gazette.AsyncClient(broker, patience=DEADLINE) as client:
        position = await client.publish(clicks, [Click(user, 60) for user in USERS])
    async with asyncio.TaskGroup() as tasks:
        for application in (*APPLICATIONS, InJSON, in_sql(folder / "cluster")):
            tasks.create_task(check(application))


async def test_counting_carries_on_in_a_cluster_whose_journals_were_suspended(tmp_path):
    async with first_releases_cluster(tmp_path, "suspended") as (broker, etcd):
        # `longer.py` has Spark itself go on from here.
        saved = (tmp_path / "cluster/checkpoint/offsets/0").read_text().splitlines()[-1]
        offsets = {name: each.offset for name, each in from_json(json.loads(saved)).items()}
        async with JournalClient(broker, patience=DEADLINE) as journals:
            assert offsets == {name: await journals.head(name) for name in clicks.journal_names()}
        await check_cluster(broker, etcd, tmp_path)
