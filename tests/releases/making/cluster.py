"""A cluster whose every process was stopped: its store, Spark's checkpoint, and etcd's keys.

`etcd-stopped.json` has the keys after that stop. The brokers were then started once more, and
`etcd-suspended.json` has the keys after they had suspended every journal and stopped again.
"""

import asyncio
import contextlib
import json
import tempfile
from pathlib import Path

import gazette
from examples.local_spark import start_spark
from gazette.etcd.client import EtcdClient
from tests.releases.apps import (
    APPLICATIONS,
    COMMITTED,
    USERS,
    Click,
    InJSON,
    clicks,
    copy_clicks,
    gazctl,
    in_sql,
)
from tests.releases.making.archives import archive
from tests.support.brokers import BrokerProcess
from tests.support.etcd import RealEtcd


@contextlib.contextmanager
def brokers(etcd, store):
    flags = "--broker.default-store=file:///", "--broker.default-replication=2"
    a, b = (BrokerProcess(etcd, store, *flags, zone=zone).launch() for zone in "ab")
    with a, b:
        yield a.endpoint
        for broker in a, b:
            broker.process.terminate()
        assert [broker.process.wait(120) for broker in (a, b)] == [0, 0]


async def count(broker, etcd, folder, seconds):
    async with gazette.AsyncClient(broker) as client:
        position = await client.publish(clicks, [Click(u, at) for at in seconds for u in USERS])
    for application in (*APPLICATIONS, InJSON, in_sql(folder)):
        async with (
            gazette.serve(application, broker=broker, etcd=etcd, port=0) as address,
            gazette.AsyncClient(broker, consumer=address) as client,
        ):
            for user in USERS:
                counted = await client.query(application.count, user=user, after=position)
                assert counted == seconds[-1]


async def save_keys(etcd, path):
    async with EtcdClient([etcd]) as client:
        keys = {kv.key: kv.value.hex() for kv in await client.get_prefix("/") if not kv.lease}
    path.write_text(json.dumps(keys))


def make(into):
    with tempfile.TemporaryDirectory() as scratch, RealEtcd() as server:
        folder, etcd = Path(scratch) / "cluster", server.endpoint
        (store := folder / "store").mkdir(parents=True)
        with brokers(etcd, store) as broker:
            # Twice, so that the recovery logs have hints and a second author.
            asyncio.run(count(broker, etcd, folder, [1, 2]))
            asyncio.run(count(broker, etcd, folder, range(3, COMMITTED + 1)))
            with start_spark(Path(scratch)) as spark:
                copy_clicks(spark, broker, folder)
        asyncio.run(save_keys(etcd, folder / "etcd-stopped.json"))
        with brokers(etcd, store) as broker:
            asyncio.run(gazctl(broker, "journals reset-head -l name"))
            asyncio.run(gazctl(broker, "journals suspend --force -l name"))
        asyncio.run(save_keys(etcd, folder / "etcd-suspended.json"))
        archive(folder, into)
