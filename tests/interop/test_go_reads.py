"""Reads are exact and verified through Go's brokers, which see to neither."""

import os
import signal

import pytest

from gazette.errors import DataError
from gazette.journal.client import JournalClient
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.durations import from_seconds
from tests.interop.go import GoBroker
from tests.interop.specs import creation, read
from tests.support.brokers import fresh_prefix
from tests.support.fragments import flip_a_bit, put_fragment
from tests.support.waiting import eventually


async def test_no_byte_of_a_damaged_fragment_is_given(etcd, tmp_path):
    with GoBroker(etcd, tmp_path, prefix=fresh_prefix()) as broker:
        async with JournalClient(broker.endpoint) as client:
            for codec in (pb.NONE, pb.GZIP, pb.SNAPPY):
                journal, content = f"damaged/codec-{codec}", os.urandom(3 << 20)
                fragment, file = put_fragment(tmp_path, journal, 0, content, codec=codec)
                flip_a_bit(file, 2 << 20)
                await client.apply([creation(journal)])
                await client.head(journal)
                with pytest.raises(DataError, match=f"{fragment.path} .* is damaged"):
                    await anext(client.read_range(journal, 5, 50))
                flip_a_bit(file, 2 << 20)
                assert await read(client, journal, 5) == content[5:]


@pytest.mark.parametrize("may_append", [True, False])
async def test_a_replica_that_has_just_joined_gives_the_whole_journal(etcd, tmp_path, may_append):
    prefix, change = fresh_prefix(), creation("joined/a", replication=2, length=1 << 20)
    change.upsert.fragment.refresh_interval.CopyFrom(from_seconds(3600))
    with (
        GoBroker(etcd, tmp_path, prefix=prefix) as staying,
        GoBroker(etcd, tmp_path, prefix=prefix) as leaving,
    ):
        async with JournalClient(staying.endpoint, patience=30) as writer:
            await writer.apply([change])
            for piece in (b"abc", b"def"):
                await writer.append("joined/a", piece)
            with GoBroker(etcd, tmp_path, prefix=prefix) as new:
                leaving.process.send_signal(signal.SIGTERM)

                async def has_joined():
                    endpoints = (await writer.get("joined/a")).route.endpoints
                    return len(endpoints) == 2 and str(new.port) in "".join(endpoints)

                await eventually(has_joined)
                async with JournalClient(new.endpoint, patience=30) as reader:
                    reader._heads._may_append = may_append
                    assert await reader.head("joined/a") == 6
                    assert await read(reader, "joined/a") == b"abcdef"
                new.process.kill()
                staying.process.kill()
