import uuid

import pytest

from gazette.etcd.client import EtcdClient
from gazette.etcd.embedded.server import EmbeddedEtcd
from tests.support.etcd import RealEtcd


@pytest.fixture(scope="package")
def real_etcd():
    with RealEtcd() as server:
        yield server


@pytest.fixture(params=["embedded", "real"])
async def endpoint(request, tmp_path):
    if request.param == "real":
        yield request.getfixturevalue("real_etcd").endpoint
        return
    server = EmbeddedEtcd(tmp_path / "etcd.db")
    await server.start()
    yield server.endpoint
    await server.stop()


@pytest.fixture
async def etcd(endpoint):
    async with EtcdClient([endpoint]) as client:
        yield client


@pytest.fixture
def p():
    """A prefix that no other test uses."""
    return f"/{uuid.uuid4().hex}/"
