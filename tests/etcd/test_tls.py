import asyncio

import pytest

from gazette.errors import Unavailable
from gazette.etcd.client import EtcdClient
from gazette.etcd.mirror import Mirror
from tests.support.etcd import RealEtcd, running
from tests.support.tls import Certificates
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="module")
def server(certificates):
    with RealEtcd(certificates) as server:
        yield server


async def test_writes_leases_and_watches_work_over_mutual_tls(server, certificates, p):
    async with EtcdClient([server.endpoint], certificates.client()) as etcd:
        mirror = Mirror(etcd, p, lambda changes: None)
        await mirror.load()
        async with running(mirror.watch()):
            lease, _ = await etcd.grant(60)
            await etcd.put(f"{p}key", b"value", lease)
            assert await etcd.renew(lease) > 0
            await eventually(lambda: f"{p}key" in mirror.values)


async def test_each_mistake_is_named(server, certificates, tmp_path):
    async def assert_refused(address, security, advice):
        async with EtcdClient([address], security, timeout=2) as etcd:
            with pytest.raises(Unavailable, match=f"{address}.*{advice}"):
                await etcd.get("key")

    await asyncio.gather(
        assert_refused(server.endpoint, Certificates(tmp_path).client(), "the right CA file"),
        assert_refused(server.endpoint, certificates.client(mutual=False), "client certificate"),
        assert_refused(server.endpoint.replace("https", "http"), certificates.client(), "https://"),
    )
