"""Settings and specs under which a journal would show other bytes, or have fewer copies."""

import grpc
import pytest

from gazette.broker.file_root import check_shared
from gazette.etcd.client import EtcdClient
from gazette.protocol import broker_pb2 as pb
from tests.broker.calls import Calls
from tests.broker.test_read import store_fragment
from tests.support.waiting import eventually


async def test_a_nested_journal_is_not_deleted_while_the_outer_one_would_get_its_files(
    cluster, calls, name
):
    file = store_fragment(cluster, f"{name}/a/inner", 0, b"inner")
    await calls.create(f"{name}/a/inner")
    await calls.create(name)

    with pytest.raises(grpc.RpcError, match=f"journal {name} would take them for its own"):
        await calls.apply(delete=f"{name}/a/inner", expect_mod_revision=-1)
    file.unlink()
    assert (await calls.apply(delete=f"{name}/a/inner", expect_mod_revision=-1)).status == pb.OK


async def test_a_journal_without_a_template_warns_of_fragments_in_folders(
    cluster, calls, name, caplog
):
    store_fragment(cluster, f"{name}/deleted", 0, b"inner")
    await calls.create(name)

    await eventually(lambda: f"takes the fragments in {name}/deleted" in caplog.text, "a warning")


async def test_a_broker_with_a_file_root_of_its_own_says_so(brokers, etcd, tmp_path, caplog):
    (other := tmp_path / "other").mkdir()
    await brokers.start()
    client = EtcdClient([etcd])
    try:
        await eventually(lambda: client.get(f"/gazette/file-root-v1{brokers.prefix}"), "a marker")
        await check_shared(client, brokers.prefix, tmp_path)
    finally:
        await client.close()
    assert "file root" not in caplog.text

    await brokers.start(file_root=other)

    await eventually(lambda: f"file root {other} is not the folder" in caplog.text, "an error")


async def test_a_primary_says_that_its_cap_overrides_a_journals_replication(brokers, name, caplog):
    broker = await brokers.start(max_replication=1)
    async with Calls(broker.endpoint) as calls:
        await calls.create(name, replication=3)

    await eventually(lambda: "asks for 3 replicas" in caplog.text, "a warning")


async def test_deleting_a_journal_names_the_offsets_that_were_not_yet_stored(brokers, name, caplog):
    async with Calls((await brokers.start()).endpoint) as calls:
        await calls.create(name)
        await eventually(lambda: name in brokers.brokers[0].broker._resolver.local_journals, name)
        await calls.append(name, b"first")
        await calls.append(name, b"tail")
        await calls.apply(delete=name, expect_mod_revision=-1)

    await eventually(lambda: f"dropping offsets 5 to 9 of journal {name}" in caplog.text, "a note")


async def test_an_hdfs_store_is_refused_while_a_broker_would_not_know_it(brokers, etcd, name):
    broker = await brokers.start()
    spec = pb.JournalSpec(name=name, replication=1)
    spec.fragment.length, spec.fragment.compression_codec = 1 << 20, pb.GZIP
    spec.fragment.refresh_interval.seconds = 60
    spec.fragment.stores.append("hdfs://127.0.0.1:1/")
    process = pb.ProcessSpec(id={"zone": "go", "suffix": "gopher"}, endpoint="http://127.0.0.1:1")
    async with EtcdClient([etcd]) as client, Calls(broker.endpoint) as calls:
        member = pb.BrokerSpec(process_spec=process).SerializeToString()
        await client.put(f"{brokers.prefix}/members/go#gopher", member)
        await calls.create(f"{name}-later", replication=1)  # So the broker has seen the member.

        with pytest.raises(grpc.RpcError, match="broker gopher knows no hdfs store"):
            await calls.apply(upsert=spec)
