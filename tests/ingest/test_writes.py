"""A named write counts once, whatever its rivals do and wherever it stops."""

import asyncio
import shutil
import time
from pathlib import Path

import pytest

import gazette
from gazette.broker.dev import DevCluster
from gazette.errors import Conflict, Unavailable
from gazette.ingest.ledger import Ledger, Window
from gazette.ingest.writes import Write
from gazette.journal.client import JournalClient
from gazette.message.catalog import listed_partitions, resolve_topic
from gazette.message.reading import read_committed
from tests.api.conftest import broker, new_topic
from tests.support.ports import free_port

__all__ = ["broker"]


class Site:
    def __init__(self, client, partitions, first):
        self.client, self.partitions, self.first = client, partitions, first

    def ledger(self, window=None):
        return Ledger(self.client, self.partitions.topic.name, self.first, "loads", window)

    def write(self, name, ledger=None, content="same"):
        journals, framing = self.partitions.journals, self.partitions.framing
        return Write(self.client, ledger or self.ledger(), journals, framing, name, content)

    async def run(self, write):
        if not await write.has_counted():
            frames = dict.fromkeys(self.partitions.journals, b'{"user":"ann"}\n')
            await write.append(write.stamp(frames))
        await write.commit(2)
        return not write.is_repeat

    async def count(self):
        return sum([len(b.messages) async for b in read_committed(self.client, self.partitions)])


@pytest.fixture
async def site(broker):
    async with JournalClient(broker) as client:
        partitions = await resolve_topic(client, new_topic(2))
        yield Site(client, partitions, (await listed_partitions(client, partitions.topic.name))[0])


async def test_of_rivals_one_counts(site):
    counted = await asyncio.gather(*(site.run(site.write(name)) for name in "aaaabb"))
    assert (sum(counted), await site.count()) == (2, 4)
    with pytest.raises(Conflict, match="2 other records"):
        await site.run(site.write("a", content="other"))
    assert await site.count() == 4


@pytest.mark.parametrize("lands", [False, True])
@pytest.mark.parametrize("step", range(6))
async def test_a_rerun_finishes_a_write_that_stopped_at_any_append(site, monkeypatch, step, lands):
    await site.run(site.write("earlier"))
    append, steps = site.client.append, iter(range(100))

    async def failing(*arguments, **options):
        if (now := next(steps)) < step or (now == step and lands):
            response = await append(*arguments, **options)
        if now >= step:
            raise Unavailable("cut off")
        return response

    write = site.write("a")
    with monkeypatch.context() as patch, pytest.raises(Unavailable):
        patch.setattr(site.client, "append", failing)
        await site.run(write)
    await write.roll_back()
    assert step >= 4 or await site.count() == 2
    await site.run(site.write("a"))
    assert await site.count() == 4


async def test_a_name_is_forgotten_only_outside_the_window(site, monkeypatch):
    window = Window(seconds=3600, ledger_bytes=1000)
    warm = site.ledger(window)
    names = [str(n) for n in range(12)]
    for name in names:
        await site.run(site.write(name, warm))
    for ledger in (warm, site.ledger(window)):
        known = [await site.write(name, ledger).has_counted() for name in names]
        assert known == sorted(known) and known[-6] and not known[0]

    later = time.time() + 3700
    monkeypatch.setattr(time, "time", lambda: later)
    assert await site.run(site.write("11", warm))
    assert not await site.run(site.write("11", site.ledger(window)))


def test_a_damaged_ledger_is_named(broker):
    async def run():
        async with JournalClient(broker) as client:
            name = (await resolve_topic(client, new_topic())).topic.name
            ledger = Ledger(client, name, (await listed_partitions(client, name))[0], "loads")
            await ledger.look_up("a")
            await client.append(ledger.journal, b'[2,"a","b",0,0,0,0,0,"1",true]\n')
            await ledger.look_up("a")

    with pytest.raises(gazette.DataError, match="loads, offset 0: it has version 2"):
        asyncio.run(run())


@pytest.mark.long
async def test_retention_may_take_what_a_ledger_has_or_has_not_read(tmp_path):
    window, port = Window(seconds=3600, ledger_bytes=1 << 20), free_port()
    async with JournalClient(f"http://127.0.0.1:{port}", patience=60) as client:
        async with DevCluster(tmp_path, port=port, etcd_port=0):
            partitions = await resolve_topic(client, topic := new_topic(2))
            site = Site(client, partitions, (await listed_partitions(client, topic.name))[0])
            behind, current = site.ledger(window), site.ledger(window)
            await site.run(site.write("monday", behind))
            await site.run(site.write("tuesday", current))
            await client.suspend(current.journal, force=True)
            folder = Path((await client.defaults()).dev_file_root, current.journal)
        shutil.rmtree(folder)

        async with DevCluster(tmp_path, port=port, etcd_port=0):
            for name, ledger in [("a", site.ledger(window)), ("monday", current), ("b", behind)]:
                assert await site.run(site.write(name, ledger)), name
                assert not await site.run(site.write(name, behind)), name
