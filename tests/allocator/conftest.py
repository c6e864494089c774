import uuid

import pytest

from gazette.allocator.view import ClusterView
from gazette.etcd.client import EtcdClient
from gazette.etcd.operations import Put
from tests.allocator.toy import ToyScheme
from tests.support.etcd import RealEtcd, running


@pytest.fixture(scope="package")
def endpoint():
    with RealEtcd() as server:
        yield server.endpoint


@pytest.fixture
async def view(endpoint):
    """An onlooker's view of a new cluster with four items, each wanting two replicas."""
    async with EtcdClient([endpoint]) as etcd:
        view = ClusterView(etcd, f"/{uuid.uuid4().hex}", ToyScheme())
        await etcd.txn([], [Put(view.item_key(name), b"2") for name in "wxyz"])
        await view.load()
        async with running(view.watch()):
            yield view
