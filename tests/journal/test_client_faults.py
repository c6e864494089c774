import asyncio
import contextlib
import signal
import socket
import subprocess
import sys
from pathlib import Path

import grpc
import pytest

from gazette.errors import Conflict, DataError, Fenced, InvalidInput, NotFound, Unavailable
from gazette.journal import peer, retries
from gazette.journal.client import JournalClient
from gazette.journal.reading import Chunk
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.labels import label_set
from tests.support.freezing import freeze
from tests.support.waiting import eventually

UNAVAILABLE = grpc.StatusCode.UNAVAILABLE


def metadata(offset, head):
    return pb.ReadResponse(offset=offset, write_head=head, fragment=pb.Fragment(end=head))


def content(offset, data):
    return pb.ReadResponse(offset=offset, content=data)


def not_yet(offset, head, *, exact=True):
    status = pb.OFFSET_NOT_YET_AVAILABLE
    return pb.ReadResponse(status=status, offset=offset, write_head=head, exact_head=exact)


@pytest.fixture
def quick_watchdog(monkeypatch):
    monkeypatch.setattr(peer, "QUIET_SECONDS", 0.02)
    monkeypatch.setattr(peer, "REST_SECONDS", 0.02)


async def test_an_append_takes_as_few_messages_as_the_protocol_allows(broker, client):
    await client.append("shop/a")
    await client.append("shop/a", [b"one", b"", b"two"])
    await client.append("shop/a", bytes(range(256)) * 8193)
    sizes = [[len(message.content) for message in append] for append in broker.appends]
    assert sizes == [[0, 0], [0, 6, 0], [0, 1 << 20, 1 << 20, 256, 0]]
    assert broker.contents() == [b"", b"onetwo", bytes(range(256)) * 8193]


async def test_an_append_is_retried_with_the_same_bytes(broker, client):
    data = bytes(range(256)) * 1000
    broker.append_steps += [UNAVAILABLE, pb.NO_JOURNAL_PRIMARY_BROKER, grpc.StatusCode.UNKNOWN]
    assert (await client.append("shop/a", data)).commit.end == len(data)
    assert broker.contents() == [data]


@pytest.mark.parametrize(
    ("status", "error", "advice"),
    [
        (pb.JOURNAL_NOT_FOUND, NotFound, "apply its spec"),
        (pb.REGISTER_MISMATCH, Fenced, "another writer"),
        (pb.WRONG_APPEND_OFFSET, Conflict, "expected offset"),
        (pb.INDEX_HAS_GREATER_OFFSET, DataError, "reset-head"),
        (pb.NOT_ALLOWED, InvalidInput, "flags"),
    ],
)
@pytest.mark.parametrize("size", [1, 200_000, 12 << 20])
async def test_a_refusal_is_final_even_if_it_comes_while_we_still_send(
    broker, client, status, error, advice, size
):
    for _ in range(3):
        broker.append_steps.append(status)
        with pytest.raises(error, match=f"shop/a.*{advice}"):
            await client.append("shop/a", bytes(size))
    assert broker.appends == []


async def test_bad_requests_are_refused_without_asking(broker, client):
    for name in ["", "shop//a"]:
        with pytest.raises(InvalidInput, match="journal"):
            await client.append(name, b"x")
    with pytest.raises(InvalidInput, match="needs content"):
        await client.append("shop/a", union_registers=label_set({"author": "1"}))
    assert broker.appends == []


async def test_a_cancelled_append_commits_nothing(broker, client):
    arrived, release = broker.hold_next_append()
    appending = asyncio.create_task(client.append("shop/a", bytes(64 << 20)))
    await arrived.wait()
    appending.cancel()
    with pytest.raises(asyncio.CancelledError):
        await appending
    release.set()
    await client.append("shop/a", b"next")
    assert broker.contents() == [b"next"]


@pytest.mark.parametrize("accepts", [False, True])
async def test_an_absent_or_frozen_broker_is_named_in_one_error(
    accepts, quick_watchdog, monkeypatch
):
    monkeypatch.setattr(peer, "PROBE_SECONDS", 0.2)
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        if accepts:
            listener.listen()
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        async with JournalClient(address, patience=0.1) as client:
            for call in [client.list(""), client.append("shop/a"), anext(client.read("shop/a"))]:
                with pytest.raises(Unavailable, match=f"{address}: .*(refused|does not answer)"):
                    await call


async def test_a_broker_that_freezes_is_noticed_even_behind_a_blocked_write(
    quick_watchdog, monkeypatch
):
    command = [sys.executable, "-m", "tests.journal.scripted_broker"]
    root = Path(__file__).parents[2]
    with subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE, text=True) as process:
        try:
            address = process.stdout.readline().strip()
            async with JournalClient(address, patience=1) as client:
                await client.list("")
                monkeypatch.setattr(peer, "PROBE_SECONDS", 0.3)
                freeze(process)
                calls = [anext(client.read("shop/a", block=True))]
                calls += [client.append("shop/a", bytes(9 << 20)) for _ in range(3)]
                for error in await asyncio.gather(*calls, return_exceptions=True):
                    assert isinstance(error, Unavailable)
                    assert f"{address} does not answer" in str(error)
                monkeypatch.undo()
                process.send_signal(signal.SIGCONT)
                assert await client.list("") == []
        finally:
            process.kill()


async def test_a_slow_append_on_a_live_broker_is_left_alone(broker, quick_watchdog, monkeypatch):
    answers = []
    is_silent = peer.Peer._is_silent

    async def recording(self):
        answers.append(await is_silent(self))
        return answers[-1]

    monkeypatch.setattr(peer.Peer, "_is_silent", recording)
    _, release = broker.hold_next_append()
    async with JournalClient(broker.endpoint, patience=0) as client:
        appending = asyncio.create_task(client.append("shop/a", b"slow"))
        await eventually(lambda: len(answers) >= 3)
        release.set()
        await appending
    assert broker.contents() == [b"slow"]


async def test_a_client_without_a_limit_warns_and_carries_on(broker, caplog, monkeypatch):
    monkeypatch.setattr(retries, "_FIRST_WARNING_SECONDS", 0)
    broker.append_steps += [pb.INSUFFICIENT_JOURNAL_BROKERS] * 3
    async with JournalClient(broker.endpoint, patience=None) as client:
        await client.append("shop/a", b"x")
    assert caplog.text.count("too few brokers") == 1


async def test_closing_the_client_fails_a_waiting_call(broker, client):
    reading = asyncio.ensure_future(anext(client.read("shop/a")))
    await eventually(lambda: broker.open_reads)
    await client.close()
    with pytest.raises(InvalidInput, match="is closed"):
        await reading


async def test_a_read_resumes_after_a_broken_or_ended_stream_and_shows_jumps(broker, client):
    broker.read_steps += [
        [metadata(0, 20), content(0, b"abc"), UNAVAILABLE],
        [metadata(3, 20), content(3, b"de")],
        [metadata(18, 20), content(18, b"yz"), not_yet(20, 20)],
    ]
    chunks = [chunk async for chunk in client.read("shop/a")]
    assert chunks == [
        Chunk(at, data, 20, 20) for at, data in [(0, b"abc"), (3, b"de"), (18, b"yz")]
    ]
    assert [request.offset for request in broker.reads] == [0, 3, 5]


async def test_a_jump_past_the_end_of_the_range_is_shown_too(broker, client):
    broker.read_steps.append([metadata(18, 20)])
    chunks = [chunk async for chunk in client.read("shop/a", 2, end_offset=10)]
    assert chunks == [Chunk(10, b"", 20, 20)]


@pytest.mark.parametrize("block", [False, True])
async def test_a_hole_is_an_error_and_not_the_end(broker, block):
    broker.read_steps += [[not_yet(5, 20)]] * 100
    broker.fragment_pages[5] = pb.FragmentsResponse(fragments=[{"spec": {"begin": 12, "end": 20}}])
    async with JournalClient(broker.endpoint, patience=0.05) as client:
        with pytest.raises(Unavailable, match="no broker or store has offsets 5 to 12"):
            await anext(client.read("shop/a", 5, block=block))


async def test_a_read_from_the_head_misses_nothing_when_it_resumes(broker, client):
    broker.read_steps += [[not_yet(7, 7)], [not_yet(7, 7)], [UNAVAILABLE]]
    broker.read_steps.append([metadata(7, 8), content(7, b"x")])
    async with contextlib.aclosing(client.read("shop/a", -1, block=True)) as chunks:
        assert await anext(chunks) == Chunk(7, b"x", 8, 8)
    assert [request.offset for request in broker.reads] == [-1, 7, 7, 7]


async def test_fragments_come_from_every_page(broker, client):
    for token, following in [(0, 10), (10, 0)]:
        page = broker.fragment_pages[token] = pb.FragmentsResponse(next_page_token=following)
        page.fragments.add().spec.begin = token
    assert [listed.spec.begin for listed in await client.fragments("shop/a")] == [0, 10]


async def test_a_broker_without_our_extension_has_no_defaults(client):
    assert (await client.defaults()).ListFields() == []


async def test_abandoned_reads_leave_no_stream_open(broker, client):
    for _ in range(100):
        broker.read_steps.append([metadata(0, 1), content(0, b"x"), None])
        async with contextlib.aclosing(client.read("shop/a", block=True)) as chunks:
            await anext(chunks)
    await eventually(lambda: broker.open_reads == 0)
