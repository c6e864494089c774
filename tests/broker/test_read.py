import hashlib
import random

import grpc
import pytest

from gazette.fragment.codecs import CHUNK_SIZE
from gazette.fragment.names import Fragment
from gazette.fragment.stores import Stores, write_fragment
from gazette.protocol import broker_pb2 as pb
from tests.support.waiting import eventually


def store_fragment(cluster, journal, begin, content):
    fragment = Fragment(journal, begin, begin + len(content), hashlib.sha1(content).digest())
    write_fragment(Stores(cluster.folder.fragments).get("file:///"), fragment, [content])
    return cluster.folder.fragments / fragment.path


async def test_a_range_reads_the_same_from_the_spool_and_from_the_store(calls, name):
    content = random.Random(1).randbytes(3 * CHUNK_SIZE)
    await calls.create(name, codec=pb.ZSTANDARD)
    await calls.append(name, content)
    span = {"offset": 5, "end_offset": len(content) - 5}
    assert await calls.content(name, **span) == content[5:-5]

    await calls.append(name, b"tail")
    await eventually(lambda: calls.persisted(name), "the first fragment to be stored")
    assert await calls.content(name, **span) == content[5:-5]
    responses = await calls.responses(name)
    assert b"".join(r.content for r in responses) == content + b"tail"
    assert max(len(r.content) for r in responses) == CHUNK_SIZE
    assert [r.HasField("header") for r in responses] == [True] + [False] * (len(responses) - 1)
    assert responses[-1].status == pb.OFFSET_NOT_YET_AVAILABLE

    [metadata] = await calls.responses(name, do_not_proxy=True)
    assert metadata.fragment_url == f"file:///{Fragment.from_proto(metadata.fragment).path}"


async def test_a_blocking_read_follows_appends_and_ends_with_its_journal(calls, name):
    await calls.create(name)
    call = calls.stub.Read(pb.ReadRequest(journal=name, block=True))
    for offset, content in [(0, b"one"), (3, b"two")]:
        await calls.append(name, content)
        assert (await call.read()).write_head == offset + 3
        assert await call.read() == pb.ReadResponse(offset=offset, content=content)
    await calls.apply(delete=name, expect_mod_revision=-1)
    assert await call.read() is grpc.aio.EOF


@pytest.mark.parametrize("harm", ["damaged", "missing"])
async def test_an_unreadable_fragment_is_an_error_that_names_it(cluster, calls, name, harm):
    path = store_fragment(cluster, name, 0, b"content")
    await calls.create(name)
    assert await calls.content(name) == b"content"
    path.unlink() if harm == "missing" else path.write_bytes(b"CONTENT")
    with pytest.raises(grpc.RpcError, match=f"{path.name}.* is {harm}") as failure:
        await calls.content(name)
    assert failure.value.code() == grpc.StatusCode.DATA_LOSS


async def test_fragments_are_listed_by_the_page(cluster, calls, name):
    for begin in (10, 20, 30):
        store_fragment(cluster, name, begin, b"0123456789")
    await calls.create(name)
    first = await calls.fragments(name, page_limit=2, signatureTTL={"seconds": 1})
    rest = await calls.fragments(name, next_page_token=first.next_page_token)
    assert [f.spec.begin for f in (*first.fragments, *rest.fragments)] == [10, 20, 30]
    assert first.fragments[0].signed_url and not rest.fragments[0].signed_url
    assert not rest.next_page_token
    assert not (await calls.fragments(name, end_mod_time=1)).fragments
    assert (await calls.responses(name))[0].offset == 10


async def test_a_journal_does_not_read_the_files_of_one_nested_in_it(cluster, calls, name):
    store_fragment(cluster, f"{name}/inner", 0, b"inner")
    await calls.create(f"{name}/inner")
    await calls.create(name)
    await calls.append(name, b"outer")
    assert await calls.content(name) == b"outer"
