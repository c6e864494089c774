"""Real processes die at the worst moment for their store, or lose every lease at once."""

import asyncio
import contextlib
import hashlib
import os
import signal
from pathlib import Path
from types import SimpleNamespace

import gazette
from gazette.errors import InvalidInput
from gazette.etcd.client import EtcdClient
from gazette.store import SQLiteStore
from tests.support.apps import Click, counter
from tests.support.brokers import BrokerCluster
from tests.support.consumers import (
    ConsumerProcess,
    assert_each_total_once,
    running,
    settled,
)
from tests.support.etcd import RealEtcd
from tests.support.waiting import DEADLINE, eventually, wait_until

Unflushed = counter("flushed")


class Flushed(Unflushed):
    def consume(self, txn, click):
        super().consume(txn, click)
        if click.user == "doomed":
            txn.store["trace"] = os.urandom(1 << 20)
            txn.store._db.flush()
            while txn.store.maintain():
                pass
            os.kill(os.getpid(), signal.SIGKILL)


def row_for(key):
    return hashlib.shake_128(b"%d" % key).digest(3000)


class Vacuumed(counter("vacuumed")):
    """A click of n leaves the rows n to 2n - 1."""

    def open_store(self, shard):
        return SQLiteStore(shard, migrations=["CREATE TABLE t (k INTEGER PRIMARY KEY, v BLOB)"])

    def consume(self, txn, click):
        db = txn.store.db
        rows = [(key, row_for(key)) for key in range(click.n, 2 * click.n)]
        db.execute("DELETE FROM t WHERE k NOT BETWEEN ? AND ?", [click.n, 2 * click.n - 1])
        db.conn.executemany("INSERT OR REPLACE INTO t VALUES (?, ?)", rows)
        for sql in ("PRAGMA wal_checkpoint(TRUNCATE)", "VACUUM"):
            with contextlib.suppress(InvalidInput):
                db.execute(sql)
        txn.store.vacuum()

    @gazette.query(key="user")
    def contents(self, store, user: str) -> tuple[str, dict[int, bytes]]:
        [(verdict,)] = store.db.execute("PRAGMA integrity_check")
        return verdict, dict(store.db.execute("SELECT k, v FROM t"))


def process(application, dev, directory, name):
    return ConsumerProcess(f"{__name__}:{application}", dev.broker, dev.etcd, directory, name)


def test_a_kill_after_a_flush_in_mid_transaction_leaves_no_trace_on_the_same_disk(dev, tmp_path):
    with (
        process("Flushed", dev, tmp_path, "same") as doomed,
        gazette.Client(dev.broker, consumer=doomed.wait_ready().address) as client,
    ):
        position = client.publish(Flushed.clicks, Click("ann"))
        assert client.query(Flushed.total, user="ann", after=position) == 1
        position = client.publish(Flushed.clicks, [Click("ann"), Click("doomed")])
        assert doomed.process.wait(DEADLINE) == -signal.SIGKILL
    assert any(Path(tmp_path).rglob("*.sst")), "the flush left no table behind"

    with (
        process("Unflushed", dev, tmp_path, "same") as restarted,
        gazette.Client(dev.broker, consumer=restarted.wait_ready().address) as client,
    ):
        assert client.query(Flushed.everything, after=position) == [{"ann": 2, "doomed": 1}]
        wait_until(lambda: len(list(client.read(Flushed.totals))) >= 3, "the outputs")
        assert_each_total_once(client.read(Flushed.totals), {"ann": 2, "doomed": 1})


async def test_a_standby_has_equal_rows_after_a_truncating_checkpoint_a_vacuum_and_a_kill(
    dev, tmp_path
):
    with process("Vacuumed", dev, tmp_path, "first") as primary:
        await asyncio.to_thread(lambda: primary.wait_ready().wait_settled(1))
        async with running(Vacuumed, dev) as client:
            await settled(client, replicas=2)
            for n in (300, 200, 40):
                position = await client.publish(Vacuumed.clicks, Click("ann", n))
                before = await client.query(Vacuumed.contents, user="ann", after=position)
            assert primary.shards()[0]["primary"] == "first"
            primary.kill()
            after = await client.query(Vacuumed.contents, user="ann")
    assert after == before == ("ok", {key: row_for(key) for key in range(40, 80)})


async def test_revoking_every_lease_of_brokers_and_consumers_counts_each_input_once(tmp_path):
    application, sent = counter("revoked"), 0
    is_done = asyncio.Event()

    async def publish(client):
        nonlocal sent
        while not is_done.is_set():
            await client.publish(application.clicks, Click("ann"))
            sent += 1

    with RealEtcd() as etcd:
        async with BrokerCluster(etcd.endpoint, tmp_path, default_replication=2) as brokers:
            broker = (await brokers.start("a")).endpoint
            await brokers.start("b")
            cluster = SimpleNamespace(broker=broker, etcd=etcd.endpoint)
            async with (
                running(application, cluster) as client,
                running(application, cluster),
                EtcdClient([etcd.endpoint]) as leases,
            ):
                await settled(client, replicas=2)
                publishing = asyncio.create_task(publish(client))
                await eventually(lambda: sent > 50, "some load")
                held = {entry.lease for entry in await leases.get_prefix("/")} - {0}
                assert len(held) == 4
                await asyncio.gather(*map(leases.revoke, held))
                before = sent
                await eventually(lambda: sent > before + 50 or publishing.done(), "more load")
                is_done.set()
                await asyncio.wait_for(publishing, DEADLINE)
                position = await client.publish(application.clicks, Click("ann"))
                total = await client.query(application.total, user="ann", after=position)
                inputs = len([click async for click in client.read(application.clicks)])
                assert total == inputs == sent + 1

                async def all_outputs():
                    totals = [each async for each in client.read(application.totals)]
                    return len(totals) >= total and totals

                assert_each_total_once(await eventually(all_outputs), {"ann": total})
