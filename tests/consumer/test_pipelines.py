"""Several sources, chains of applications, and starting one from Python or from a past point."""

import asyncio
import dataclasses
from collections import Counter
from datetime import UTC, datetime

import pytest

import gazette
from gazette.consumer.setup.starting_point import parse_starting_point
from gazette.consumer.transaction import context_of
from gazette.journal.client import JournalClient
from tests.support.apps import Click, Total, counter
from tests.support.consumers import http_get, notes_of, running
from tests.support.waiting import eventually


@dataclasses.dataclass
class Refund:
    user: str
    amount: int


async def test_each_source_is_decoded_as_its_own_type(dev):
    base = counter("mixed", partitions=2)
    refunds = gazette.Topic("mixed-refunds", Refund, partitions=2, key="user")

    class Mixed(base):
        sources = (base.clicks, refunds)

        def consume(self, txn, message):
            change = message.n if isinstance(message, Click) else -message.amount
            txn.store[message.user] = txn.store.get(message.user, 0) + change

    async with running(Mixed, dev) as client:
        position = await client.publish(base.clicks, [Click(user, 10) for user in "abcd"])
        position |= await client.publish(refunds, [Refund(user, 3) for user in "abcd"])
        for user in "abcd":
            assert await client.query(base.total, user=user, after=position) == 7


async def test_chain_is_exact_although_its_first_stage_dies_with_outputs_pending(dev):
    first = counter("chain")
    deaths = [3, 2, 1]

    class Mortal(first):
        def finalize(self, txn):
            context_of(txn).outputs.flush()
            if deaths:
                raise gazette.Unavailable(f"death {deaths.pop()}")

    class Second(counter("chain-second")):
        sources = (first.totals,)

        def consume(self, txn, total):
            key = f"{total.user} {total.total}"
            txn.store[key] = txn.store.get(key, 0) + 1

    async with running(Mortal, dev) as client, running(Second, dev) as downstream:
        await client.publish(first.clicks, [Click("ann")] * 50)

        async def seen():
            [found] = await downstream.query(Second.everything)
            return found if "ann 50" in found else None

        assert await eventually(seen, "the last total") == {f"ann {n}": 1 for n in range(1, 51)}
    assert not deaths


async def test_stateless_application_runs_inside_an_asyncio_program(dev):
    clicks = gazette.Topic("inside-clicks", Click, key="user")
    scaled = gazette.Topic("inside-scaled", Total, key="user")

    class Scale(gazette.Application):
        name = "inside"
        sources = (clicks,)
        outputs = (scaled,)

        def __init__(self, factor):
            self.factor = factor

        def consume(self, txn, click):
            txn.publish(scaled, Total(click.user, click.n * self.factor))

    async with gazette.AsyncClient(dev.broker) as client:

        async def outputs():
            return [total.total async for total in client.read(scaled)]

        for n in (1, 2):
            async with gazette.serve(
                Scale, factory=lambda: Scale(10), broker=dev.broker, etcd=dev.etcd, port=0
            ) as address:
                assert (await asyncio.to_thread(http_get, f"{address}/debug/ready"))[0] == 200
                await client.publish(clicks, Click("ann", n))

                async def arrived(n=n):
                    return 10 * n in await outputs()

                await eventually(arrived, "the output")
        assert await outputs() == [10, 20]


async def test_serve_raises_what_keeps_it_from_starting(dev):
    class Wrong(counter("wrongly")):
        sources = (
            gazette.Topic("wrongly-a", Click),
            gazette.Topic("wrongly-b", Click, partitions=2),
        )

    with pytest.raises(gazette.InvalidInput, match="partitions"):
        async with gazette.serve(Wrong, broker=dev.broker, etcd=dev.etcd, port=0):
            pass


@pytest.mark.parametrize("by", ["time", "offsets"])
async def test_new_name_starts_from_a_past_point_and_keeps_it_when_restarted(dev, by):
    application = counter(f"from-{by}", partitions=2)
    async with gazette.AsyncClient(dev.broker) as client:
        position = await client.publish(application.clicks, [Click(user) for user in "abcd"])
        text = datetime.now(UTC).isoformat() if by == "time" else str(position)
        position = await client.publish(application.clicks, [Click(user, 10) for user in "abcd"])
    async with running(application, dev, start_from=parse_starting_point(text), limit=0):
        pass
    async with running(application, dev) as client:
        found = await client.query(application.everything, after=position)
    assert sum(map(Counter, found), Counter()) == dict.fromkeys("abcd", 10)


@pytest.mark.parametrize(
    ("text", "cause"), [("yesterday", "give a time like"), ("2026-01-31T12:00", "has no zone")]
)
def test_unclear_starting_point_is_refused(text, cause):
    with pytest.raises(gazette.InvalidInput, match=cause):
        parse_starting_point(text)


async def test_unfinished_last_line_shows_in_the_status_until_it_ends(dev):
    application = counter("unfinished")
    journal = "unfinished-clicks/part-000"
    async with running(application, dev) as client, JournalClient(dev.broker) as journals:
        await journals.append(journal, b'{"user": "ann"}\n{"user": "an')
        [note] = await eventually(lambda: notes_of(client), "a note")
        assert f"12 bytes of {journal}, from offset 16" in note
        end = (await journals.append(journal, b'n"}\n')).commit.end
        after = gazette.Position({journal: end})
        assert await client.query(application.total, user="ann", after=after) == 2

        async def cleared():
            return not await notes_of(client)

        await eventually(cleared, "the note to go")


async def test_metrics_count_what_a_shard_did(dev):
    application = counter("metered")
    async with running(application, dev) as client:
        position = await client.publish(application.clicks, [Click("ann")] * 5)
        [(journal, end)] = position.items()
        shard = 'shard="/gazette/consumers/metered/items/metered-000"'
        wanted = [
            f'gazette_shard_up{{{shard},status="PRIMARY"}} 1.0',
            f"gazette_shard_read_messages_total{{{shard}}} 5.0",
            f"gazette_shard_read_bytes_total{{{shard}}} {end}.0",
            f'gazette_shard_read_head{{journal="{journal}",{shard}}} {end}.0',
            f'gazette_shard_lag_bytes{{journal="{journal}",{shard}}} 0.0',
            f'gazette_shard_phase_seconds_total{{phase="50-committing",{shard},type="async"}}',
        ]

        async def shown():
            _, text = await asyncio.to_thread(http_get, f"{client.endpoint}/debug/metrics")
            return all(line in text for line in wanted)

        await eventually(shown, "the metrics")
