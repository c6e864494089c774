"""A whole deployment on mutual TLS and tokens: etcd, a broker, two consumers and a client."""

import asyncio
import contextlib

import pytest

import gazette
from gazette import Capability
from gazette.consumer.admin.client import ShardClient
from gazette.consumer.config import ConsumerConfig
from gazette.consumer.service import Consumer
from gazette.protocol.consumer_pb2 import ReplicaStatus
from tests.support.apps import Click, counter
from tests.support.brokers import BrokerCluster
from tests.support.etcd import RealEtcd, running
from tests.support.tls import KEYS, Certificates
from tests.support.waiting import eventually

Counter = counter("secured")


@contextlib.asynccontextmanager
async def deployment(tmp_path, files):
    """Yields the addresses of the broker and of a consumer that must forward every query."""
    dialling, serving = files.client(auth_keys=KEYS), files.server(auth_keys=KEYS)
    async with contextlib.AsyncExitStack() as stack:
        etcd = stack.enter_context(RealEtcd(files)).endpoint
        secured = {"security": serving, "etcd_security": files.client()}
        cluster = BrokerCluster(etcd, tmp_path, default_replication=1, **secured)
        broker = (await (await stack.enter_async_context(cluster)).start()).endpoint
        for limit in (1, 0):
            options = {"host": "127.0.0.1", "port": 0, "limit": limit, "lease": 60, **secured}
            config = ConsumerConfig(broker, etcd, broker_security=dialling, **options)
            consumer = Consumer(Counter, config)
            await stack.enter_async_context(running(consumer.run(asyncio.Event())))
            await eventually(consumer.ready.is_set, "the consumer to start")
        yield broker, consumer.endpoint


async def test_everything_works_with_credentials_and_nothing_without(tmp_path):
    files = Certificates(tmp_path / "certificates")

    def client(security):
        return gazette.AsyncClient(broker, consumer=consumer, security=security, patience=60)

    def holding(capability, selector=None):
        token = gazette.Security(auth_keys=KEYS).sign(capability, selector)
        return client(files.client(auth_token=token))

    async with deployment(tmp_path, files) as (broker, consumer):
        assert broker.startswith("https://") and consumer.startswith("https://")
        async with client(files.client(auth_keys=KEYS)) as admin:
            position = await admin.publish(Counter.clicks, [Click("ann"), Click("ann")])
            assert await admin.query(Counter.total, user="ann", after=position) == 2
        async with ShardClient(consumer, security=files.client(auth_keys=KEYS)) as shards:
            assert (await shards.list()).shards[0].status[0].code == ReplicaStatus.PRIMARY
            assert (await shards.stat("secured-000")).read_through

        async with holding(Capability.LIST | Capability.READ) as reader:
            assert [click async for click in reader.read(Counter.clicks)] == [Click("ann")] * 2
            assert await reader.query(Counter.total, user="ann") == 2
            with pytest.raises(gazette.Unauthorized, match="APPEND"):
                await reader.publish(Counter.clicks, Click("bob"))

        async with holding(Capability.LIST | Capability.APPEND, "topic=secured-clicks") as writer:
            await writer.publish(Counter.clicks, Click("bob"))
            with pytest.raises(gazette.Unauthorized, match="READ"):
                await writer.query(Counter.total, user="bob")

        async with holding(Capability.READ, "id=another-000") as stranger:
            with pytest.raises((gazette.NotFound, gazette.Unauthorized)):
                await stranger.query(Counter.total, user="ann")

        async with client(files.client()) as anonymous:
            with pytest.raises(gazette.Unauthorized, match="no token"):
                await anonymous.publish(Counter.clicks, Click("eve"))
            with pytest.raises(gazette.Unauthorized, match="no token"):
                await anonymous.query(Counter.total, user="ann")

        async with client(files.client(auth_keys=KEYS)) as admin:
            ahead = gazette.Position(dict.fromkeys(position, 1 << 30))
            with pytest.raises(gazette.Unavailable):
                await asyncio.wait_for(
                    admin.query(Counter.total, user="ann", after=ahead, _timeout=0.2), 30
                )
            with pytest.raises(gazette.InvalidInput, match="_timeout"):
                await admin.query(Counter.total, user="ann", _timeout=0)
