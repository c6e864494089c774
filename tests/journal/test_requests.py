"""What the client puts in its requests, and how it streams and watches."""

import asyncio
import contextlib
import hashlib
import tracemalloc

import grpc
import pytest

from gazette import Capability, InvalidInput, Security
from gazette.journal.appender import Appender
from gazette.journal.client import JournalClient
from gazette.journal.routing import Router, preferred_member
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.selectors import format_selector
from tests.journal.scripted_broker import ScriptedBroker
from tests.journal.test_client_faults import not_yet
from tests.support.tls import KEYS


async def stream(*pieces):
    for piece in pieces:
        if isinstance(piece, Exception):
            raise piece
        yield piece


async def test_each_call_carries_a_token_for_just_that_call():
    security, granted = Security(auth_keys=KEYS), []

    def note(context):
        claims = security.verify_call(context, Capability(0))
        granted.append((claims.capability.name, format_selector(claims.selector)))

    class Noting(ScriptedBroker):
        async def Append(self, requests, context):
            note(context)
            return await super().Append(requests, context)

        async def Read(self, request, context):
            note(context)
            yield not_yet(0, 0)

        async def List(self, request, context):
            note(context)
            yield pb.ListResponse(header=self.header)

    async with Noting() as broker, JournalClient(broker.endpoint, security=security) as client:
        await client.append("shop/a", b"x")
        await client.head("shop/b;meta")
        await client.list("team=ads")
    assert granted == [("APPEND", "name=shop/a"), ("READ", "name=shop/b"), ("LIST", "team=ads")]


async def test_an_appender_numbers_every_attempt_upward(broker, client):
    broker.append_steps += [pb.OK, grpc.StatusCode.UNAVAILABLE, pb.NOT_JOURNAL_BROKER]
    first, second = Appender(client), Appender(client)
    for appender in (first, first, second):
        await appender.append("shop/a", b"x")
    stamps = [messages[0] for messages in broker.appends]
    assert [stamp.attempt for stamp in stamps] == [1, 4, 1]
    assert 0 != stamps[0].writer == stamps[1].writer != stamps[2].writer


async def test_an_appender_tells_once_of_each_journal_with_a_retry(broker, client):
    broker.append_steps += [pb.OK, grpc.StatusCode.UNAVAILABLE]
    appender = Appender(client)
    for journal in ("shop/a", "shop/b", "shop/a"):
        await appender.append(journal, b"x")
    assert appender.take_retried() == {"shop/b"}
    assert appender.take_retried() == set()


async def test_a_stream_is_one_append_and_is_retried_whole(broker, client):
    pieces = [b"small", b"", bytes(range(256)) * 9000, bytearray(b"end")]
    broker.append_steps.append(grpc.StatusCode.UNAVAILABLE)
    await client.append_stream("shop/a", stream(*pieces))
    await client.append_stream("shop/a", stream())
    assert broker.contents() == [b"".join(pieces), b""]


async def test_a_stream_that_fails_appends_nothing(broker, client):
    with pytest.raises(KeyError):
        await client.append_stream("shop/a", stream(bytes(3 << 20), KeyError()))
    with pytest.raises(InvalidInput, match="gives bytes, not str"):
        await client.append_stream("shop/a", stream(b"a", "b"))
    assert broker.appends == []


async def test_a_long_stream_is_never_held_in_memory():
    digest, piece = hashlib.sha1(), bytes(range(256)) * 1024

    class Digesting(ScriptedBroker):
        async def Append(self, requests, context):
            async for message in requests:
                digest.update(message.content)
            return pb.AppendResponse(header=self.header)

    async with Digesting() as broker, JournalClient(broker.endpoint) as client:
        tracemalloc.start()
        try:
            await client.append_stream("shop/a", stream(*[piece] * 256))
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert peak < 24 << 20
    assert digest.digest() == hashlib.sha1(piece * 256).digest()


async def test_a_watch_resumes_without_half_old_or_repeated_snapshots():
    def page(*names, revision=0):
        journals = [{"spec": {"name": name}, "mod_revision": 1} for name in names]
        return pb.ListResponse(header={"etcd": {"revision": revision}}, journals=journals)

    end = page()
    calls = [
        [page(revision=1), end, page("a", revision=3), page("b"), end, page("a", revision=5)],
        [page("a", revision=2), end, page("a", "b", revision=4), end, page("c", revision=6), end],
    ]

    class Watched(ScriptedBroker):
        async def List(self, request, context):
            for response in calls.pop(0):
                yield response
            if not calls:
                await asyncio.Event().wait()

    async with (
        Watched() as broker,
        JournalClient(broker.endpoint) as client,
        contextlib.aclosing(client.watch("")) as snapshots,
    ):
        seen = [[each.spec.name for each in (await anext(snapshots)).journals] for _ in range(3)]
    assert seen == [[], ["a", "b"], ["c"]]


async def test_a_reset_tries_again_if_the_index_grew_but_not_if_writers_are_at_work(broker, client):
    broker.read_steps += [[not_yet(head, head)] for head in (5, 9, 9)]
    broker.append_steps += [pb.WRONG_APPEND_OFFSET, pb.INDEX_HAS_GREATER_OFFSET]
    assert await client.reset_head("shop/a") == 9
    broker.append_steps.append(pb.WRONG_APPEND_OFFSET)
    await client.reset_head("shop/a")
    assert [messages[0].offset for messages in broker.appends] == [9, 0]


def test_the_route_cache_keeps_only_the_latest_routes():
    router = Router("http://127.0.0.1:1", Security(), "", max_routes=2)
    header = pb.Header(route={"members": [{}], "endpoints": ["http://127.0.0.1:1"]})
    for journal in "abac":
        router.learn(journal, header)
    assert list(router._headers) == ["a", "c"]


def test_a_client_that_began_with_tls_dials_no_plaintext_endpoint():
    route = pb.Route(members=[{}, {}], endpoints=["http://plain", "https://secure"], primary=0)
    assert preferred_member(route, writing=True, zone="", address="https://door") is None
    assert preferred_member(route, writing=False, zone="", address="https://door") == 1
