"""With one savepoint for many messages, each failure is undone as if it had had its own."""

from contextlib import contextmanager, suppress
from datetime import timedelta
from unittest.mock import patch

from hypothesis import example, given, settings
from hypothesis import strategies as st

import gazette
from gazette.consumer.dead_letters import attempts
from gazette.store import RocksDBStore
from gazette.testing import Harness


class Script(gazette.Message):
    number: int
    steps: list[tuple[str, str]]
    fails: bool


SCRIPTS = gazette.Topic("scripts", Script)
SEEN = gazette.Topic("seen", dict)


class Actor(gazette.Application):
    name, sources, outputs, dead_letters = "actor", [SCRIPTS], [SEEN], True
    calls = None

    def open_store(self, shard):
        return RocksDBStore(shard, families=["other"])

    def consume(self, txn, script):
        self.calls.append(script.number)
        store = txn.store
        for verb, key in script.steps:
            match verb:
                case "add":
                    store[key] = store.get(key, 0) + 1
                case "delete":
                    store.discard(key.encode())
                case "copy":
                    store.family("other")[key] = [script.number]
                case "regret":
                    with suppress(KeyError), store.savepoint():
                        store[key] = -1
                        raise KeyError
                case "timer":
                    txn.set_timer(key, txn.now + timedelta(seconds=1))
                case "publish":
                    other = store.family("other").get(key)
                    txn.publish(SEEN, {"all": dict(store), "has": key in store, "other": other})
        if script.fails:
            raise ValueError(script.number)

    def on_timer(self, txn, key):
        txn.publish(SEEN, {"fired": key})


def model(scripts):
    """The store and the outputs if the failing messages had never been sent."""
    counts, other, timers, seen = {}, {}, set(), []
    for script in scripts:
        for verb, key in () if script.fails else script.steps:
            match verb:
                case "add":
                    counts[key] = counts.get(key, 0) + 1
                case "delete":
                    counts.pop(key, None)
                case "copy":
                    other[key] = [script.number]
                case "timer":
                    timers.add(key)
                case "publish":
                    seen.append(
                        {"all": dict(counts), "has": key in counts, "other": other.get(key)}
                    )
    return counts, seen + [{"fired": key} for key in sorted(timers)]


verbs = st.sampled_from(["add", "add", "delete", "copy", "regret", "timer", "publish"])
steps = st.lists(st.tuples(verbs, st.sampled_from(["a", "b", "é"])), max_size=5)
batches = st.lists(st.lists(st.tuples(steps, st.booleans()), min_size=1, max_size=8), max_size=3)
BUSY = [("add", "a"), ("publish", "a"), ("timer", "a"), ("copy", "a"), ("delete", "b")]


def check(application, history, crashes=False):
    application.calls, scripts = [], []
    with Harness(application) as harness:
        for batch in history:
            fed = [Script(len(scripts) + index, *each) for index, each in enumerate(batch)]
            harness.feed(SCRIPTS, fed)
            scripts += fed
        harness.advance(timedelta(seconds=2))
        assert application.calls == list(range(len(scripts)))
        assert (dict(harness.store()), harness.read(SEEN)) == model(scripts)
        assert [
            (letter.error, b'"number":%d,' % script.number in letter.raw)
            for letter, script in zip(
                harness.dead_letters(), [s for s in scripts if s.fails], strict=True
            )
        ] == [(f"ValueError: {script.number}", True) for script in scripts if script.fails]
        if crashes:
            harness.check_crashes()


@settings(max_examples=settings().max_examples // 10, deadline=None)
@given(batches, st.sampled_from([0, 100, attempts.MAX_BUFFERED_BYTES]))
@example([[(BUSY, False), (BUSY, True), (BUSY, False), (BUSY, True)]], attempts.MAX_BUFFERED_BYTES)
def test_failed_messages_leave_no_trace_and_none_is_consumed_twice(history, buffered):
    with patch.object(attempts, "MAX_BUFFERED_BYTES", buffered):
        check(Actor, history)


@settings(max_examples=max(1, settings().max_examples // 100), deadline=None)
@given(batches)
def test_nor_does_a_crash_at_any_step_of_a_commit_bring_one_back(history):
    check(Actor, [[(BUSY, False), (BUSY, True)], *history], crashes=True)


def test_a_subclass_that_has_more_to_undo_gets_a_savepoint_for_each_message():
    outcomes = []

    class Watched(RocksDBStore):
        @contextmanager
        def savepoint(self):
            outcomes.append("undone")
            with super().savepoint():
                yield
            outcomes[-1] = "kept"

    class Watching(Actor):
        def open_store(self, shard):
            return Watched(shard, families=["other"])

    check(Watching, [[(BUSY, False), (BUSY, True), (BUSY, False)]])
    assert outcomes == ["kept", "undone", "kept"]
