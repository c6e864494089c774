"""What every store promises. A new store joins by adding a driver to DRIVERS."""

import random
from contextlib import suppress

import pytest

from gazette.errors import DataError, Fenced, InvalidInput
from tests.store import drivers
from tests.store.helpers import Primaries, Shard, checkpoint

EMBEDDED = {
    "rocksdb": drivers.RocksDBDriver(),
    "family": drivers.FamilyDriver(),
    "sqlite": drivers.SQLiteDriver(),
    "json": drivers.JSONDriver(),
}
RECORDED = EMBEDDED | {"documented": drivers.DocumentedDriver()}
BUILT_IN = [*EMBEDDED, "postgres"]
DRIVERS = [*RECORDED, "postgres"]


def only(names):
    return pytest.mark.parametrize("driver", names, indirect=True)


@pytest.fixture(params=DRIVERS)
def driver(request):
    if request.param == "postgres":
        return drivers.SQLDriver(request.getfixturevalue("postgres").fresh())
    return RECORDED[request.param]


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


@only(RECORDED)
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
    for key in ("a", "new"):
        with pytest.raises(InvalidInput, match="read-only"), store.reading():
            driver.put(store, key, 2)
    with store.reading():
        assert driver.contents(store) == {"a": 1}
    transact(driver, store, 2, a=3)
    assert driver.contents(store) == {"a": 3}


def test_works_on_a_shard_without_a_log(driver, tmp_path):
    store = restored(driver.open(Shard(tmp_path, None)), 0)
    transact(driver, store, 1, a=1)
    settle(store)
    assert driver.contents(store) == {"a": 1}
    store.close()


@only(BUILT_IN)
def test_a_savepoint_undoes_its_own_block_only(driver, primaries):
    store = restored(primaries.next(), 0)
    transact(driver, store, 1, a=1, b=1)
    store.begin()
    driver.put(store, "b", 2)
    with store.savepoint():
        driver.put(store, "kept", 1)
        with pytest.raises(KeyError), store.savepoint():
            with store.savepoint():
                for key in ("a", "b", "kept", "new"):
                    driver.put(store, key, 9)
            assert driver.contents(store) == {"a": 9, "b": 9, "kept": 9, "new": 9}
            raise KeyError
    driver.put(store, "later", 1)
    expected = {"a": 1, "b": 2, "kept": 1, "later": 1}
    assert driver.contents(store) == expected
    store.commit(checkpoint(2))
    assert driver.contents(restored(primaries.next(), 2)) == expected


@only(BUILT_IN)
def test_refuses_the_log_of_another_kind_of_store(driver, primaries, tmp_path):
    primaries.log.take_over(tmp_path / "other").create("/other.db")
    with pytest.raises(DataError, match=r"another kind of store, such as '/other\.db'"):
        primaries.next()


@only(BUILT_IN)
def test_tables_behave_as_ordered_maps_through_savepoints_and_take_overs(driver, primaries):
    rng = random.Random(1)
    keys = [b"", b"\0", b"\xff", b"\xff\xff", b"a\0", *(bytes([n]) for n in range(90, 105))]
    store, committed = restored(primaries.next(), 0), {"t": {}, "t2": {}}

    def act(model):
        name, key = rng.choice(["t", "t2"]), rng.choice(keys)
        table, entries = store.table(name), model[name]
        if (dice := rng.random()) < 0.35:
            entries[key] = rng.randbytes(rng.randrange(3))
            table.put(key, entries[key])
        elif dice < 0.6:
            entries.pop(key, None)
            table.delete(key)
        else:
            assert table.get(key) == entries.get(key)
            start, end = rng.choice([b"", key]), rng.choice([None, rng.choice(keys)])
            limit = rng.choice([None, 0, 1, 3])
            within = [(k, v) for k, v in entries.items() if start <= k and (end is None or k < end)]
            assert table.scan(start, end, limit) == sorted(within)[:limit]

    def copy(model):
        return {name: dict(entries) for name, entries in model.items()}

    for offset in range(1, 31):
        store.begin()
        model = copy(committed)
        for _ in range(8):
            act(model)
            with suppress(KeyError), store.savepoint():
                tentative = copy(model)
                for _ in range(3):
                    act(tentative)
                if rng.random() < 0.5:
                    raise KeyError
                model = tentative
        if offset % 10:
            store.commit(checkpoint(offset))
            committed = model
        else:
            store.close()
            store = restored(primaries.next(), offset - 1)
            assert dict(store.table("t").scan(b"", None)) == committed["t"] != {}
    assert driver.contents(store) == {}


@only(["documented"])
def test_a_store_without_tables_or_savepoints_says_so_only_when_they_are_needed(primaries):
    store = restored(primaries.next(), 0)
    assert store.table("timers").scan(b"", None) == []
    with pytest.raises(InvalidInput, match="Scores cannot keep 'timers'"):
        store.table("timers").put(b"key", b"")
    with pytest.raises(InvalidInput, match="must define savepoint"):
        store.savepoint()
