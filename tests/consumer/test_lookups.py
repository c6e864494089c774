"""Lookups on a real broker. Their rules are in tests/layers/test_lookup.py."""

import asyncio
import threading
import time

import pytest

import gazette
from gazette.journal.client import JournalClient
from gazette.layers import lookup
from gazette.protocol.broker_pb2 import ApplyRequest
from gazette.store import RocksDBStore
from tests.consumer.replica.test_losses import accept, scene
from tests.consumer.replica.test_recovery import use_small_fragments
from tests.consumer.test_backfill import backfill, config_of
from tests.layers.test_lookup import Sale, Shop
from tests.support.consumers import failure_of, notes_of, running, settled
from tests.support.waiting import DEADLINE, eventually

__all__ = ["scene"]


def placing(app_name, shop_topic=None, **settings):
    class Placing(gazette.Application):
        name = app_name
        updates = shop_topic or gazette.Topic(f"{name}-shops", Shop, partitions=3, key="id")
        sales = gazette.Topic(f"{name}-sales", Sale, partitions=2, key="card")
        sources = (sales,)
        shops = gazette.Lookup("shops", updates, deleted="closed", **settings)
        cities = gazette.State("cities", list[str | None])

        def open_store(self, shard):
            return RocksDBStore(shard)

        async def consume(self, txn, sale):
            cities = self.cities.get(txn, sale.card, [])
            await asyncio.sleep(0)
            cities.append(getattr(self.shops.get(txn, sale.shop), "city", None))
            self.cities.set(txn, sale.card, cities)

        @gazette.query
        def seen(self, store) -> dict[str, list[str | None]]:
            return dict(self.cities.items(store))

        @gazette.query
        def city(self, store, shop: int) -> str | None:
            return getattr(self.shops.get(store, shop), "city", None)

    return Placing


def sales(shop):
    return [Sale(card, shop) for card in "abcd"]


async def seen_by(client, app, after):
    first, second = await client.query(app.seen, after=after)
    assert first
    assert second
    [cities] = {tuple(cities) for cities in (first | second).values()}
    return list(cities)


async def test_it_is_caught_up_before_input_in_a_backfill_and_each_term_and_kept_current(dev):
    app = placing("caught-up")
    async with gazette.AsyncClient(dev.broker) as client:
        await client.publish(app.sales, sales(1))
        await client.publish(app.updates, [Shop(n % 50, str(n)) for n in range(20_000)])
        assert (await backfill(app, config_of(dev))).messages == 4
        await client.publish(app.sales, sales(1))
        await client.publish(app.updates, [Shop(n % 50, f"later {n}") for n in range(5000)])
    async with JournalClient(dev.broker) as journals:  # Its end will never come.
        await journals.append(app.updates.journal_names()[0], b'{"id":')

    async with running(app, dev) as client:
        assert await client.query(app.city, shop=1) == ["later 4951"] * 2
        async with JournalClient(dev.broker) as journals:
            await journals.append(app.updates.journal_names()[0], b'99, "closed": true}\n')
        position = await client.publish(app.updates, Shop(1, closed=True))
        assert await client.query(app.city, shop=1, after=position) == [None] * 2
        cities = await seen_by(client, app, await client.publish(app.sales, sales(1)))
    assert cities == ["19951", "later 4951", None]


async def test_the_status_tells_of_a_slow_catch_up_and_a_journal_may_join_a_selector(dev):
    may_go_on = threading.Event()
    selector = gazette.Topic.from_selector("prefix=regions/", Shop)
    app = placing("joined", selector, key=lambda shop: may_go_on.wait(DEADLINE) and shop.id)
    async with gazette.AsyncClient(dev.broker) as client:
        await client.publish(gazette.Topic("regions/north", Shop), Shop(1, "Oslo"))

    async with running(app, dev) as client:

        async def is_told():
            return "it is catching up with the lookup 'shops'" in await notes_of(client)

        try:
            await eventually(is_told, "the status")
        finally:
            may_go_on.set()
        assert await client.query(app.city, shop=1) == ["Oslo"] * 2
        position = await client.publish(gazette.Topic("regions/south", Shop), Shop(1, "Rome"))
        assert await client.query(app.city, shop=1, after=position) == ["Rome"] * 2


@pytest.mark.parametrize("is_cut_short", [False, True])
async def test_a_table_is_built_anew_once_a_journal_has_left(dev, monkeypatch, is_cut_short):
    name = f"left-{is_cut_short}".lower()
    app = placing(name, gazette.Topic.from_selector(f"prefix={name}-regions/", Shop), key="id")
    north, south = (gazette.Topic(f"{name}-regions/{each}", Shop) for each in ("north", "south"))

    async def cities(client):
        return [await client.query(app.city, shop=shop) for shop in range(1, 6)]

    async with gazette.AsyncClient(dev.broker) as client:
        await client.publish(north, [Shop(1, "Oslo"), Shop(2, "Oslo")])
        await client.publish(south, Shop(1, closed=True))
        await client.publish(south, [Shop(shop, "Rome") for shop in range(2, 6)])
    async with running(app, dev) as client:
        assert await cities(client) == [[None] * 2] + [["Rome"] * 2] * 4
    async with JournalClient(dev.broker) as journals:
        (journal,) = south.journal_names()
        await journals.apply([ApplyRequest.Change(delete=journal, expect_mod_revision=-1)])

    monkeypatch.setattr(lookup, "_WIPED_AT_ONCE", 1)
    if is_cut_short:
        await stop_after_one_commit_of_a_wipe(app, dev, monkeypatch)
    async with running(app, dev) as client:
        assert await cities(client) == [["Oslo"] * 2] * 2 + [[None] * 2] * 3


async def stop_after_one_commit_of_a_wipe(app, dev, monkeypatch):
    wipe, flush, flushed = lookup._Copy.wipe, lookup._Copy.flush, []

    def wipe_once(self, begin):
        if self._wiped == b"k":
            return wipe(self, begin)
        begin()
        time.sleep(0.01)  # It never ends, and need not spin.
        return True

    with monkeypatch.context() as patch:
        patch.setattr(lookup._Copy, "wipe", wipe_once)
        patch.setattr(lookup._Copy, "flush", lambda *both: flushed.append(flush(*both) or both[0]))
        async with running(app, dev):  # A second commit begins only once the first is durable.
            await eventually(lambda: any(flushed.count(copy) > 1 for copy in flushed), "commits")


async def test_an_update_overtakes_a_backlog_of_input(dev):
    class Slow(placing("overtaken")):
        concurrency = 2

        async def consume(self, txn, sale):
            await asyncio.sleep(0.05)

    async with running(Slow, dev) as client:
        await client.publish(Slow.sales, sales(1) * 20_000)  # Half an hour's worth.
        position = await client.publish(Slow.updates, Shop(1, "Oslo"))
        assert await client.query(Slow.city, shop=1, after=position) == ["Oslo"] * 2


async def test_a_query_follows_a_write_through_the_application_that_feeds_the_table(dev):
    app = placing("fed")

    class Registry(gazette.Application):
        name, sources, outputs = "registry", [gazette.Topic("openings", Shop)], [app.updates]

        async def consume(self, txn, shop):
            await asyncio.sleep(0.3)
            txn.publish(app.updates, shop)

    async with running(Registry, dev), running(app, dev) as client:
        position = await client.publish(Registry.sources[0], Shop(1, "Oslo"))
        assert await client.query(app.city, shop=1, after=position) == ["Oslo"] * 2


async def test_a_table_whose_oldest_messages_are_gone_needs_that_loss_accepted(scene):
    app = placing("expired", gazette.Topic("expired-shops", Shop, key="id"))
    app.sources = (gazette.Topic("expired-sales", Sale),)
    (journal,) = app.updates.journal_names()
    async with gazette.AsyncClient(scene.broker) as client:
        for number in (1, 2):
            await client.publish(app.updates, Shop(number, "Oslo"))
            await scene.store(journal)
    await use_small_fragments(scene.journals, journal)
    for path in (scene.folder / journal).glob(f"{0:016x}-*"):
        path.unlink()
    await eventually(lambda: scene.journals.gaps(journal), "the broker to notice")

    async with running(app, scene) as client:
        assert "the lookup will lack them" in await failure_of(client)
        assert await accept(client, app)
        await settled(client)
        assert [(await client.query(app.city, shop=n))[0] for n in (1, 2)] == [None, "Oslo"]
