import subprocess
import sys
from datetime import timedelta

import pytest

import gazette
from gazette.store import JSONFileStore, RocksDBStore
from tests.support.apps import Click, Total, counter

CLICKS = gazette.Topic("clicks", Click, key="user")
TOTALS = gazette.Topic("totals", Total, key="user")


class Stateless(gazette.Application):
    name = "stateless"
    sources = (CLICKS,)
    outputs = (TOTALS,)

    def consume(self, txn, click):
        txn.publish(TOTALS, Total(click.user, click.n))


def test_a_sound_application_survives_a_crash_at_every_step(gazette_harness):
    application = counter("sound", partitions=2)
    harness = gazette_harness(application)
    harness.feed(application.clicks, [Click("ann"), Click("bea", 5), Click("ann", 2)])
    assert harness.query(application.total, user="ann") == 3
    assert harness.query(application.everything) == [{"ann": 3}, {"bea": 5}]
    assert isinstance(harness.store("bea"), RocksDBStore) and harness.store("bea")["bea"] == 5
    assert sorted(total.total for total in harness.read(application.totals)) == [1, 3, 5]
    steps = harness.check_crashes()
    for step in ("its outputs were written", "log write 1", "its ACK to sound-totals/part-000"):
        assert sum(name.endswith(f", after {step}") for name in steps) == 3


def test_a_count_in_an_attribute_is_caught(gazette_harness):
    class Forgetful(Stateless):
        count = 0

        def consume(self, txn, click):
            self.count += 1
            txn.publish(TOTALS, Total(click.user, self.count))

    harness = gazette_harness(Forgetful)
    harness.feed(CLICKS, [Click("ann"), Click("ann")])
    assert harness.read(TOTALS) == [Total("ann", 1), Total("ann", 2)]
    with pytest.raises(AssertionError) as caught:
        harness.check_crashes()
    assert (
        "a crash in commit 1 of shard stateless-000, after log write 1:\n  topic totals at [1]: "
        "expected Total(user='ann', total=2), found Total(user='ann', total=1)"
    ) in str(caught.value)


@pytest.mark.parametrize("shows_in", ["the store of", "the answers to queries"])
def test_a_difference_in_state_or_answers_alone_is_caught(gazette_harness, shows_in):
    class Forgetful(Stateless):
        count = 0

        def consume(self, txn, click):
            self.count += 1
            if shows_in == "the store of":
                txn.store.state["count"] = self.count

        @gazette.query
        def counted(self, store) -> int:
            return 0 if shows_in == "the store of" else self.count

    harness = gazette_harness(Forgetful)
    harness.feed(CLICKS, [Click("ann"), Click("ann")])
    harness.query(Forgetful.counted)
    with pytest.raises(AssertionError, match=shows_in):
        harness.check_crashes()


def test_a_difference_in_a_column_family_is_caught(gazette_harness):
    class Forgetful(Stateless):
        count = 0

        def open_store(self, shard):
            return RocksDBStore(shard, families=["counts"])

        def consume(self, txn, click):
            self.count += 1
            txn.store.family("counts")[click.user] = self.count

    harness = gazette_harness(Forgetful)
    harness.feed(CLICKS, [Click("ann"), Click("ann")])
    with pytest.raises(AssertionError, match=r"\('counts', 'ann'\)\]: expected 2, found 1"):
        harness.check_crashes()


def test_the_order_of_a_set_is_no_difference(gazette_harness):
    class Sound(Stateless):
        def open_store(self, shard):
            return JSONFileStore(shard, set(), type=set[int])

        def consume(self, txn, click):
            # A set that has been large keeps its order; a recovered one has another.
            txn.store.state.update(range(100))
            for number in set(range(100)) - {1, 8}:
                txn.store.state.remove(number)

    harness = gazette_harness(Sound)
    harness.feed(CLICKS, Click("ann"))
    assert harness.check_crashes()


def test_a_count_in_a_global_is_caught(gazette_harness):
    seen = []

    class Leaky(Stateless):
        def consume(self, txn, click):
            seen.append(click)
            txn.publish(TOTALS, Total(click.user, len(seen)))

    harness = gazette_harness(Leaky)
    harness.feed(CLICKS, Click("ann"))
    with pytest.raises(AssertionError, match="two runs without a crash differ"):
        harness.check_crashes()


def test_a_check_of_nothing_is_refused(gazette_harness):
    with pytest.raises(gazette.InvalidInput, match="feed the harness before"):
        gazette_harness(Stateless).check_crashes()


def test_a_failed_transaction_shows_nothing_until_the_code_is_mended(gazette_harness):
    class Failing(Stateless):
        def finalize(self, txn):
            raise KeyError("oops")

    harness = gazette_harness(Failing)
    with pytest.raises(KeyError, match="oops"):
        harness.feed(CLICKS, Click("ann"))
    assert harness.read(TOTALS) == []
    harness.restart(Stateless)
    assert harness.read(TOTALS) == [Total("ann", 1)]
    harness.check_crashes()


def test_shards_feed_each_other_until_done(gazette_harness):
    loop = gazette.Topic("loop", Click, partitions=3, key="user")

    class Countdown(Stateless):
        sources = outputs = (loop,)

        def consume(self, txn, click):
            if click.n:
                txn.publish(loop, Click(str(click.n), click.n - 1))

    harness = gazette_harness(Countdown)
    harness.feed(loop, Click("ann", 4))
    assert sorted(click.n for click in harness.read(loop)) == [0, 1, 2, 3, 4]
    harness.check_crashes()


def test_timers_without_end_are_reported(gazette_harness, monkeypatch):
    monkeypatch.setattr("gazette.consumer.txn.processor._UNPACED_STEPS", 5)

    class Restless(Stateless):
        def consume(self, txn, click):
            txn.set_timer("again", txn.now + timedelta(seconds=1))

        def on_timer(self, txn, key):
            txn.set_timer(key, txn.now)

    harness = gazette_harness(Restless)
    harness.feed(CLICKS, Click("ann"))
    with pytest.raises(gazette.InvalidInput, match="never runs out of due timers"):
        harness.advance(timedelta(seconds=1))


def test_any_two_sources_that_share_a_journal_are_refused(gazette_harness):
    class Doubled(Stateless):
        sources = (CLICKS, *(gazette.Topic("same", Click, key="user") for _ in range(2)))

    with pytest.raises(gazette.InvalidInput, match=r"same and same .* journals in common"):
        gazette_harness(Doubled)


def test_the_plugin_loads_no_library():
    script = "import pytest, sys; before = {*sys.modules}; import gazette.testing.plugin; "
    script += "print(*{*sys.modules} - before)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert sorted(loaded) == [
        "gazette",
        "gazette.errors",
        "gazette.testing",
        "gazette.testing.plugin",
    ]
