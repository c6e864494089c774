"""Several applications in one harness."""

import pickle
from datetime import timedelta

import pytest

import gazette
from tests.support.apps import Click, Total

CLICKS = gazette.Topic("clicks", Click, partitions=2, key="user")
BY_SIZE = gazette.Topic("by-size", Click, partitions=2, key="n")
TOTALS = gazette.Topic("totals", Total, key="user")


class Counting(gazette.Application):
    def count(self, txn, key):
        txn.store.state[key] = txn.store.state.get(key, 0) + 1
        return txn.store.state[key]

    @gazette.query
    def counts(self, store) -> dict[str, int]:
        return store.state


class Rekey(Counting):
    name, sources, outputs = "rekey", [CLICKS], [BY_SIZE]

    def consume(self, txn, click):
        self.count(txn, click.user)
        txn.publish(BY_SIZE, click)


class Sizes(Counting):
    name, sources, outputs = "sizes", [BY_SIZE], [TOTALS]

    def consume(self, txn, click):
        txn.publish(TOTALS, Total(str(click.n), self.count(txn, str(click.n))))


def merged(harness, application):
    return {key: n for part in harness.query(application.counts) for key, n in part.items()}


@pytest.mark.parametrize("applications", [[Rekey, Sizes], [Sizes, lambda: Rekey()]])
def test_a_chain_survives_a_crash_at_every_step_of_every_stage(gazette_harness, applications):
    harness = gazette_harness(applications)
    harness.feed(CLICKS, [Click("ann", 1), Click("bea", 1), Click("ann", 2)])
    assert merged(harness, Rekey) == {"ann": 2, "bea": 1}
    assert merged(harness, Sizes) == {"1": 2, "2": 1}
    assert harness.store(1, application=Sizes).state == {"1": 2}
    assert len(harness.read(BY_SIZE)) == len(harness.read(TOTALS)) == 3
    crashed = {step.split(" of shard ")[1].partition(",")[0] for step in harness.check_crashes()}
    assert crashed == {"rekey-000", "rekey-001", "sizes-000", "sizes-001"}


def test_a_fault_upstream_is_caught_where_it_shows_downstream(gazette_harness):
    class Forgetful(Rekey):
        seen = 0

        def consume(self, txn, click):
            self.seen += 1
            txn.publish(BY_SIZE, Click(click.user, self.seen))

    harness = gazette_harness([Forgetful, Sizes])
    harness.feed(CLICKS, [Click("ann"), Click("ann")])
    with pytest.raises(AssertionError, match=r"shard rekey-00.*:\n  the store of sizes-00"):
        harness.check_crashes()


def test_a_topic_without_a_key_and_a_selector_join_applications(gazette_harness):
    spread = gazette.Topic("spread", Click, partitions=3)

    class Spread(Rekey):
        outputs = (spread,)

        def consume(self, txn, click):
            txn.set_timer(click.user, txn.now + timedelta(hours=1))

        def on_timer(self, txn, key):
            txn.publish(spread, Click(key))

    class Gather(Counting):
        name, sources = "gather", [gazette.Topic.from_selector("topic=spread", dict)]

        def consume(self, txn, click):
            self.count(txn, click["user"])

    harness = gazette_harness([Spread, Gather])
    harness.feed(CLICKS, [Click(user) for user in "acegik"])
    harness.advance(timedelta(hours=1))
    assert merged(harness, Gather) == dict.fromkeys("acegik", 1)
    assert sum(map(bool, harness.query(Gather.counts))) > 1
    harness.check_crashes()


def test_one_stage_is_mended_and_its_letters_are_redriven(gazette_harness):
    class Failing(Sizes):
        dead_letters = True

        def consume(self, txn, click):
            raise KeyError(click.user)

    harness = gazette_harness([Rekey, Failing])
    harness.feed(CLICKS, Click("ann"))
    assert [letter.shard[:5] for letter in harness.dead_letters()] == ["sizes"]
    harness.restart(Sizes)
    harness.redrive()
    assert harness.read(TOTALS) == [Total("1", 1)] and not harness.dead_letters()
    assert merged(harness, Rekey) == {"ann": 1}


def test_what_is_unclear_is_refused(gazette_harness):
    class Miscounted(Sizes):
        sources = (gazette.Topic("by-size", Click, partitions=3, key="n"),)

    harness = gazette_harness([Rekey, Sizes])
    for slip, cause in [
        (lambda: gazette_harness([]), "is empty"),
        (lambda: gazette_harness([Rekey, Rekey]), "have the name 'rekey'"),
        (lambda: gazette_harness([Rekey, Miscounted]), "both 2 and 3 partitions"),
        (lambda: gazette_harness([Rekey, Sizes], factory=Rekey), "put a factory in the list"),
        (lambda: harness.store("ann"), "say which application"),
        (lambda: harness.query(Counting.counts), "Counting is none of"),
    ]:
        with pytest.raises(gazette.InvalidInput, match=cause):
            slip()


def test_a_query_is_still_a_function_of_its_class():
    assert pickle.loads(pickle.dumps(Sizes.counts)) is Sizes.counts
    store = type("Store", (), {"state": {"a": 1}})
    assert Sizes.counts(Sizes(), store) == Sizes().counts(store) == {"a": 1}


@pytest.mark.parametrize("use", ["store['a']", "store.get('a')", "'a' in store"])
def test_a_forgotten_open_store_is_named(gazette_harness, use):
    class Storeless(Rekey):
        def consume(self, txn, click):
            eval(use, {"store": txn.store})

    with pytest.raises((TypeError, AttributeError), match="Storeless defines no open_store"):
        gazette_harness(Storeless).feed(CLICKS, Click("ann"))


def test_dead_letters_downstream_are_compared_and_redriven_in_every_run(gazette_harness):
    class Picky(Sizes):
        dead_letters = True

        def consume(self, txn, click):
            if click.user == "cy" or (click.user == "bea" and not txn.store.state):
                raise ValueError("not yet")
            super().consume(txn, click)

    harness = gazette_harness([Rekey, Picky])
    harness.feed(CLICKS, Click("bea", 1))
    harness.feed(CLICKS, [Click("ann", 1), Click("cy", 1)])
    harness.redrive()
    assert merged(harness, Picky) == {"1": 2}
    assert [letter.attempt for letter in harness.dead_letters()] == [2]
    assert harness.check_crashes()
