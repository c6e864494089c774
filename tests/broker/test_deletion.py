"""A replicated topic that is deleted with its fragments, and then made again."""

import threading

import pytest

import gazette
from gazette.broker.spool import persister
from gazette.fragment.stores import Stores, list_fragments, write_fragment
from gazette.journal.client import JournalClient
from gazette.journal.deletion import Deleter
from gazette.message.lifecycle import journals_to_delete
from tests.support.outside.s3 import s3_server
from tests.support.waiting import eventually

__all__ = ["s3_server"]


@pytest.mark.long
async def test_no_replica_brings_back_what_was_deleted(brokers, s3_server):
    url = s3_server.store_url("deletion")
    first, *others = [await brokers.start(zone) for zone in "abc"]
    topic, store = gazette.Topic("again", dict, replication=3, stores=[url]), Stores().get(url)

    def stored():
        return list(list_fragments(store, "again/part-000"))

    async with gazette.AsyncClient(first.endpoint, patience=60) as client:
        await client.publish(topic, {"old": 1})
        # The followers still have it, to upload later in case the primary has not.
        old = await eventually(stored, "the first upload")
        await client.publish(topic, {"old": 2})
    async with JournalClient(first.endpoint, patience=60) as journals:
        deleter = Deleter(journals, None)
        await deleter.delete(await journals_to_delete(deleter, "again"))
    assert not stored()

    async with gazette.AsyncClient(first.endpoint, patience=60) as client:
        end = await client.publish(topic, {"new": "longer than either of the old ones" * 9})
        assert [list(message) async for message in client.read(topic)] == [["new"]]
    for broker in (*others, first):
        await broker.crash()
    assert old[0].end < end["again/part-000"]
    assert {(f.begin, f.end) for f in stored()} <= {(0, end["again/part-000"])}


async def test_an_upload_that_outlasts_the_deletion_is_taken_back(brokers, s3_server, monkeypatch):
    has_begun, may_land, has_landed = (threading.Event() for _ in range(3))

    def slow(store, fragment, content):
        has_begun.set()
        may_land.wait(60)
        write_fragment(store, fragment, content)
        has_landed.set()

    monkeypatch.setattr(persister, "write_fragment", slow)
    url, broker = s3_server.store_url("slow"), await brokers.start()
    async with gazette.AsyncClient(broker.endpoint, patience=60) as client:
        await client.publish(gazette.Topic("slow", dict, replication=1, stores=[url]), {"old": 1})
    await eventually(has_begun.is_set, "the upload's start")
    async with JournalClient(broker.endpoint, patience=60) as journals:
        deleter = Deleter(journals, None)
        await deleter.delete(await journals_to_delete(deleter, "slow"))
    may_land.set()
    await eventually(has_landed.is_set, "the upload's end")
    store = Stores().get(url)
    await eventually(lambda: not list(list_fragments(store, "slow/part-000")), "its removal")
