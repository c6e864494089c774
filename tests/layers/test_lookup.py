import asyncio
import itertools
from datetime import timedelta

import pytest

import gazette
from gazette.errors import DataError, InvalidInput
from gazette.layers import rows
from gazette.message.partitions import Partitions
from gazette.message.publisher import Publisher
from gazette.message.uuids import CONTINUE, TICK, clock_at
from gazette.store import JSONFileStore, RocksDBStore
from tests.layers.test_state import open_store, postgres

__all__ = ["open_store", "postgres"]


class Shop(gazette.Message):
    id: int
    city: str = ""
    closed: bool = False


class Sale(gazette.Message):
    card: str
    shop: int
    city: str | None = None


SHOPS = gazette.Topic("shops", Shop, partitions=3, key="id")
SALES = gazette.Topic("sales", Sale, partitions=2, key="card")
PLACED = gazette.Topic("placed", Sale)


def placing(lookup, open_store=JSONFileStore, **attributes):
    class Placing(gazette.Application):
        name, sources, outputs, shops = "placing", [SALES], [PLACED], lookup

        def open_store(self, shard):
            return open_store(shard)

        def consume(self, txn, sale):
            if isinstance(self.shops, gazette.Lookup):
                sale.city = self.shops.get(txn, sale.shop, Shop(0, "nowhere")).city
            txn.publish(PLACED, sale)

        @gazette.query
        def city(self, store, shop: int) -> str | None:
            return getattr(self.shops.get(store, shop), "city", None)

    return type("Placing", (Placing,), attributes)


def shops(topic=SHOPS, **settings):
    return gazette.Lookup("shops", topic, **{"deleted": "closed"} | settings)


def test_every_shard_sees_the_latest_of_every_partition_in_any_store(gazette_harness, open_store):
    harness = gazette_harness(app := placing(shops(), open_store))
    harness.feed(SHOPS, [Shop(n, city) for city in ("Oslo", "Rome") for n in range(6)])
    harness.restart()
    harness.feed(SHOPS, [Shop(1, closed=True), Shop(2, closed=True), Shop(2, "Bern")])
    for _ in range(2):
        found = [harness.query(app.city, shop=n) for n in range(7)]
        assert found == [[city] * 2 for city in ("Rome", None, "Bern", *["Rome"] * 3, None)]
        harness.restart()


def test_outputs_are_the_same_through_a_crash_at_every_step(gazette_harness):
    harness = gazette_harness(placing(shops()))
    for shop in (Shop(1, "Oslo"), Shop(1, closed=True)):
        harness.feed(SHOPS, shop)
        harness.feed(SALES, Sale("a", 1))
    assert [sale.city for sale in harness.read(PLACED)] == ["Oslo", "nowhere"]
    assert harness.check_crashes()


def test_one_may_be_added_dropped_and_added_again_and_is_whole_each_time(gazette_harness):
    history = gazette.Lookup("history", SHOPS)
    harness = gazette_harness(placing(None, other=history))
    harness.feed(SHOPS, Shop(1, "Oslo"))
    harness.feed(SALES, Sale("a", 1))
    for layer in (shops(), gazette.Dropped("shops"), None, shops()):
        harness.restart(placing(layer, other=history))
        harness.feed(SALES, Sale("a", 1))
    assert [sale.city for sale in harness.read(PLACED)] == [None, "Oslo", None, None, "Oslo"]
    for changed in (shops(key="city"), shops(deleted=None), None):
        with pytest.raises(DataError, match="holds open state of the layer 'shops'"):
            harness.restart(placing(changed, other=history))
    harness.restart(placing(shops(key=lambda shop: shop.id), other=history))


def test_a_source_may_be_a_lookup_too_and_a_timer_reads_it(gazette_harness):
    class Echo(placing(shops())):
        sources = (SHOPS,)

        def consume(self, txn, shop):
            txn.set_timer(str(shop.id), txn.now + timedelta(seconds=1))

        def on_timer(self, txn, key):
            txn.publish(PLACED, Sale("", int(key), self.shops.get(txn, 5 - int(key)).city))

    harness = gazette_harness(Echo)
    harness.feed(SHOPS, [Shop(n, str(n)) for n in range(6)])
    harness.advance(timedelta(seconds=1))
    assert sorted((s.shop, s.city) for s in harness.read(PLACED)) == [
        (n, str(5 - n)) for n in range(6)
    ]


def stamped(topic, second, shop, flags=0):
    clock = clock_at((1_900_000_000 + second) * 10**9) - TICK
    return topic.framing.stamp(topic.framing.encode(shop), clock, second + 1, flags)[0]


@pytest.mark.parametrize("order", [*itertools.permutations(range(3))][::2])
def test_a_key_in_several_partitions_ends_the_same_in_whatever_order_they_are_read(
    gazette_harness, order
):
    topic = gazette.Topic("shops", Shop, partitions=3, content_type="text/csv")
    partitions = [
        [(1, Shop(1, "Oslo")), (9, Shop(2, "Oslo")), (2, Shop(2, "Rome"))],
        [(5, Shop(1, closed=True)), (4, Shop(2, "Bern")), (3, Shop(3, closed=True))],
        [(6, Shop(3, "Riga")), (0, Shop(1, "Riga"))],
    ]
    harness = gazette_harness(app := placing(shops(topic, key="id")))
    for index in order:
        content = b"".join(stamped(topic, *each) for each in partitions[index])
        harness.feed_raw(topic, content, partition=index)
    # Added last, this reads all the partitions in one transaction.
    late = gazette.Lookup("late", topic, key="id", deleted="closed")
    for code in (None, placing(late, other=app.shops)):
        harness.restart(code)
        assert [harness.query(app.city, shop=n)[0] for n in (1, 2, 3)] == [None, "Rome", "Riga"]


def test_a_message_in_the_wrong_partition_or_uncommitted_does_not_override(gazette_harness):
    harness = gazette_harness(app := placing(shops()))
    for partition, second in enumerate((5, 7, 6)):
        harness.feed_raw(SHOPS, stamped(SHOPS, second, Shop(1, str(second))), partition=partition)
        harness.restart()
    harness.feed_raw(SHOPS, stamped(SHOPS, 8, Shop(1, "pending"), CONTINUE), partition=1)
    assert harness.query(app.city, shop=1) == ["7", "7"]
    harness.feed_raw(SHOPS, '{"id": 1, "city": "by hand"}\n')
    assert harness.query(app.city, shop=1) == ["by hand"] * 2


def test_a_bad_message_stops_the_shard_or_becomes_a_dead_letter(gazette_harness):
    topic = gazette.Topic("shops", dict, key=("id", "part"))
    lines = '{"id": 1, "part": [2]}\nbroken\n{"id": 3}\n{"id": 4, "part": 5, "closed": true}\n'
    with pytest.raises(DataError, match=r"shops/part-000 at offset 23: .*dead_letters = True"):
        gazette_harness(placing(shops(topic))).feed_raw(topic, lines)

    harness = gazette_harness(app := placing(shops(topic), dead_letters=True))
    harness.feed_raw(topic, lines)
    store = harness.store("a")
    assert app.shops.get(store, (1, (2,))) == {"id": 1, "part": [2]}
    assert app.shops.get(store, (4, 5)) is None
    assert [letter.offset for letter in harness.dead_letters()] == [23, 30] * 2
    harness.redrive()
    assert {"publish it again" in letter.error for letter in harness.dead_letters()} == {True}


def test_mistakes_are_refused_at_the_start(gazette_harness):
    with pytest.raises(InvalidInput, match="has no key, so give"):
        gazette.Lookup("placed", PLACED)
    with pytest.raises(InvalidInput, match="deleted 'gone' is not a field of Shop"):
        shops(deleted="gone")
    app = placing(None, __init__=lambda self: setattr(self, "shops", shops()))
    with pytest.raises(InvalidInput, match="not set in __init__"):
        gazette_harness(app).restart()


def test_async_handlers_read_it_and_one_that_fails_undoes_no_update(gazette_harness, open_store):
    async def consume(self, txn, sale):
        await asyncio.sleep(1)
        txn.publish(PLACED, Sale(sale.card, sale.shop, self.shops.get(txn, sale.shop).city))

    settings = {"consume": consume, "concurrency": 4, "dead_letters": True}
    harness = gazette_harness(placing(None, open_store, **settings | {"consume": lambda *_: None}))
    harness.restart(placing(shops(), open_store, **settings))
    harness.feed(SHOPS, Shop(1, "Oslo"))
    for _ in range(2):
        harness.feed(SALES, [Sale("a", 1), Sale("b", 2), Sale("c", 1)])
        harness.restart()
    assert [sale.city for sale in harness.read(PLACED)] == ["Oslo"] * 4
    assert len(harness.dead_letters()) == 2


def test_updates_alone_call_no_hook(gazette_harness):
    calls = []
    hooks = {name: lambda *_, name=name: calls.append(name) for name in ("begin", "finalize")}
    harness = gazette_harness(placing(shops(), **hooks))
    harness.feed(SHOPS, Shop(1, "Oslo"))
    harness.feed(SALES, Sale("a", 1))
    assert calls == ["begin", "finalize"]


def test_a_transaction_that_is_open_across_a_restart_applies_once_it_commits(gazette_harness):
    topic, upstream = gazette.Topic("shops", Shop, key="id"), Publisher(transactional=True)
    (journal,) = topic.journal_names()
    harness = gazette_harness(app := placing(shops(topic)))
    upstream.add(Partitions(topic, [journal]), Shop(1, "Oslo"))
    harness.feed_raw(topic, upstream.take()[journal] + b'{"id": 2, "city": "Rome"}\n')
    harness.restart()
    assert [harness.query(app.city, shop=n)[0] for n in (1, 2)] == [None, "Rome"]
    harness.feed_raw(topic, upstream.ack_intents()[journal])
    assert [harness.query(app.city, shop=n)[0] for n in (1, 2)] == ["Oslo", "Rome"]


def test_a_table_with_no_keys_left_still_refuses_other_settings(gazette_harness):
    topic = gazette.Topic("shops", Shop, key="id")
    harness = gazette_harness(placing(shops(topic)))
    harness.feed(topic, Shop(1, closed=True))
    with pytest.raises(DataError, match="its deleted was 'closed' and is now None"):
        harness.restart(placing(shops(topic, deleted=None)))


def test_the_output_of_another_application_may_be_the_table(gazette_harness):
    openings = gazette.Topic("openings", Shop)

    class Registry(gazette.Application):
        name, sources, outputs = "registry", [openings], [SHOPS]

        def consume(self, txn, shop):
            txn.publish(SHOPS, shop)

    harness = gazette_harness([placing(shops()), Registry])
    harness.feed(openings, Shop(1, "Oslo"))
    harness.feed(SALES, Sale("a", 1))
    assert harness.read(PLACED) == [Sale("a", 1, "Oslo")]
    assert harness.check_crashes()


def test_only_a_bounded_part_of_the_table_stays_in_memory(gazette_harness, monkeypatch):
    caches, cache_of = [], rows.Cache
    monkeypatch.setattr(rows, "Cache", lambda _: caches.append(cache_of(20_000)) or caches[-1])
    harness = gazette_harness(app := placing(shops(), RocksDBStore))
    harness.feed(SHOPS, [Shop(n, str(n)) for n in range(3000)])
    store = harness.store("a")
    assert all(app.shops.get(store, n) == Shop(n, str(n)) for n in range(3000))
    assert 0 < max(len(cache.cells) for cache in caches) < 200
