import asyncio
import base64
import functools
import json
from datetime import timedelta

import pytest
from click.testing import CliRunner

import gazette
from gazette.cli.gazctl import main as gazctl
from gazette.consumer.dead_letters import redrive
from gazette.consumer.dead_letters.records import Redrive
from gazette.journal.client import JournalClient
from gazette.protocol import broker_pb2 as pb
from gazette.protocol import labels
from gazette.store import JSONFileStore, RocksDBStore, SQLiteStore
from tests.support.apps import Click, Total, counter
from tests.support.consumers import failure_of, running
from tests.support.waiting import eventually

BAD_LINES = [b'{"user": 7}\n', b'{"user": "ann\n', b'{"user": "\xff\xfe"}\n', b"null\n"]


def picky(name, store_class=RocksDBStore, *, batches=False, partitions=1):
    """Writes, publishes and sets a timer, and only then fails on a negative click."""

    class Picky(counter(name, partitions)):
        dead_letters = True
        failure = ValueError

        def open_store(self, shard):
            if store_class is SQLiteStore:
                return SQLiteStore(shard, migrations=["CREATE TABLE clicks (n INTEGER)"])
            return store_class(shard)

        def consume(self, txn, click):
            n, click.n = abs(click.n), click.n * 1000
            if store_class is SQLiteStore:
                txn.store.db.execute("INSERT INTO clicks VALUES (?)", [n])
                total = txn.store.db.execute("SELECT sum(n) FROM clicks").fetchone()[0]
            else:
                state = getattr(txn.store, "state", txn.store)
                total = state[click.user] = state.get(click.user, 0) + n
            txn.publish(self.totals, Total(click.user, total))
            if click.n < 0 and self.failure:
                txn.set_timer("trace", txn.now)
                raise self.failure("no negative clicks \udc80\x1b[2J\nplease")

        def on_timer(self, txn, key):
            txn.publish(self.totals, Total(key, 0))

    def consume_batch(self, txn, clicks):
        for click in clicks:
            self.consume(txn, click)

    if batches:
        Picky.consume_batch = consume_batch
    return Picky


def mended(application):
    return type("Mended", (application,), {"failure": None})


@pytest.mark.parametrize("batches", [False, True])
@pytest.mark.parametrize("store_class", [RocksDBStore, SQLiteStore, JSONFileStore])
def test_a_failure_leaves_no_trace_and_a_redrive_counts_once(gazette_harness, store_class, batches):
    application = picky("trace", store_class, batches=batches)
    harness = gazette_harness(application)
    harness.feed(application.clicks, [Click("ann", n) for n in (-100, 1, 2, -200, -300, 3, 4)])
    harness.advance(timedelta(seconds=1))
    assert [total.total for total in harness.read(application.totals)] == [1, 3, 6, 10]
    letters = harness.dead_letters()
    assert [json.loads(letter.raw)["n"] for letter in letters] == [-100, -200, -300]
    assert 'raise self.failure("no negative' in letters[0].traceback

    harness.redrive()
    assert [(one.id, one.attempt) for one in harness.dead_letters()] == [
        (one.id, 2) for one in letters
    ]
    harness.restart(mended(application))
    harness.redrive()
    assert harness.dead_letters() == []
    assert [total.total for total in harness.read(application.totals)][4:] == [110, 310, 610]
    if store_class is JSONFileStore or (store_class is SQLiteStore and batches):
        harness.check_crashes()


@pytest.mark.parametrize(
    ("kind", "content_type", "message"),
    [
        (Click, labels.JSON_LINES, Click("ann")),
        (Click, labels.CSV, Click('two\n"lines"')),
        (pb.Label, labels.FIXED_PROTOBUF, pb.Label(name="ann")),
    ],
)
def test_a_redriven_message_has_its_first_envelope(gazette_harness, kind, content_type, message):
    topic, seen = gazette.Topic("framed", kind, content_type=content_type), []

    class Shy(gazette.Application):
        name = "shy"
        sources = (topic,)
        dead_letters = True

        def consume(self, txn, message):
            seen.append(txn.envelope)
            assert len(seen) > 2

    harness = gazette_harness(Shy)
    harness.feed(topic, [message, message])
    harness.redrive()
    assert seen[2:] == seen[:2] and seen[1].message == message and harness.dead_letters() == []


def test_outputs_too_large_to_buffer_are_taken_back_too(gazette_harness):
    class Flooding(picky("flood", JSONFileStore)):
        def consume(self, txn, click):
            for _ in range(5 if click.n < 0 else 0):
                txn.publish(self.totals, Total("x" * (1 << 20), 0))
            super().consume(txn, click)

    harness = gazette_harness(Flooding)
    harness.feed(Flooding.clicks, [Click("ann"), Click("ann", -1), Click("ann")])
    assert harness.read(Flooding.totals) == [Total("ann", 1), Total("ann", 2)]


@pytest.mark.parametrize("batches", [False, True])
@pytest.mark.parametrize("failure", [gazette.Unavailable, gazette.Fenced, MemoryError])
def test_a_failure_of_the_infrastructure_is_no_dead_letter(gazette_harness, failure, batches):
    application = picky("outage", JSONFileStore, batches=batches)
    application.failure = failure
    harness = gazette_harness(application)
    with pytest.raises(failure):
        harness.feed(application.clicks, Click("ann", -1))
    harness.restart(mended(application))
    assert (harness.dead_letters(), harness.read(application.totals)) == ([], [Total("ann", 1)])


def test_a_failure_that_the_store_cannot_undo_fails_the_shard(gazette_harness):
    class Ruinous(picky("ruin", SQLiteStore)):
        def consume(self, txn, click):
            txn.store.db.execute("CREATE TABLE IF NOT EXISTS seen (n UNIQUE ON CONFLICT ROLLBACK)")
            txn.store.db.execute("INSERT INTO seen VALUES (?)", [click.n])

    harness = gazette_harness(Ruinous)
    with pytest.raises(gazette.GazetteError):
        harness.feed(Ruinous.clicks, [Click("ann"), Click("ann")])
    assert harness.dead_letters() == []


def test_on_invalid_may_still_skip_a_line(gazette_harness):
    class Lenient(picky("lenient", JSONFileStore)):
        def on_invalid(self, txn, raw, error):
            if raw != b"null\n":
                raise error

    harness = gazette_harness(Lenient)
    harness.feed_raw(Lenient.clicks, b"".join(BAD_LINES))
    assert [letter.raw for letter in harness.dead_letters()] == BAD_LINES[:3]


def test_a_message_too_long_for_a_letter_is_cut_and_never_redriven(gazette_harness):
    application = picky("long", JSONFileStore)
    harness = gazette_harness(application)
    harness.feed_raw(application.clicks, b'{"user": 1, "pad": "%s"}\n' % (b"x" * (13 << 20)))
    harness.redrive()
    (letter,) = harness.dead_letters()
    assert (letter.attempt, len(letter.raw), letter.is_whole) == (1, 11 << 20, False)


async def command(dev, *arguments):
    arguments = ["dead-letters", *arguments, f"--broker.address={dev.broker}"]
    return await asyncio.to_thread(CliRunner().invoke, gazctl, arguments)


async def waiting(dev, name):
    result = await command(dev, "list", name, "-o", "json")
    assert result.exit_code == 0, result.output
    return [json.loads(line) for line in result.stdout.splitlines()]


async def are_waiting(dev, name, attempts):
    return [letter["attempt"] for letter in await waiting(dev, name)] == attempts


async def test_bad_lines_among_good_ones_are_listed_with_their_bytes_and_offsets(dev):
    application, good = picky("lines"), b'{"user": "ann"}\n'
    lines = [*BAD_LINES, b'{"user": "ann", "n": -1}\n']
    content = good + good.join(lines) + good
    async with running(application, dev) as client, JournalClient(dev.broker) as journals:
        await journals.append("lines-clicks/part-000", content)
        after = gazette.Position({"lines-clicks/part-000": len(content)})
        assert await client.query(application.total, user="ann", after=after) == 6

        async def all_listed():
            return (letters := await waiting(dev, "lines"))[4:] and letters

        letters = await eventually(all_listed)
        assert [(base64.b64decode(one["raw"]), one["offset"]) for one in letters] == [
            (line, content.index(line)) for line in lines
        ]
        table = (await command(dev, "list", "lines")).stdout
        assert len(table.splitlines()) == 6 and "\x1b" not in table and r"\xff\xfe" in table
        assert "offset" not in table and "it is not UTF-8" in table

        assert (await command(dev, "discard", "lines", letters[0]["id"])).exit_code == 0
        assert (await command(dev, "redrive", "lines", letters[2]["id"])).exit_code == 0

        async def failed_again():
            return [one for one in await waiting(dev, "lines") if one["attempt"] == 2]

        (again,) = await eventually(failed_again)
        assert (again["id"], again["raw"]) == (letters[2]["id"], letters[2]["raw"])
        assert await waiting(dev, "lines") == [letters[1], *letters[3:], again]
        assert "discarded" in (await command(dev, "list", "lines", "--all")).stdout

    for arguments, problem in [
        (["redrive", "lines", "nowhere:1"], "lines has no dead letter nowhere:1"),
        (["list", "nobody"], "no application named 'nobody' has run with dead_letters = True"),
    ]:
        result = await command(dev, *arguments)
        assert result.exit_code and problem in result.output


class Dying(JournalClient):
    async def append(self, *arguments):
        await super().append(*arguments)
        raise asyncio.CancelledError


class Racing(JournalClient):
    """Writes only once its rival has also seen that the letters wait."""

    async def append(self, *arguments):
        await self.start_line.wait()
        return await super().append(*arguments)


async def test_killed_and_rival_redrives_count_once_and_only_in_their_application(dev, monkeypatch):
    application, users = picky("rivals", partitions=2), [f"user-{n}" for n in range(10)]
    bystander = type("Bystander", (mended(application),), {"name": "bystander"})
    async with running(application, dev) as client:
        await client.publish(application.clicks, [Click(user, -5) for user in users])
        await eventually(lambda: are_waiting(dev, "rivals", [1] * 10))

    with monkeypatch.context() as patch, pytest.raises(asyncio.CancelledError):
        patch.setattr(redrive, "_APPEND_BYTES", 0)
        async with Dying(dev.broker) as dying:
            await redrive.settle(dying, "rivals")
    async with Racing(dev.broker) as racing:
        racing.start_line = asyncio.Barrier(2)
        settled = await asyncio.gather(*(redrive.settle(racing, "rivals") for _ in range(2)))
    assert [result.count for result in settled] == [9, 9]
    assert "0 dead letters" in (await command(dev, "redrive", "rivals")).stdout

    async with JournalClient(dev.broker) as journals:
        await journals.append("redrives/rivals/part-000", b"junk\n")
        for name in application.clicks.journal_names():
            await journals.append(name, b"null\n")

    # A last letter of each shard fails again only once all earlier requests have been read.
    for reader in (mended(application), bystander):
        async with running(reader, dev) as client:
            for attempt in (1, 2):
                await eventually(functools.partial(are_waiting, dev, reader.name, [attempt] * 2))
                await command(dev, "redrive", reader.name)
            shards = await client.query(reader.everything)
            assert shards[0] | shards[1] == dict.fromkeys(users, 5)


async def test_a_request_of_a_newer_version_is_refused(dev):
    application = picky("versions")
    async with running(application, dev) as client:
        await client.publish(Redrive.topic("versions"), Redrive("", "", 0, 1, None, version=2))
        assert "has version 2" in await failure_of(client)
    assert "has version 2" in (await command(dev, "list", "versions")).output
