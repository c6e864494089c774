"""Processes of the first release and of this one run side by side."""

import asyncio
import contextlib
import itertools
import os
import subprocess
import sys
from collections import Counter

import pytest

import gazette
from gazette.consumer.admin.client import ShardClient
from tests.broker.load import metrics_of
from tests.releases.history import check_out
from tests.support.apps import Click, counter
from tests.support.brokers import BrokerProcess
from tests.support.consumers import ROOT, ConsumerProcess, assert_each_total_once
from tests.support.dev import DevProcess
from tests.support.etcd import RealEtcd, running
from tests.support.waiting import DEADLINE, eventually, wait_until

USERS = ("ann", "bob", "cy", "dee")
APPLICATION = """
from tests.support.apps import counter
Upgraded = counter("upgraded", partitions=2)
Upgraded.standbys = 1
"""
Upgraded = counter("upgraded", partitions=2)
MANY = [f"user-{n}" for n in range(16)]
SPLITTABLE = """
from tests.support.apps import counter
Mixed = counter("mixed")
Mixed.owner_key = lambda self, key: key
"""
Mixed = counter("mixed")


@pytest.fixture
def release(tmp_path):
    """A folder with the package as it was released."""
    return check_out(tmp_path / "release", "gazette")


class Cluster(contextlib.ExitStack):
    def __init__(self, release, folder):
        super().__init__()
        self._release, self._folder, self._serials = release, folder, itertools.count()
        self._etcd = self.enter_context(RealEtcd()).endpoint
        (folder / "store").mkdir()
        (folder / "app.py").write_text(APPLICATION)

    def broker(self, zone, *, old=False):
        flags = ["--broker.default-store=file:///", "--broker.default-replication=3"]
        flags += [] if old else [f"--broker.dir={self._folder}/disk-{zone}"]
        env = os.environ | {"PYTHONPATH": self._path(old), "PYTHONSAFEPATH": "1"}
        broker = BrokerProcess(self._etcd, self._folder / "store", *flags, zone=zone, env=env)
        self.push(broker)
        return broker.launch()

    def consumer(self, broker, *, old=False):
        name, under = f"consumer-{next(self._serials)}", ["env", f"PYTHONPATH={self._path(old)}"]
        place = broker.endpoint, self._etcd, self._folder, name
        consumer = ConsumerProcess("app:Upgraded", *place, cwd=self._folder, under=under)
        return self.enter_context(consumer)

    def _path(self, old):
        return os.pathsep.join(map(str, [self._release, ROOT] if old else [ROOT]))


async def is_new(broker):
    return "gazette_spool_unstored_age_seconds" in await metrics_of(broker.endpoint)


async def test_nothing_is_lost_or_counted_twice(release, tmp_path):
    sent, position = Counter(), gazette.Position()

    async def load():
        nonlocal position
        while not done:
            position |= await client.publish(Upgraded.clicks, [Click(user) for user in USERS])
            sent.update(USERS)
            await asyncio.sleep(0.02)

    async def counting_on():
        """Outputs come of clicks that have yet to be published."""
        wanted = sent.total() + 5 * len(USERS)
        await eventually(lambda: loading.done() or len(totals) > wanted, "new outputs")

    async def follow():
        async for total in client.read(Upgraded.totals, block=True):
            totals.append(total)

    async def replace(old, new, ready):
        await asyncio.to_thread(ready, new)
        old.process.terminate()
        assert await asyncio.to_thread(old.process.wait, DEADLINE) == 0
        await counting_on()
        return new

    async def replace_broker(old):
        new = await replace(old, cluster.broker(old.zone), BrokerProcess.start)
        assert await is_new(new)
        return new

    def replace_consumer(old, broker):
        return replace(old, cluster.consumer(broker), ConsumerProcess.wait_ready)

    with Cluster(release, tmp_path) as cluster:
        a, b, c = (cluster.broker(zone, old=True) for zone in "abc")
        for broker in a, b, c:
            broker.start()
            assert not await is_new(broker)
        first, second = cluster.consumer(c, old=True), cluster.consumer(c, old=True)
        second.wait_ready()
        first.wait_ready().wait_settled(replicas=2)
        async with ShardClient(first.address) as shards:
            with pytest.raises(gazette.GazetteError, match="of an older release"):
                await shards.accept_loss("upgraded-000", dry_run=True)

        done, totals = False, []
        async with (
            gazette.AsyncClient(c.endpoint) as client,
            running(load()) as loading,
            running(follow()),
        ):
            await counting_on()
            # In this order, each release's consumers meet both releases' brokers and consumers.
            a = await replace_broker(a)
            first = await replace_consumer(first, a)
            b = await replace_broker(b)
            second = await replace_consumer(second, a)
            c = await replace_broker(c)
            done = True
            await loading
            await eventually(lambda: len(totals) >= sent.total(), "the last outputs")
        assert_each_total_once(totals, sent)

        # With the last old broker gone, the disks are enough to come back from a total outage.
        for step in BrokerProcess.freeze, BrokerProcess.kill, BrokerProcess.launch:
            for broker in a, b, c:
                step(broker)
        a.start()
        async with gazette.AsyncClient(a.endpoint, consumer=first.address) as client:
            position |= await client.publish(Upgraded.clicks, [Click(user) for user in USERS])
            sent.update(USERS)
            counts = await client.query(Upgraded.everything, after=position, _timeout=DEADLINE)
            assert sum(map(Counter, counts), Counter()) == sent


def test_a_split_waits_for_the_first_release_to_leave_and_keeps_it_out(release, tmp_path):
    def consumer(name, *folders):
        under = ["env", f"PYTHONPATH={os.pathsep.join(map(str, [*folders, ROOT]))}"]
        place = dev.broker, dev.etcd, tmp_path, name
        return ConsumerProcess("app:Mixed", *place, cwd=tmp_path, under=under)

    def split(through):
        command = [sys.executable, "-m", "gazette.cli.gazctl", "shards", "split", "-l", "id"]
        command.append(f"--consumer.address={through.address}")
        return subprocess.run(command, capture_output=True, text=True, cwd=ROOT)

    def count(through, expected):
        with gazette.Client(dev.broker, consumer=through.address) as client:
            position = client.publish(Mixed.clicks, [Click(user) for user in MANY])
            answers = client.query(Mixed.everything, after=position)
            found = sorted(entry for answer in answers for entry in answer.items())
            assert found == sorted((user, expected) for user in MANY)
            return len(answers)

    def stop(process):
        process.process.terminate()
        assert process.process.wait(DEADLINE) == 0

    (tmp_path / "app.py").write_text(SPLITTABLE)
    with DevProcess(tmp_path / "dev") as dev, consumer("first", release) as old:
        count(old.wait_ready(), 1)
        assert "of an older release" in split(old).stderr
        with consumer("newer") as new:
            assert "the release on first cannot run split" in split(new.wait_ready()).stderr
            stop(old)
            assert split(new).returncode == 0
            assert count(new, 2) == 2

        with consumer("back", release) as back, gazette.Client(dev.broker) as client:
            client.publish(Mixed.clicks, [Click(user) for user in MANY])
            back.wait_ready()
            wait_until(lambda: [s["replicas"] for s in back.shards()] == [{"back": "FAILED"}] * 2)
            assert all("upgrade Gazette" in shard["errors"][0] for shard in back.shards())

        with consumer("again") as again, gazette.Client(dev.broker) as client:
            again.wait_ready().wait_settled(1)
            assert count(again, 4) == 2
            wait_until(lambda: len(list(client.read(Mixed.totals))) >= 4 * len(MANY))
            assert_each_total_once(client.read(Mixed.totals), dict.fromkeys(MANY, 4))
