"""Go's broker and manifests in one store, and a read of its fragments with no broker."""

import gazette
from gazette.fragment import manifests
from gazette.journal.client import JournalClient
from tests.interop.go import GoBroker
from tests.interop.specs import creation, read
from tests.support.brokers import fresh_prefix
from tests.support.dev import in_process_dev
from tests.support.waiting import eventually


async def test_go_lists_past_our_manifests_and_its_own_topics_need_none(etcd, tmp_path):
    ours = gazette.Topic("ours", dict)
    theirs = gazette.Topic("theirs", dict, partitions=2, replication=1, stores=["file:///"])
    async with in_process_dev(tmp_path) as dev, gazette.AsyncClient(dev.broker_endpoint) as client:
        await client.publish(ours, {"n": 1})
    root = dev.folder.fragments
    assert list(root.rglob(manifests.NAME))

    with GoBroker(etcd, root, prefix=fresh_prefix()) as go:
        async with JournalClient(go.endpoint, patience=60) as journals:
            await journals.apply([creation("ours/part-000")])
            assert (await read(journals, "ours/part-000")).endswith(b'"n":1}\n')
        async with gazette.AsyncClient(go.endpoint, patience=60) as client:
            await client.publish(theirs, [{"n": n} for n in range(20)])
        async with JournalClient(go.endpoint, patience=60) as journals:
            for journal in theirs.journal_names():
                await journals.suspend(journal, force=True)

        async def stored():
            async with gazette.AsyncClient(path=root) as client:
                return sorted([each["n"] async for each in client.read(theirs)])

        async def is_whole():
            return any(root.glob("theirs/*/0*")) and await stored() == list(range(20))

        await eventually(is_whole, "Go's uploads")
        assert manifests.NAME not in go.output()
