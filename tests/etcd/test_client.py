import asyncio

import pytest

from gazette.errors import InvalidInput, Unavailable
from gazette.etcd.client import EtcdClient
from gazette.etcd.operations import CreateRevisionIs, Put
from gazette.etcd.stubs import rpc
from gazette.rpc.channels import open_channel
from tests.support.etcd import Relay


@pytest.mark.parametrize("endpoints", [[], "http://localhost:2379", ["localhost"]])
def test_malformed_addresses_are_refused_at_once(endpoints):
    with pytest.raises(InvalidInput, match="http://localhost"):
        EtcdClient(endpoints)


async def test_a_dead_endpoint_is_passed_over(real_etcd, p):
    async with (
        Relay(real_etcd.endpoint) as first,
        Relay(real_etcd.endpoint) as second,
        EtcdClient([first.endpoint, second.endpoint]) as etcd,
    ):
        first.refusing = True
        await etcd.put(p, b"1")
        first.refusing, second.refusing = False, True
        second.cut()
        assert (await etcd.get(p)).value == b"1"


async def test_the_error_names_every_endpoint_when_none_answers(real_etcd, p):
    async with Relay(real_etcd.endpoint) as first, Relay(real_etcd.endpoint) as second:
        first.refusing = second.refusing = True
        async with EtcdClient([first.endpoint, second.endpoint], timeout=0.2) as etcd:
            with pytest.raises(Unavailable, match=f"{first.endpoint}, {second.endpoint}"):
                await etcd.put(p, b"")


async def test_a_read_is_repeated_after_a_lost_reply_but_a_write_is_not(real_etcd, p):
    async with Relay(real_etcd.endpoint) as link, EtcdClient([link.endpoint]) as etcd:
        link.lose_reply_to = p.encode()
        with pytest.raises(Unavailable):
            await etcd.txn([CreateRevisionIs(p, 0)], [Put(p, b"1")])
        link.lose_reply_to = p.encode()
        assert (await etcd.get(p)).value == b"1"
        assert link.cuts == 2


async def test_a_frozen_server_fails_calls_and_watches(real_etcd, p):
    async with EtcdClient([real_etcd.endpoint], timeout=1) as etcd:
        async with EtcdClient([real_etcd.endpoint]) as patient:
            revision = await patient.put(p, b"")
        commits = etcd.watch(p, revision - 1)
        await anext(commits)
        real_etcd.freeze()
        try:
            outcomes = await asyncio.gather(anext(commits), etcd.get(p), return_exceptions=True)
        finally:
            real_etcd.resume()
    assert [type(outcome) for outcome in outcomes] == [Unavailable, Unavailable]


async def test_a_refusal_over_a_limit_names_its_remedy(etcd, p):
    with pytest.raises(InvalidInput, match="--max-txn-ops"):
        await etcd.txn([], [Put(f"{p}{n}", b"") for n in range(129)])
    for size in (1600 << 10, 3 << 20):  # etcd refuses the first, and its gRPC server the second.
        with pytest.raises(InvalidInput, match="--max-request-bytes"):
            await etcd.put(p, bytes(size))


async def test_a_full_etcd_says_how_to_free_it_and_keeps_leases_alive(real_etcd, p):
    async with (
        EtcdClient([real_etcd.endpoint]) as etcd,
        open_channel(real_etcd.endpoint) as channel,
    ):
        lease, _ = await etcd.grant(60)
        await etcd.put(p, b"kept", lease)
        alarm = rpc.MaintenanceStub(channel).Alarm
        await alarm(rpc.AlarmRequest(action="ACTIVATE", memberID=1, alarm="NOSPACE"))
        try:
            for write in (etcd.put(p, b""), etcd.grant(60)):
                with pytest.raises(Unavailable, match="etcdctl alarm disarm"):
                    await write
            assert await etcd.renew(lease) > 0
            assert (await etcd.get(p)).value == b"kept"
        finally:
            await alarm(rpc.AlarmRequest(action="DEACTIVATE", memberID=1, alarm="NOSPACE"))
        await etcd.put(p, b"")
