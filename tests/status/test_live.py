"""The page under traffic, and when its server hangs or loses etcd."""

import asyncio
import itertools
import re
from types import SimpleNamespace

import pytest
from selenium.webdriver import ActionChains

import gazette
from tests.support.apps import Click, Frozen, Total, counter
from tests.support.brokers import BrokerCluster
from tests.support.consumers import (
    ConsumerProcess,
    http_get,
    is_settled,
    running,
    settled,
    shards_at,
)
from tests.support.etcd import Relay
from tests.support.etcd import running as task_of
from tests.support.waiting import eventually


@pytest.fixture
async def cluster(etcd, tmp_path):
    async with BrokerCluster(etcd, tmp_path, default_replication=1) as brokers:
        yield SimpleNamespace(broker=(await brokers.start()).endpoint, etcd=etcd)


async def traffic(client, topic):
    for n in itertools.count():
        await client.publish(topic, Click(f"user-{n % 7}"))
        await asyncio.sleep(0.05)


async def matching(page, selector, pattern):
    async def found():
        return re.search(pattern, await page.text(selector))

    return await eventually(found, f"{pattern} in {selector}")


async def get(url):
    return await asyncio.to_thread(http_get, url)


async def test_polls_under_traffic_keep_the_focus_and_a_click_and_names_stay_whole(page, cluster):
    app = counter("rather-busy-application")
    [journal] = app.clicks.journal_names()
    async with running(app, cluster) as client, task_of(traffic(client, app.clicks)):
        await page.open(client.endpoint, width=390)
        await matching(page, "#charts", r"[1-9]\d*/s")
        lines = "return [...document.querySelectorAll('span.name')].map((n) => n.getClientRects())"
        assert {len({box["top"] for box in boxes}) for boxes in await page.run(lines)} == {1}
        assert await page.run("return document.documentElement.scrollWidth") <= 390

        link = await page.find(journal)
        await page.run("arguments[0].focus()", link)
        await asyncio.to_thread(ActionChains(page.browser).click_and_hold(link).perform)
        for _ in range(2):
            before = await page.text("#journals")

            async def has_changed(before=before):
                return await page.text("#journals") != before

            await eventually(has_changed, "a poll to move the head")
        assert await page.run("return document.activeElement.textContent") == journal
        await asyncio.to_thread(ActionChains(page.browser).release().perform)
        await page.shows("#detail", f"Latest in {journal}")


async def test_a_hung_server_is_noticed_wherever_the_reader_is(page, cluster, tmp_path):
    reference = "tests.support.apps:Frozen"
    flags = ["--etcd.lease=120s"]
    with ConsumerProcess(reference, cluster.broker, cluster.etcd, tmp_path, "only", *flags) as one:
        await asyncio.to_thread(one.wait_ready)
        async with (
            gazette.AsyncClient(cluster.broker) as client,
            task_of(traffic(client, Frozen.clicks)),
        ):
            await page.open(one.address)
            await matching(page, "#charts", r"[1-9]\d*/s")
            await page.click(Frozen.clicks.journal_names()[0])
            await page.shows("#detail", "Latest in")
            one.freeze()

            async def shows_no_figures():
                found = await page.text("#charts")
                return found.count("unknown") == 3 and not await page.text("#picture")

            await eventually(shows_no_figures, "the figures to go")
            await page.shows("#problem", "Not up to date")
            top = """scrollTo(0, 1e6);
                const notice = document.querySelector("#problem").getBoundingClientRect();
                return [scrollY > 0, notice.top]"""
            assert await page.run(top) == [True, 0]
            one.resume()
            await page.shows("#picture", "1 of 1 shards running")


async def test_a_consumer_without_etcd_does_not_pass_for_a_primary(page, cluster):
    app = counter("cut-off")
    async with Relay(cluster.etcd) as relay:
        through_relay = SimpleNamespace(broker=cluster.broker, etcd=relay.endpoint)
        async with running(app, through_relay, id="lonely", lease=3) as client:
            await settled(client)
            await page.open(client.endpoint)
            await page.shows("#shards", "lonely", "0 B")
            relay.refusing = True
            relay.cut()

            await page.shows("#problem", "lost its lease on etcd")
            await page.shows("#charts", "Lag of all shards\nunknown")
            assert "lonely" not in await page.shows("#shards", "cut-off-000\tunknown")
            status, text = await get(f"{client.endpoint}/debug/ready")
            assert (status, "lost its lease" in text) == (503, True)
            [shard] = await asyncio.to_thread(shards_at, client.endpoint)
            assert (shard["primary"], shard["replicas"]) == (None, {})
            assert "lost its lease" in shard["notes"][0]

            relay.refusing = False

            async def is_back():
                shards = await asyncio.to_thread(shards_at, client.endpoint)
                ready, _ = await get(f"{client.endpoint}/debug/ready")
                return is_settled(shards, 1) and ready == 200

            await eventually(is_back, "the consumer to join again")


async def test_the_picture_shows_a_chain_with_its_lag_and_dead_letters(page, cluster):
    class First(counter("first")):
        dead_letters = True

        def consume(self, txn, click):
            txn.publish(self.totals, Total(click.user, 10 // click.n))

    class Second(counter("second")):
        sources = (First.totals,)
        outputs = ()

        def consume(self, txn, total):
            raise ValueError("not today")

    async with running(First, cluster) as first, running(Second, cluster) as second:
        await first.publish(First.clicks, [Click("ann", 0), Click("bob", 0), Click("cy", 1)])
        await page.open(first.endpoint)

        async def says(key, pattern):
            script = "return document.querySelector(arguments[0])?.textContent ?? ''"

            async def found():
                return re.search(pattern, await page.run(script, f'#picture [data-key="{key}"]'))

            await eventually(found, f"{pattern} in the box of {key}")

        await says("stage first", "1 of 1 shards running.*lag 0 sdead letters: 2$")
        await says("stage second", r"1 failed, 0 of 1 shards running.*lag ([3-9]|\d\d+) s")
        keys = "return [...document.querySelectorAll('#picture path')].map((p) => p.dataset.key)"
        assert {key for key in await page.run(keys) if "first" in key} == {
            "topic first-clicks > stage first",
            "stage first > topic first-totals",
            "topic first-totals > stage second",
        }
        _, metrics = await get(f"{second.endpoint}/debug/metrics")
        lag = re.search(r'gazette_shard_lag_seconds\{shard="\S*second-000"} (\S+)', metrics)
        assert float(lag[1]) > 1
        assert re.search(r'gazette_shard_dead_letters\{shard="\S*first-000"} 2.0', metrics)
