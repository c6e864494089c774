"""What every store promises. A new store joins by adding a driver to DRIVERS."""

import pytest

from gazette.errors import Fenced, InvalidInput
from gazette.store import RocksDBStore
from tests.store.helpers import Primaries, Shard, checkpoint


class RocksDBDriver:
    open = RocksDBStore

    def put(self, store, key, number):
        store[key] = number

    def contents(self, store):
        return dict(store.scan())


DRIVERS = {"rocksdb": RocksDBDriver()}


@pytest.fixture(params=DRIVERS)
def driver(request):
    return DRIVERS[request.param]


@pytest.fixture
def primaries(driver, tmp_path):
    with Primaries(tmp_path, driver.open) as primaries:
        yield primaries


def restored(store, offset):
    assert store.restore() == checkpoint(offset)
    return store


def transact(driver, store, offset, **changes):
    store.begin()
    for key, number in changes.items():
        driver.put(store, key, number)
    store.commit(checkpoint(offset))


def settle(store):
    while store.maintain():
        pass


def test_a_store_that_never_committed_recovers_empty(driver, primaries):
    for _ in range(2):
        assert driver.contents(restored(primaries.next(), 0)) == {}


def test_the_next_primary_has_what_was_committed_and_no_more(driver, primaries):
    first = restored(primaries.next(), 0)
    transact(driver, first, 1, a=1, b=2)
    transact(driver, first, 2, a=3)
    settle(first)
    first.begin()
    driver.put(first, "b", 99)
    assert driver.contents(first) == {"a": 3, "b": 99}
    first.close()
    second = restored(primaries.next(hints=primaries.shard.recorder.hints()), 2)
    assert driver.contents(second) == {"a": 3, "b": 2}


def test_nothing_is_recorded_before_the_commit_or_by_closing(driver, primaries):
    store = restored(primaries.next(), 0)
    size = len(primaries.log.content)
    store.begin()
    driver.put(store, "a", 1)
    store.close()
    assert len(primaries.log.content) == size


def test_a_checkpoint_commits_without_changes(driver, primaries):
    transact(driver, restored(primaries.next(), 0), 5)
    restored(primaries.next(), 5)


def test_state_and_checkpoint_agree_at_every_cut_of_the_log(driver, primaries):
    committed_at = []
    for offset in range(3):
        store = restored(primaries.next(), offset)
        transact(driver, store, offset + 1, a=offset + 1, b=offset + 1)
        committed_at.append(len(primaries.log.content))
        settle(store)
    for end in primaries.log.ends:
        store = primaries.next(primaries.log.cut(end))
        n = sum(at <= end for at in committed_at)
        assert driver.contents(restored(store, n)) == ({"a": n, "b": n} if n else {})
        store.close()


def test_a_deposed_primary_commits_nothing(driver, primaries):
    old = restored(primaries.next(), 0)
    transact(driver, old, 1, a=1)
    restored(primaries.next(), 1)
    with pytest.raises(Fenced):
        transact(driver, old, 2, a=2)
    assert driver.contents(restored(primaries.next(), 1)) == {"a": 1}


def test_a_query_reads_but_cannot_write(driver, primaries):
    store = restored(primaries.next(), 0)
    transact(driver, store, 1, a=1)
    with store.reading():
        for key in ("a", "new"):
            with pytest.raises(InvalidInput, match="read-only"):
                driver.put(store, key, 2)
        assert driver.contents(store) == {"a": 1}
    transact(driver, store, 2, a=3)
    assert driver.contents(store) == {"a": 3}


def test_works_on_a_shard_without_a_log(driver, tmp_path):
    store = restored(driver.open(Shard(tmp_path, None)), 0)
    transact(driver, store, 1, a=1)
    settle(store)
    assert driver.contents(store) == {"a": 1}
    store.close()
