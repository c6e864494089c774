import itertools

import pytest

from gazette.rpc.loops import LoopThread
from tests.broker.calls import Calls
from tests.support.brokers import BrokerCluster
from tests.support.dev import in_process_dev
from tests.support.etcd import RealEtcd

_serials = itertools.count()


@pytest.fixture(scope="package")
def cluster(tmp_path_factory):
    thread, cluster = LoopThread(), in_process_dev(tmp_path_factory.mktemp("broker"))
    yield thread.call(cluster.__aenter__())
    thread.call(cluster.__aexit__())
    thread.close()


@pytest.fixture
async def calls(cluster):
    async with Calls(cluster.broker_endpoint) as calls:
        yield calls


@pytest.fixture
def name():
    return f"tests/journal-{next(_serials)}"


@pytest.fixture(scope="package")
def etcd():
    with RealEtcd() as etcd:
        yield etcd.endpoint


@pytest.fixture
async def brokers(etcd, tmp_path):
    """A cluster on real etcd that has no broker yet."""
    async with BrokerCluster(etcd, tmp_path) as brokers:
        yield brokers
