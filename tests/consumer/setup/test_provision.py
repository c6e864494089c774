from types import SimpleNamespace

import pytest

import gazette
from gazette.consumer.setup.provision import etcd_root
from gazette.etcd.client import EtcdClient
from gazette.etcd.operations import CreateRevisionIs, Delete, Put
from gazette.journal.client import JournalClient
from gazette.protocol.consumer_pb2 import ShardSpec
from gazette.protocol.durations import from_seconds
from tests.support.apps import Click, counter
from tests.support.brokers import BrokerCluster
from tests.support.consumers import failure_of, running
from tests.support.waiting import eventually


class Specs:
    def __init__(self, etcd):
        self._etcd = etcd

    async def of(self, application):
        found = await self._etcd.get_prefix(f"{etcd_root(application.name)}/items/")
        return [ShardSpec.FromString(entry.value) for entry in found]

    async def put(self, application, spec):
        key = f"{etcd_root(application.name)}/items/{spec.id}"
        await self._etcd.put(key, spec.SerializeToString())


@pytest.fixture
async def specs(dev):
    etcd = EtcdClient([dev.etcd])
    yield Specs(etcd)
    await etcd.close()


async def test_specs_follow_the_code_until_an_operator_edits_them(dev, specs):
    first = counter("edited", partitions=2)

    class Second(first):
        standbys = 2

    async with running(first, dev):
        edited, _ = await specs.of(first)
    edited.max_txn_duration.FromMilliseconds(250)
    await specs.put(first, edited)
    async with running(Second, dev):
        kept, updated = await specs.of(first)
    assert kept == edited
    assert (updated.id, updated.hot_standbys) == ("edited-001", 2)


async def test_hand_written_shard_runs_and_its_partition_gets_no_second_one(dev, specs):
    application = counter("by-hand")
    spec = ShardSpec(
        id="my/own/shard",
        sources=[ShardSpec.Source(journal="by-hand-clicks/part-000")],
        recovery_log_prefix="my/logs",
        hint_prefix="/my/hints",
        max_txn_duration=from_seconds(1),
    )
    await specs.put(application, spec)
    for round in (1, 2):
        async with running(application, dev) as client:
            position = await client.publish(application.clicks, Click("ann"))
            assert await client.query(application.total, user="ann", after=position) == round
    assert await specs.of(application) == [spec]


async def test_source_that_leaves_and_returns_is_not_counted_again(dev):
    only_clicks = counter("returning")
    extra = gazette.Topic("returning-extra", Click, key="user")

    class Both(only_clicks):
        sources = (only_clicks.clicks, extra)

    for application, topic, count in [
        (Both, extra, 1),
        (only_clicks, only_clicks.clicks, 2),
        (Both, extra, 3),
    ]:
        async with running(application, dev) as client:
            position = await client.publish(topic, Click("ann"))
            assert await client.query(application.total, user="ann", after=position) == count


async def test_min_offset_skips_earlier_input(dev, specs):
    application = counter("skipping")
    async with running(application, dev):
        [spec] = await specs.of(application)
    async with gazette.AsyncClient(dev.broker) as client:
        [spec.sources[0].min_offset] = (
            await client.publish(application.clicks, Click("a"))
        ).values()
        position = await client.publish(application.clicks, Click("b"))
    await specs.put(application, spec)
    async with running(application, dev) as client:
        assert await client.query(application.everything, after=position) == [{"b": 1}]


async def test_sources_with_different_partition_counts_are_refused(dev):
    class Uneven(counter("uneven")):
        sources = (gazette.Topic("uneven-a", Click), gazette.Topic("uneven-b", Click, partitions=2))

    with pytest.raises(gazette.InvalidInput, match="have 1 and 2 partitions"):
        async with running(Uneven, dev):
            pass


async def test_without_cluster_defaults_logs_are_kept_as_the_input_is(dev, tmp_path):
    class Bare(counter("bare")):
        sources = (gazette.Topic("bare-in", Click, replication=1, stores=["file:///"]),)
        outputs = ()

    async with BrokerCluster(dev.etcd, tmp_path, default_stores=[]) as brokers:
        cluster = SimpleNamespace(broker=(await brokers.start()).endpoint, etcd=dev.etcd)
        async with running(Bare, cluster), JournalClient(cluster.broker) as journals:
            log = (await journals.get("recovery/bare/bare-000")).spec
    assert (log.replication, log.fragment.stores) == (1, ["file:///"])


async def test_embedded_store_without_a_recovery_log_is_refused(dev, specs):
    application = counter("no-log")
    source = ShardSpec.Source(journal="no-log-clicks/part-000")
    spec = ShardSpec(id="no-log", sources=[source], max_txn_duration=from_seconds(1))
    await specs.put(application, spec)
    async with running(application, dev) as client:
        assert "give its spec a recovery_log_prefix" in await failure_of(client)


async def test_query_of_every_shard_does_not_leave_out_a_disabled_one(dev, specs):
    application = counter("disabled", partitions=2)
    async with running(application, dev):
        _, second = await specs.of(application)
    second.disable = True
    await specs.put(application, second)
    async with running(application, dev) as client:
        with pytest.raises(gazette.GazetteError, match="disabled-001 is disabled"):
            await client.query(application.everything)


async def test_assignment_that_is_deleted_and_made_again_restarts_the_shard(dev):
    instances = []

    class Restarted(counter("reassigned")):
        def __init__(self):
            instances.append(self)

    async with running(Restarted, dev) as client, EtcdClient([dev.etcd]) as etcd:
        position = await client.publish(Restarted.clicks, Click("ann"))
        assert await client.query(Restarted.total, user="ann", after=position) == 1
        [held] = await etcd.get_prefix(f"{etcd_root(Restarted.name)}/assign/")
        await etcd.txn([], [Delete(held.key)])
        await etcd.txn([CreateRevisionIs(held.key, 0)], [Put(held.key, held.value, held.lease)])
        await eventually(lambda: len(instances) > 1, "a new instance")
        position = await client.publish(Restarted.clicks, Click("ann"))
        assert await client.query(Restarted.total, user="ann", after=position) == 2
