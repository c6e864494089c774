"""The harness runs the real Committer, and so `check_crashes` catches faults that are put in it."""

import asyncio
import os
import threading

import pytest

import gazette
from gazette.consumer.txn import committer
from gazette.consumer.txn.committer import Committer
from gazette.store import JSONFileStore, RocksDBStore, SQLiteStore

WORDS = gazette.Topic("words", dict)
ECHOES = gazette.Topic("echoes", dict)


class Echo(gazette.Application):
    name, sources, outputs = "echo", [WORDS], [ECHOES]

    def consume(self, txn, word):
        txn.publish(ECHOES, word)


def ack_before_commit(monkeypatch):
    acknowledge = Committer._acknowledge
    monkeypatch.setattr(
        Committer,
        "_acknowledge",
        lambda self, acks, after: acknowledge(self, acks, asyncio.gather()),
    )


def commit_before_outputs(monkeypatch):
    monkeypatch.setattr(Committer, "_put_outputs_first", lambda *_: asyncio.sleep(0))


def acks_not_repeated(monkeypatch):
    monkeypatch.setattr(committer, "repeat_acks", lambda *_: asyncio.sleep(0))


@pytest.mark.parametrize(
    "open_store",
    [RocksDBStore, SQLiteStore, lambda shard: JSONFileStore(shard, {})],
    ids=["rocksdb", "sqlite", "json"],
)
@pytest.mark.parametrize(
    ("plant", "report"),
    [
        (ack_before_commit, r"after its ACK to echoes/part-000:\n  topic echoes .* is extra"),
        (commit_before_outputs, r"after log write \d+:\n  topic echoes .* is missing"),
        (acks_not_repeated, r"after log write \d+:\n  topic echoes .* is missing"),
    ],
)
def test_a_fault_in_the_committer_is_caught(
    gazette_harness, monkeypatch, open_store, plant, report
):
    monkeypatch.setattr(Echo, "open_store", lambda _, shard: open_store(shard))
    harness = gazette_harness(Echo)
    harness.feed(WORDS, {"word": "a"})
    assert harness.check_crashes()

    plant(monkeypatch)
    with pytest.raises(AssertionError, match=report):
        harness.check_crashes()


async def test_the_harness_works_inside_a_running_loop(gazette_harness):
    threads = set()

    class Watched(Echo):
        def finalize(self, txn):
            threads.add(threading.current_thread())

    harness = gazette_harness(Watched)
    harness.feed(WORDS, {"word": "a"})

    assert harness.read(ECHOES) == [{"word": "a"}]
    assert "in commit 1 of shard echo-000, after log write 1" in harness.check_crashes()
    assert threads == {threading.current_thread()}


def test_application_code_may_run_a_loop_of_its_own(gazette_harness):
    class Looping(Echo):
        def finalize(self, txn):
            txn.publish(ECHOES, asyncio.run(asyncio.sleep(0, {"word": "last"})))

    harness = gazette_harness(Looping)
    harness.feed(WORDS, {"word": "a"})

    assert harness.read(ECHOES) == [{"word": "a"}, {"word": "last"}]


def test_a_failure_within_a_commit_is_raised_and_shows_nothing(gazette_harness, caplog):
    class Failing(Echo):
        def finalize(self, txn):
            raise ZeroDivisionError

    harness = gazette_harness(Echo, factory=Failing)
    with pytest.raises(ZeroDivisionError):
        harness.feed(WORDS, {"word": "a"})
    assert harness.read(ECHOES) == []

    harness.restart(Echo)
    assert harness.read(ECHOES) == [{"word": "a"}]
    assert not caplog.records


def test_a_transaction_larger_than_the_queues_commits(gazette_harness):
    class Hoarding(Echo):
        def open_store(self, shard):
            return RocksDBStore(shard)

        def consume(self, txn, word):
            for number in range(20):
                txn.store.set_raw(str(number), os.urandom(1 << 20))
                txn.publish(ECHOES, {"word": "a" * (1 << 20)})

    harness = gazette_harness(Hoarding)
    harness.feed(WORDS, {"word": "a"})
    harness.restart()

    assert len(harness.read(ECHOES)) == len(list(harness.store().scan(raw=True))) == 20
