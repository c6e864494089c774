import asyncio
import hashlib

import grpc
import pytest

from gazette.broker.append.body import READ_AHEAD_BYTES
from gazette.fragment.names import Fragment
from gazette.fragment.resets import STRIDE
from gazette.fragment.stores import Stores, write_fragment
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.labels import label_set
from gazette.protocol.selectors import parse_selector
from gazette.protocol.validation import validate

LARGE = bytes(2 * READ_AHEAD_BYTES)


async def test_the_answer_describes_this_append_alone(calls, name):
    await calls.create(name, replication=3)
    for _ in range(2):
        await calls.append(name, b"first ")
    response = await calls.append(f"{name};meta", b"sec", b"ond")

    expected = Fragment(name, 12, 18, hashlib.sha1(b"second").digest(), pb.GZIP)
    assert Fragment.from_proto(response.commit) == expected
    assert response.total_chunks == 3
    assert response.HasField("registers")
    validate(response.header)


async def test_concurrent_appends_lie_whole_at_their_offsets(calls, name):
    await calls.create(name, length=1024)
    bodies = [[b"%02d" % i * (200_000 if i % 10 == 0 else 50)] * 3 for i in range(40)]
    responses = await asyncio.gather(*(calls.append(name, *chunks) for chunks in bodies))
    content = await calls.content(name)
    assert len(content) == sum(len(chunk) for chunks in bodies for chunk in chunks)
    for chunks, response in zip(bodies, responses, strict=True):
        assert content[response.commit.begin : response.commit.end] == b"".join(chunks)


@pytest.mark.parametrize("content", [b"small", LARGE], ids=["small", "large"])
@pytest.mark.parametrize("ending", ["early end", "more after the commit", "cancelled"])
async def test_an_append_that_does_not_commit_leaves_no_trace(calls, name, content, ending):
    await calls.create(name)
    await calls.append(name, b"kept ")
    rest = [b"", b"more"] if ending == "more after the commit" else []
    call = await calls.begin(name, content, *rest, union_registers=label_set({"who": "lost"}))
    if ending == "cancelled":
        call.cancel()
    else:
        await call.done_writing()
        with pytest.raises(grpc.RpcError, match="rolled back"):
            await call
    response = await calls.append(name, b"next")
    assert not response.registers.labels
    assert await calls.content(name) == b"kept next"


async def test_a_small_append_that_pauses_holds_up_nobody(calls, name):
    await calls.create(name)
    paused = await calls.begin(name, b"slow")
    await calls.append(name, b"quick ")
    await paused.write(pb.AppendRequest())
    await paused.done_writing()
    assert (await paused).commit.begin == 6


async def test_registers_fence_an_earlier_author(calls, name):
    await calls.create(name)
    ann, bob = parse_selector("author=ann"), parse_selector("author=bob")
    first = label_set({"author": "ann", "extra": "1"})
    assert not (await calls.append(name, b"a", check_registers=bob, union_registers=first)).status
    taken = await calls.append(
        name,
        b"b",
        check_registers=ann,
        union_registers=label_set({"author": "bob"}),
        subtract_registers=label_set({"extra": "1"}),
    )
    refused = await calls.append(name, b"c", check_registers=ann)

    assert refused.status == pb.REGISTER_MISMATCH
    assert refused.registers == taken.registers == label_set({"author": "bob"})
    assert await calls.content(name) == b"ab"


async def test_registers_change_only_with_content_and_within_a_limit(calls, name):
    await calls.create(name)
    with pytest.raises(grpc.RpcError, match="empty append"):
        await calls.append(name, union_registers=label_set({"author": "ann"}))
    huge = label_set({f"r{i}": "x" * 1000 for i in range(20)})
    with pytest.raises(grpc.RpcError, match="the limit is"):
        await calls.append(name, b"x", union_registers=huge)
    assert await calls.content(name) == b""


async def test_an_expected_offset_must_be_the_head(calls, name):
    await calls.create(name)
    await calls.append(name, b"abc")
    statuses = [(await calls.append(name, b"d", offset=at)).status for at in (2, 4, 3)]
    assert statuses == [pb.WRONG_APPEND_OFFSET, pb.WRONG_APPEND_OFFSET, pb.OK]


async def test_a_store_that_is_ahead_blocks_appends_until_the_head_is_reset(cluster, calls, name):
    store = Stores(cluster.folder.fragments).get("file:///")
    write_fragment(store, Fragment(name, 0, 3, hashlib.sha1(b"old").digest()), [b"old"])
    await calls.create(name)
    assert (await calls.append(name, b"new")).status == pb.INDEX_HAS_GREATER_OFFSET

    [head] = await calls.responses(name, offset=-1, metadata_only=True)
    await calls.append(name, offset=head.offset, suspend=pb.AppendRequest.SUSPEND_KEEP)
    assert (await calls.append(name, b"new")).commit.begin == STRIDE
    assert await calls.content(name) == b"oldnew"


async def test_a_reset_that_falls_short_of_a_later_upload_is_refused(cluster, calls, name):
    def upload(begin):
        write_fragment(
            store, Fragment(name, begin, begin + 3, hashlib.sha1(b"old").digest()), [b"old"]
        )

    store = Stores(cluster.folder.fragments).get("file:///")
    upload(0)
    await calls.create(name)
    [head] = await calls.responses(name, offset=-1, metadata_only=True)
    upload(3)
    reset = await calls.append(name, offset=head.offset, suspend=pb.AppendRequest.SUSPEND_KEEP)
    assert (head.offset, reset.status) == (3, pb.WRONG_APPEND_OFFSET)


async def test_refusals_come_as_statuses(cluster, calls, name):
    assert (await calls.append(name, b"x")).status == pb.JOURNAL_NOT_FOUND
    await calls.create(name, flags=pb.JournalSpec.O_RDONLY)
    assert (await calls.append(name, b"x")).status == pb.NOT_ALLOWED
    assert (await calls.append(name)).status == pb.OK

    (cluster.folder.fragments / "not-a-folder").touch()
    refusal = await calls.append(await calls.create(f"{name}b", stores=["file:///not-a-folder/"]))
    assert refusal.status == pb.FRAGMENT_STORE_UNHEALTHY
    assert "file:///not-a-folder/" in refusal.store_health_error
