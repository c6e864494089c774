"""One consumer on a real broker: what an application sees, and what survives its restart."""

import asyncio
import threading

import pytest

import gazette
from gazette.journal.client import JournalClient
from gazette.message.catalog import resolve_topic
from gazette.message.publisher import Publisher
from gazette.protocol.broker_pb2 import ApplyRequest
from tests.support.apps import Click, Total, counter
from tests.support.consumers import assert_each_total_once, failure_of, notes_of, running
from tests.support.waiting import eventually


@pytest.fixture
async def journals(dev):
    async with JournalClient(dev.broker) as client:
        yield client


async def outputs(client, application, count):
    async def enough():
        totals = [total async for total in client.read(application.totals)]
        return totals if len(totals) >= count else None

    return await eventually(enough, f"{count} outputs")


async def append(journals, application, data):
    journal = (await resolve_topic(journals, application.clicks)).journals[0]
    commit = (await journals.append(journal, data)).commit
    return gazette.Position({journal: commit.end})


async def test_state_and_outputs_carry_on_after_a_restart(dev):
    application = counter("restart", partitions=3)
    for round in (1, 2, 3):
        async with running(application, dev) as client:
            position = await client.publish(application.clicks, [Click(u) for u in "abcdefg"])
            for user in "abcdefg":
                assert await client.query(application.total, user=user, after=position) == round
            totals = await outputs(client, application, 7 * round)
    assert_each_total_once(totals, dict.fromkeys("abcdefg", 3))


async def test_exception_abandons_the_transaction_and_fixed_code_counts_once(dev):
    fixed = counter("raises")

    class Broken(fixed):
        def consume(self, txn, click):
            super().consume(txn, click)
            if txn.store[click.user] == 5:
                raise KeyError("the fifth")

    async with running(Broken, dev) as client:
        position = await client.publish(fixed.clicks, [Click("ann")] * 9)
        error = await failure_of(client)
        assert "KeyError: 'the fifth'" in error
        assert "raises-clicks/part-000 at offset" in error
        with pytest.raises(gazette.GazetteError, match="has failed"):
            await client.query(fixed.total, user="ann")
    async with running(fixed, dev) as client:
        assert await client.query(fixed.total, user="ann", after=position) == 9
        assert_each_total_once(await outputs(client, fixed, 9), {"ann": 9})


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("type", b'{"user": 7}\n'),
        ("json", b'{"user": \n'),
        ("utf8", b'{"user": "\xff"}\n'),
        ("null", b"null\n"),
    ],
)
async def test_undecodable_line_fails_the_shard_until_it_is_handled(dev, journals, name, line):
    strict = counter(f"invalid-{name}")
    good = b'{"user": "ann"}\n'

    class Lenient(strict):
        def on_invalid(self, txn, raw, error):
            txn.store[f"bad {raw.hex()}"] = 1

    position = await append(journals, strict, good + line + good)
    async with running(strict, dev) as client:
        error = await failure_of(client)
        assert f"invalid-{name}-clicks/part-000" in error
        assert f"offset {len(good)}" in error
    async with running(Lenient, dev) as client:
        found = await client.query(strict.everything, after=position)
        assert found == [{"ann": 2, f"bad {line.hex()}": 1}]


async def test_hooks_bracket_batches_and_envelopes_locate_messages(dev, journals):
    calls = []

    class Observer(counter("hooks")):
        def begin(self, txn):
            calls.append("begin")

        def consume_batch(self, txn, clicks):
            calls.append([(envelope.begin, envelope.end) for envelope in txn.envelopes])
            super().consume_batch(txn, clicks[::-1])

        def consume(self, txn, click):
            calls.append((click.user, txn.envelope.begin, txn.envelope.uuid))

        def finalize(self, txn):
            calls.append("finalize")
            txn.publish(self.totals, Total("last", 1))

    position = await append(journals, Observer, b'{"user":"a"}\n{"user":"b"}\n')
    async with running(Observer, dev) as client:
        await client.query(Observer.everything, after=position)
        assert await outputs(client, Observer, 1) == [Total("last", 1)]
    assert calls == ["begin", [(0, 13), (13, 26)], ("b", 13, None), ("a", 0, None), "finalize"]


async def test_pending_messages_count_once_when_repeated_and_acknowledged_after_a_restart(
    dev, journals
):
    application = counter("pending")
    partitions = await resolve_topic(journals, application.clicks)
    upstream = Publisher(transactional=True)
    upstream.add_all(partitions, [Click("ann")] * 30_000)
    [pending], [ack] = upstream.take().values(), upstream.ack_intents().values()

    async with running(application, dev) as client:
        await append(journals, application, pending)
        position = await client.publish(application.clicks, Click("bob"))
        assert await client.query(application.everything, after=position) == [{"bob": 1}]
    position = await append(journals, application, pending + ack)
    async with running(application, dev) as client:
        found = await client.query(application.everything, after=position)
        assert found == [{"ann": 30_000, "bob": 1}]


async def test_outputs_of_an_uncommitted_transaction_are_never_seen(dev, journals):
    application = counter("uncommitted")
    release = threading.Event()

    class Stalls(application):
        def finalize(self, txn):
            release.wait(60)
            raise RuntimeError("before the commit")

    async with running(Stalls, dev) as client:
        position = await client.publish(application.clicks, [Click("ann")] * 3)
        await eventually(lambda: journals.head("uncommitted-totals/part-000"), "raw outputs")
        assert [total async for total in client.read(application.totals)] == []
        release.set()
        await failure_of(client)
    async with running(application, dev) as client:
        await client.query(application.everything, after=position)
        assert_each_total_once(await outputs(client, application, 3), {"ann": 3})


async def test_deleted_output_journal_gives_a_warning_and_then_progress(dev, journals, caplog):
    application = counter("deleted")

    class Silent(application):
        outputs = ()

        def consume(self, txn, click):
            txn.store[click.user] += 1

    async with running(application, dev) as client:
        position = await client.publish(application.clicks, Click("ann"))
        await client.query(application.everything, after=position)
    change = ApplyRequest.Change(delete="deleted-totals/part-000", expect_mod_revision=-1)
    await journals.apply([change])
    async with running(Silent, dev) as client:
        position = await client.publish(application.clicks, Click("ann"))
        assert await client.query(application.total, user="ann", after=position) == 2
    assert "deleted-totals/part-000 no longer exists" in caplog.text


@pytest.mark.long
async def test_unchanged_code_goes_on_after_its_output_journal_is_deleted(dev, journals, caplog):
    application = counter("remade")
    async with running(application, dev) as client:
        await client.publish(application.clicks, Click("ann"))
        await outputs(client, application, 1)
    change = ApplyRequest.Change(delete="remade-totals/part-000", expect_mod_revision=-1)
    await journals.apply([change])
    stored = dev.directory / "fragments" / change.delete
    await eventually(lambda: any(stored.glob("0*")), "the deleted journal's spool to be stored")
    async with running(application, dev) as client:
        position = await client.publish(application.clicks, Click("ann"))
        assert await client.query(application.total, user="ann", after=position) == 2
        assert_each_total_once(await outputs(client, application, 2), {"ann": 2})
    assert "remade-totals/part-000 was deleted; it was created again" in caplog.text


async def test_a_shard_fails_once_its_output_has_another_partition_count(dev, journals):
    application = counter("regrown")
    async with running(application, dev) as client:
        change = ApplyRequest.Change(delete="regrown-totals/part-000", expect_mod_revision=-1)
        await journals.apply([change])
        grown = gazette.Topic("regrown-totals", Total, partitions=3, key="user")
        await resolve_topic(journals, grown, use="write")
        await client.publish(application.clicks, Click("ann"))
        assert "made again with partitions=3" in await failure_of(client)
        assert await journals.head(change.delete) == 0


async def test_publishing_to_an_undeclared_topic_says_how_to_fix_it(dev):
    class Undeclared(counter("undeclared")):
        outputs = ()

    async with running(Undeclared, dev) as client:
        await client.publish(Undeclared.clicks, Click("ann"))
        error = await failure_of(client)
    assert "add that topic to the application's outputs" in error
    assert "txn.publish(self.totals" in error


async def test_exit_in_application_code_fails_only_its_shard(dev):
    class Exits(counter("exits")):
        def consume(self, txn, click):
            raise SystemExit(3)

    async with running(Exits, dev) as client:
        await client.publish(Exits.clicks, Click("ann"))
        assert "SystemExit(3)" in await failure_of(client)


async def test_stuck_application_code_is_named_in_the_status(dev):
    release = threading.Event()

    class Stuck(counter("stuck")):
        def consume(self, txn, click):
            release.wait(120)

    async with running(Stuck, dev) as client:
        await client.publish(Stuck.clicks, Click("ann"))
        [note] = await eventually(lambda: notes_of(client), "a note")
        release.set()
    assert f"consume ({__file__}, line" in note


async def test_source_that_was_made_again_fails_the_shard(dev, journals):
    application = counter("remade")
    async with running(application, dev) as client:
        position = await client.publish(application.clicks, Click("ann"))
        await client.query(application.everything, after=position)
    [(journal, consumed)] = position.items()
    await journals.apply([ApplyRequest.Change(delete=journal, expect_mod_revision=-1)])
    for fragment in dev.directory.glob(f"fragments/{journal}/*"):
        fragment.unlink()
    async with gazette.AsyncClient(dev.broker) as client:
        await client.publish(application.clicks, [Click("bob")] * 3)
    async with running(application, dev) as client:
        assert f"no longer holds offsets {consumed} to" in await failure_of(client)


async def test_blocked_shards_do_not_hold_up_the_others(dev):
    release = threading.Event()
    entered = []

    class Blocks(counter("blocks", partitions=4)):
        def begin(self, txn):
            entered.append(txn.shard.id)
            release.wait(60)

    async with running(Blocks, dev) as client:
        position = await client.publish(Blocks.clicks, [Click(u) for u in "abcdefgh"])
        await eventually(lambda: len(entered) == 4, "every shard to begin")
        release.set()
        found = await asyncio.wait_for(client.query(Blocks.everything, after=position), 60)
    assert sum(len(shard) for shard in found) == 8
