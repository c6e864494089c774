"""The status page in a real browser, on real brokers and consumers."""

import asyncio
from types import SimpleNamespace

import aiohttp

import gazette
from gazette.journal.client import JournalClient
from gazette.message.catalog import ensure_journals
from gazette.protocol.labels import label_set
from gazette.protocol.selectors import parse_selector
from tests.support.apps import Click, counter
from tests.support.brokers import BrokerCluster
from tests.support.consumers import failure_of, running, settled

MARKUP = "<img src=x onerror=document.title=1><b>bold</b>"
KEYS = gazette.Security(auth_keys="c2VjcmV0LWtleS1mb3ItdGhlLXRlc3RzLW9ubHktMzI=")


async def test_consumer_shows_shards_failures_and_content_as_text(page, etcd, tmp_path):
    class Picky(counter("picky", partitions=2)):
        def consume(self, txn, click):
            if click.user == MARKUP:
                raise ValueError(click.user)
            super().consume(txn, click)

    async with BrokerCluster(etcd, tmp_path, default_replication=1) as brokers:
        cluster = SimpleNamespace(broker=(await brokers.start()).endpoint, etcd=etcd)
        async with (
            running(Picky, cluster, id="first", zone="east") as client,
            running(Picky, cluster, id="second", zone="west"),
        ):
            await settled(client, replicas=2)
            await page.open(client.endpoint)
            await page.shows("#members", "Zone east", "first", "Zone west", "second")
            await page.shows("#shards", "picky-000", "picky-001", "first", "second", "0 B")
            await page.shows("#charts", "Messages consumed here", "0/s", "Lag of")

            [(journal, end)] = (await client.publish(Picky.clicks, Click(MARKUP))).items()
            await failure_of(client)
            await page.shows("#shards", "FAILED", f"ValueError: {MARKUP}")
            await page.shows("#journals", f"{journal}\tbroker-0\t\t{end}\t1")
            # A failed shard's backlog is charted, also when the filter hides its row.
            failed = f"picky-{journal[-3:]}"
            await page.shows("#shards", f"gazctl shards unassign -l id={failed} --failed")
            await page.click("Show the message")
            await page.shows("#detail", f"{journal} from offset 0")
            await page.shows(".marked", MARKUP)
            await page.type("#filter", "totals")
            await page.shows("#shards", "0 in all")
            await page.shows("#charts", f"Lag of all shards\n{end} B")
            await page.shows("#picture", "1 failed, 1 of 2 shards running")
            await page.type("#filter", "\b" * 6)
            await page.shows("#journals", journal)
            await page.click(journal)
            await page.shows("#detail", f"Latest in {journal}", MARKUP)
            assert await page.run("return document.querySelectorAll('img, pre b').length") == 0
            assert await asyncio.to_thread(page.browser.get_log, "browser") == []

            await page.run("window.fetch = () => Promise.reject(new Error('cut off'))")
            await page.shows("#problem", "Not up to date: cut off")


async def test_broker_with_a_thousand_journals_pages_and_filters_them(page, etcd, tmp_path):
    async with BrokerCluster(etcd, tmp_path, default_replication=1) as brokers:
        broker = await brokers.start(zone="north")
        async with JournalClient(broker.endpoint, patience=None) as journals:
            names = [f"many/{n:04}" for n in range(1000)]
            await ensure_journals(journals, names, labels=label_set({}))
            await journals.append("many/0777", b"the needle\n")
        await page.open(broker.endpoint)
        await page.shows("#members", "Zone north", "broker-0")
        await page.shows("#journals", "1,000 in all, page 1 of 67", "many/0014")
        await page.click("Next")
        assert "many/0014" not in await page.shows("#journals", "page 2 of 67", "many/0015")
        await asyncio.to_thread(page.browser.refresh)
        await page.shows("#journals", "page 2 of 67", "many/0015")
        await page.type("#filter", "MANY/0777")
        await page.shows("#journals", "1 in all", "many/0777\tbroker-0\t\t11\t1")
        await page.click("many/0777")
        await page.shows("#detail", "the needle")
        await asyncio.to_thread(page.browser.refresh)
        await page.shows("#journals", "1 in all")
        await page.shows("#detail", "the needle")
        await asyncio.to_thread(page.browser.back)
        await page.shows("#journals", "1 in all")
        await asyncio.to_thread(page.browser.back)
        await page.shows("#journals", "page 1 of 67")
        assert await page.text("#detail") == ""


async def test_with_keys_the_page_asks_for_a_token_and_shows_only_what_it_covers(
    page, etcd, tmp_path
):
    capability = gazette.Capability
    async with BrokerCluster(etcd, tmp_path, default_replication=1, security=KEYS) as brokers:
        broker = await brokers.start()
        async with JournalClient(broker.endpoint, security=KEYS) as journals:
            await ensure_journals(journals, ["ours/a", "theirs/a"], labels=label_set({}))
        ours = parse_selector("name=ours/a")
        lister, reader = KEYS.sign(capability.LIST, ours), KEYS.sign(capability.READ, ours)

        async with aiohttp.ClientSession(f"{broker.endpoint}/debug/") as http:
            for route, token, status in [
                ("status", None, 401),
                ("status/overview", None, 401),
                ("status/overview?journals=-1", lister, 400),
                ("status/journal?name=ours/a", lister, 401),
                ("status/journal?name=theirs/a", reader, 404),
                ("status/journal?name=ours/a", reader, 200),
            ]:
                headers = {"Authorization": f"Bearer {token}"} if token else {}
                async with http.get(route, headers=headers) as response:
                    assert (route, response.status) == (route, status)

        await page.open(broker.endpoint)
        await page.shows("#problem", "no token")
        await page.type("#token", f"“{lister[:20]}…”\n")
        await page.shows("#login", "That is no token")
        await page.type("#token", f"{KEYS.sign(capability.LIST, parse_selector('name=x'))}\n")
        await page.shows("#journals", "0 in all")
        await page.click("Use another token")
        await page.shows("#problem", "no token")
        await page.type("#token", f'"Bearer {lister}" \n')
        assert "theirs/a" not in await page.shows("#journals", "1 in all", "ours/a")
