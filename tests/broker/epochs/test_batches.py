import asyncio

from gazette.broker.epochs.batches import Batches
from gazette.etcd.client import EtcdClient
from gazette.etcd.operations import ModRevisionIs, Put
from tests.support.brokers import fresh_prefix


async def test_each_transaction_fares_as_it_would_alone(etcd):
    keys = [f"{prefix}/{n}" for prefix in [fresh_prefix()] for n in range(300)]
    async with EtcdClient([etcd]) as client:
        await client.put(keys[7], b"taken")
        batches = Batches(client)
        creations = [batches.txn([ModRevisionIs(k, 0)], [Put(k, b"")]) for k in [*keys, keys[-1]]]
        *results, again = await asyncio.gather(*creations)
    assert [n for n, result in enumerate(results[:-1]) if not result.succeeded] == [7]
    assert results[-1].succeeded != again.succeeded
    assert len({result.revision for result in results}) < 20
