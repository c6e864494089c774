import asyncio
import datetime
from collections.abc import Iterator

import pytest

import gazette
from gazette.consumer.query import fence_check
from gazette.consumer.query.definition import query_of
from gazette.journal.client import JournalClient
from gazette.recoverylog.fence import fence_of
from gazette.recoverylog.writer import LogWriter
from tests.support.apps import Click, Total, counter
from tests.support.consumers import http_get, running


class Typed(counter("typed", partitions=2)):
    @gazette.query(key="user")
    def scaled(self, store, user: str, times: int = 2) -> Total:
        return Total(user, store.get(user, 0) * times)

    @gazette.query()
    def users(self, store) -> Iterator[str]:
        return (user for user, _ in store.scan(prefix=""))

    @gazette.query(key="user")
    def cheat(self, store, user: str) -> None:
        store[user] = 100


async def test_queries_are_routed_typed_and_read_only(dev):
    users = ["ann", "bob", "a&b=c d/+%", "zoë", "7", "null", ""]
    async with running(Typed, dev) as first, running(Typed, dev) as second:
        position = await first.publish(Typed.clicks, [Click(user, 3) for user in users])
        for client in (first, second):
            for user in users:
                assert await client.query(Typed.scaled, user=user, after=position) == Total(user, 6)
            by_shard = await client.query(Typed.users)
            assert len(by_shard) == 2
            assert sorted(by_shard[0] + by_shard[1]) == sorted(users)
            with pytest.raises(gazette.QueryFailed, match="query cheat raised"):
                await client.query(Typed.cheat, user="ann")
            assert await client.query(Typed.total, user="ann") == 3


async def test_http_answers_in_json_and_refuses_clearly(dev):
    class Plain(Typed):
        name = "plain"

    async with running(Plain, dev) as client:

        def get(target):
            return asyncio.to_thread(http_get, f"{client.endpoint}/query/{target}")

        position = await client.publish(Plain.clicks, Click("kim", 5))
        answer = await get(f"scaled?user=kim&times=3&_after={position}")
        assert answer == (200, '{"user":"kim","total":15}')
        [journal] = position
        for target, status, text in [
            ("scaled?user=kim&times=many", 400, "parameter times is 'many'"),
            ("scaled", 400, "needs the parameter user"),
            ("scaled?user=a&user=b", 400, "more than once"),
            ("scaled?user=kim&_other=1", 400, "no parameter '_other'"),
            ("scaled?user=kim&_timeout=nan", 400, "_timeout must be"),
            ("open_store", 404, "this application has: cheat, everything"),
            (
                f"total?user=kim&_timeout=0.1&_after={gazette.Position({journal: 10**9})}",
                503,
                "has not consumed up to",
            ),
        ]:
            found_status, found_text = await get(target)
            assert (found_status, text in found_text) == (status, True), found_text


async def test_a_primary_whose_log_was_taken_answers_no_query_from_its_old_state(dev, monkeypatch):
    terms = []

    class Deposed(counter("deposed")):
        def open_store(self, shard):
            terms.append(self)
            return super().open_store(shard)

        @gazette.query()
        def term(self, store) -> int:
            return terms.index(self)

    monkeypatch.setattr(fence_check, "FRESH_SECONDS", 0)
    async with running(Deposed, dev) as client, JournalClient(dev.broker) as journals:
        assert await client.query(Deposed.term) == [0]
        await journals.append("recovery/deposed/deposed-000", b"\n", union_registers=fence_of(7))
        assert await client.query(Deposed.term) == [1]


async def test_queries_go_on_with_a_warning_while_the_log_does_not_answer(dev, monkeypatch, caplog):
    application = counter("unconfirmed")
    monkeypatch.setattr(fence_check, "FRESH_SECONDS", 0)
    async with running(application, dev) as client:
        position = await client.publish(application.clicks, Click("ann", 2))
        assert await client.query(application.total, user="ann", after=position) == 2
        monkeypatch.setattr(fence_check, "PATIENCE_SECONDS", 0.01)
        monkeypatch.setattr(LogWriter, "barrier", lambda *_, **__: asyncio.Future())
        assert await client.query(application.total, user="ann") == 2
    assert "stale if another primary has taken over" in caplog.text


async def test_unreachable_consumer_is_named(dev):
    async with gazette.AsyncClient(dev.broker, consumer="http://127.0.0.1:1") as client:
        with pytest.raises(gazette.Unavailable, match=r"consumer at http://127\.0\.0\.1:1"):
            await client.query(Typed.total, user="ann")


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (str, '"quoted"'),
        (int, -3),
        (float, 0.5),
        (bool, False),
        (bytes, b"\xff\x00"),
        (list[str], ["a", "b"]),
        (int | None, None),
        (datetime.date, datetime.date(2020, 2, 29)),
        (Total, Total("ann", 1)),
    ],
)
def test_arguments_arrive_as_their_annotated_type(kind, value):
    @gazette.query
    def echo(self, store: "ImportedOnlyForTyping", it: kind):  # noqa: F821
        pass

    query = query_of(echo)
    assert query.decode_arguments(query.encode_arguments({"it": value})) == {"it": value}


@pytest.mark.parametrize(
    ("method", "key", "text"),
    [
        (lambda self: 0, None, "plain method"),
        (lambda self, store, after: 0, None, "reserved"),
        (lambda self, store, **others: 0, None, "named one"),
        (lambda self, store, user: 0, "usr", "no parameter 'usr'"),
    ],
)
def test_unusable_query_is_refused_where_it_is_defined(method, key, text):
    with pytest.raises(gazette.InvalidInput, match=text):
        gazette.query(key=key)(method)
