"""Input that waits across commits: behind a hot key, or for its batch to fill."""

import asyncio
import random
from datetime import timedelta

import pytest

import gazette
from gazette.consumer.txn.batches import Pace
from gazette.consumer.txn.processor import Processor
from gazette.testing.primary import SimulatedPrimary
from tests.consumer.handlers.apps import ITEMS, RESULTS, Item, application, by_key, items

SECOND = timedelta(seconds=1)
SOURCE = "items/part-000"


@pytest.fixture
def hasty(monkeypatch):
    """Commits as a real shard does once a transaction is due, with messages still waiting."""

    def consume_once(primary):
        processor = primary.processor
        offset = processor.sequencer.read_offset(SOURCE)
        if data := primary._journals[SOURCE][offset:]:
            processor.give(SOURCE, offset, bytes(data))
        processor.consume()

    monkeypatch.setattr(SimulatedPrimary, "_consume", consume_once)


async def count(self, txn, item):
    total = txn.store.state.get(item.key, 0) + 1
    await asyncio.sleep(1)
    txn.store.state[item.key] = total
    txn.publish(RESULTS, Item(item.key, total))


def test_commits_do_not_wait_for_a_hot_key_and_crashes_lose_none_of_it(
    gazette_harness, hasty, monkeypatch
):
    commits, prepare = [], Processor.prepare

    def noting(processor, *arguments):
        checkpoint = prepare(processor, *arguments)
        commits.append((dict(processor.store.state), processor.read_through()[SOURCE]))
        return checkpoint

    monkeypatch.setattr(Processor, "prepare", noting)
    harness = gazette_harness(application("json", consume=count))
    harness.feed_raw(ITEMS, "".join(f'{{"key":"{key}"}}\n' for key in "hhhab"))
    # A query that waits for a position is not answered from a state that lacks part of it.
    assert commits == [({"h": n, "a": 1, "b": 1}, at) for n, at in [(1, 12), (2, 24), (3, 60)]]
    assert by_key(harness.read(RESULTS)) == {"h": [1, 2, 3], "a": [1], "b": [1]}
    harness.check_crashes()


def test_commit_waits_for_the_messages_that_a_window_has_overtaken(gazette_harness, hasty):
    async def consume(self, txn, item):
        await asyncio.sleep(1)
        self.windows.add(txn, item)

    windows = gazette.Windows(
        "w",
        time="at",
        size=SECOND,
        idle=None,
        aggregate=gazette.Count(),
        on_close=lambda txn, window: txn.publish(RESULTS, Item(window.key, window.value)),
    )
    harness = gazette_harness(application("json", consume=consume, windows=windows))
    harness.feed(ITEMS, [*items("hhh"), Item("a", at=50), Item("h", at=50), Item("h", at=99)])
    assert by_key(harness.read(RESULTS)) == {"h": [3, 1], "a": [1]}


def test_plain_code_takes_over_what_async_code_left_waiting(gazette_harness, hasty):
    async def stops(self, txn, item):
        await asyncio.sleep(1)
        txn.publish(RESULTS, Item(item.key, 1 // (item.n != 1)))

    harness = gazette_harness(application("json", consume=stops))
    with pytest.raises(ZeroDivisionError):
        harness.feed(ITEMS, items("hhha"))
    harness.restart(application("json", consume=lambda self, txn, item: txn.publish(RESULTS, item)))
    assert by_key(harness.read(RESULTS)) == {"h": [1, 1, 2], "a": [1]}


@pytest.mark.parametrize("is_async", [False, True])
def test_batch_is_delivered_when_it_is_full_or_has_waited(gazette_harness, is_async):
    sizes = []

    def plain(self, txn, batch):
        sizes.append(len(batch))
        for item in batch:
            txn.publish(RESULTS, item)

    async def waiting(self, txn, batch):
        await asyncio.sleep(0)
        plain(self, txn, batch)

    handler = gazette.batched(size=4, wait=5 * SECOND)(waiting if is_async else plain)
    app = application("json", consume_batch=handler)
    del app.concurrency
    harness = gazette_harness(app)
    messages = items("abcdefghij")
    harness.feed(ITEMS, messages[:3])
    harness.advance(4 * SECOND)
    assert sizes == []
    harness.feed(ITEMS, messages[3:])
    harness.restart()
    harness.advance(4 * SECOND)
    assert sizes == [4, 4]
    harness.advance(SECOND)
    assert sizes == [4, 4, 2]
    assert harness.read(RESULTS) == messages
    if not is_async:
        harness.check_crashes()


@pytest.mark.parametrize("settings", [{"size": 0}, {"size": 5, "wait": 1}])
def test_bad_batch_settings_are_refused(settings):
    with pytest.raises(gazette.InvalidInput, match="batch"):
        gazette.batched(**settings)


def sizes_of_calls(messages, seconds_of):
    pace, sizes = Pace(may_cost_per_call=True), []
    while messages:
        sizes.append(size := min(pace.size, messages))
        pace.note(size, seconds_of(size))
        messages -= size
    return sizes


@pytest.mark.parametrize("seconds", [0.02, 0.05, 2.0])
def test_call_that_costs_the_same_whatever_its_size_gets_large_batches(seconds):
    assert len(sizes_of_calls(150, lambda size: seconds)) <= 4
    chance = random.Random(1)
    assert len(sizes_of_calls(100_000, lambda size: seconds * chance.uniform(0.5, 1.5))) < 40


@pytest.mark.parametrize("seconds", [0.001, 0.05])
def test_call_that_costs_by_the_message_stays_short(seconds):
    sizes = sizes_of_calls(1000, lambda size: seconds * size)
    assert sorted(sizes)[len(sizes) * 8 // 10] * seconds <= 0.05
    assert max(sizes[1:]) * seconds <= 0.2
