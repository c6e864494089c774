from dataclasses import dataclass
from enum import Enum, StrEnum

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rocksdict import Options, Rdict

from gazette.errors import DataError, InvalidInput
from gazette.recoverylog.memory import MemoryLog
from gazette.store import RocksDBStore
from gazette.store.rocksdb.cache import Cache
from gazette.store.rocksdb.store import FORMAT_KEY
from gazette.store.rocksdb.tuning import Tuning
from tests.recoverylog.helpers import put
from tests.store.helpers import Primaries, Shard, checkpoint


@dataclass
class Visit:
    page: str
    seconds: tuple[int, ...]


@pytest.fixture(scope="module", params=[1, 600, 1 << 20], ids=["no", "small", "large"])
def shared_store(request, tmp_path_factory):
    shard = Shard(tmp_path_factory.mktemp("store"), None)
    store = RocksDBStore(shard, tuning=Tuning(cache_bytes=request.param))
    yield store
    store.close()


def emptied(store):
    store.clear()
    store.commit(checkpoint(1))
    return store


@pytest.fixture
def store(shared_store):
    return emptied(shared_store)


@pytest.fixture(params=["uncommitted", "committed"])
def maybe_commit(request, store):
    return lambda: request.param == "committed" and store.commit(checkpoint(1))


def test_values_are_captured_on_assignment_and_fresh_on_each_read(store, maybe_commit):
    pages = ["home"]
    store["pages"] = pages
    store["visit"] = Visit("home", (1, 2))
    store["n"] = 1
    store["none"] = None
    pages.append("changed after assignment")
    maybe_commit()
    store["pages"].append("changed after a read")
    assert store["pages"] == ["home"]
    assert store["visit"] == {"page": "home", "seconds": [1, 2]}
    assert store.get("visit", type=Visit) == Visit("home", (1, 2))
    assert list(store.scan("v", type=Visit)) == [("visit", Visit("home", (1, 2)))]
    assert store.get_many(["visit", "x"], 0, type=Visit) == [Visit("home", (1, 2)), 0]
    assert repr(store.get("n", type=float)) == "1.0"
    assert store.get("none", "default") is None
    with pytest.raises(DataError, match="'n' has another type"):
        store.get("n", type=str)


def test_raw_bytes_come_back_as_they_were(store, maybe_commit):
    store.set_raw("long one", b"\xcd\x00\x01")
    store.set_raw("junk", b"\xc1")
    store.set_raw("empty", b"")
    maybe_commit()
    assert store["long one"] == 1
    assert store.get_raw("long one") == b"\xcd\x00\x01"
    assert dict(store.scan(end="k", raw=True)) == {"empty": b"", "junk": b"\xc1"}
    with pytest.raises(DataError, match="'junk' is not msgpack"):
        store["junk"]


def test_a_scan_spells_keys_like_its_bounds_and_ignores_later_writes(store, maybe_commit):
    store.update({"a": 1, "é".encode(): 2, b"\xff": 3})
    maybe_commit()
    assert list(store) == ["a", "é", b"\xff"]
    assert [key for key, _ in store.scan(b"")] == [b"a", b"\xc3\xa9", b"\xff"]
    scan = store.scan()
    del store["é"]
    store.update(a=5, b=6)
    store.commit(checkpoint(2))
    assert list(scan) == [("a", 1), ("é", 2), (b"\xff", 3)]


def test_reserved_keys_are_invisible(store):
    assert not store
    assert FORMAT_KEY not in store
    assert store.get_raw(FORMAT_KEY) is None
    assert store.get_many([FORMAT_KEY]) == [None]
    assert list(store.scan("_gaz")) == list(store.scan("_gazette/", reverse=True)) == []
    with pytest.raises(KeyError):
        del store[FORMAT_KEY]


@pytest.mark.parametrize(
    ("key", "value", "complaint"),
    [
        ("_gazette/format", 1, "reserved"),
        (b"_gazettes", 1, "reserved"),
        (7.0, 1, "must be str or bytes"),
        (["a"], "x", "must be str or bytes"),
        ("\ud800", 1, "not valid Unicode"),
        ("a", 2**64, "cannot be encoded"),
        ("a", object(), "cannot be encoded"),
        ("a", "\ud800", "cannot be encoded"),
    ],
)
def test_a_bad_write_fails_at_once_and_changes_nothing(store, key, value, complaint):
    store["a"] = 0
    with pytest.raises(InvalidInput, match=complaint):
        store[key] = value
    store.commit(checkpoint(2))
    assert dict(store) == {"a": 0}


def test_a_key_that_was_just_found_absent_is_written_under_the_same_rules(store):
    assert "_gazette/format" not in store and "a" not in store
    with pytest.raises(InvalidInput, match="reserved"):
        store["_gazette/format"] = 1
    with store.reading(), pytest.raises(InvalidInput, match="read-only"):
        store["a"] = 1
    with pytest.raises(KeyError), store.savepoint():
        store["a"] = 1
        raise KeyError
    assert not store


keys = st.sampled_from(
    ["", "a", b"a", "ab", "b", "é", "é".encode(), b"a\xff", b"\xff", "_gazettd", "_gazettf"]
)
values = st.sampled_from([0, 1, True, 1.0, -5, 2**40, None, "x", b"x", (1, 2), {"k": [1]}])
bounds = st.none() | keys
actions = st.one_of(
    st.tuples(st.just("set"), keys, values),
    st.tuples(st.just("set"), keys, st.integers(0, 3)),
    st.tuples(st.sampled_from(["get", "delete", "commit"]), keys),
    st.tuples(st.just("set and undo"), keys, values),
    st.tuples(st.just("get_many"), st.lists(keys, max_size=4)),
    st.tuples(st.just("scan"), bounds, bounds, bounds, st.booleans()),
)


def encoded(key):
    return key.encode() if isinstance(key, str) else key


@settings(max_examples=settings().max_examples // 3)
@given(st.lists(actions, min_size=10, max_size=40))
def test_behaves_as_a_sorted_dict_of_encoded_values(shared_store, actions):
    store, model = emptied(shared_store), {}

    def expected(key):
        return msgspec.msgpack.decode(model[encoded(key)]) if encoded(key) in model else "absent"

    for action in [*actions, ("scan", None, None, None, False)]:
        match action:
            case ("set", key, value):
                store[key] = value
                model[encoded(key)] = msgspec.msgpack.encode(value)
            case ("set and undo", key, value):
                with pytest.raises(ZeroDivisionError), store.savepoint():
                    store[key] = value
                    store.get_many([key])
                    raise ZeroDivisionError
            case ("get", key):  # By repr, as 1, 1.0 and True are equal.
                assert repr(store.get(key, "absent")) == repr(expected(key))
                assert store.get_raw(key) == model.get(encoded(key))
            case ("delete", key):
                assert (key in store) == (encoded(key) in model)
                store.discard(key)
                model.pop(encoded(key), None)
            case ("commit", _):
                store.commit(checkpoint(1))
            case ("get_many", many):
                assert repr(store.get_many(many, "absent")) == repr([*map(expected, many)])
            case ("scan", prefix, start, end, reverse):
                found = store.scan(prefix, start=start, end=end, reverse=reverse, raw=True)
                assert [(encoded(key), raw) for key, raw in found] == [
                    (key, raw)
                    for key, raw in sorted(model.items(), reverse=reverse)
                    if key.startswith(encoded(prefix or ""))
                    and key >= encoded(start or "")
                    and (end is None or key < encoded(end))
                ]


def test_a_scan_orders_many_uncommitted_keys(store):
    store.update({f"{n * 7 % 100:02}": n for n in range(100)})
    assert list(store) == [f"{n:02}" for n in range(100)]


def test_the_cache_keeps_to_its_budget():
    cache = Cache(10_000)
    for n in range(1000):
        cache.add(str(n), bytes(n // 2))
        cache.update({str(n): bytes(n)})
        assert str(n) in cache.cells
        assert sum(map(len, cache.cells.values())) <= 10_000


def test_the_cache_drops_nothing_for_cells_that_have_been_replaced():
    cache = Cache(10_000)
    for _ in range(100):
        cache.update({str(n): bytes(500) for n in range(10)})
        cache.charge(10, 5000)
    assert not cache.has_dropped
    cache.close()


cells = st.none() | st.integers() | st.binary(max_size=200)


@given(st.lists(st.dictionaries(st.sampled_from(["a", "bb", b"\xff", "d"]), cells), max_size=6))
def test_the_cache_weighs_updates_at_no_less_than_the_same_cells_added(updates):
    updated, added = Cache(700), Cache(700)
    for update in updates:
        updated.update(update)
    for name, cell in updated.cells.items():
        added.add(name, cell)
    assert updated.cells == added.cells
    assert added._bytes <= updated._bytes <= 700
    updated.close()
    added.close()


def test_closing_releases_the_database_from_an_unfinished_scan(tmp_path):
    store = RocksDBStore(Shard(tmp_path, None))
    store.update(a=1, b=2)
    store.commit(checkpoint(1))
    scan = store.scan()
    next(scan)
    store.close()
    RocksDBStore(Shard(tmp_path, None)).close()
    with pytest.raises(InvalidInput, match="closed"):
        next(scan)
    with pytest.raises(InvalidInput, match="closed"):
        store["a"] = 2


@pytest.mark.parametrize(
    ("raw_mode", "key", "complaint"),
    [
        (True, FORMAT_KEY, "has format '2'"),
        (True, b"other", "no format version"),
        (False, b"pickled", "cannot open"),
    ],
)
def test_refuses_a_database_of_another_format(tmp_path, raw_mode, key, complaint):
    db = Rdict(str(tmp_path), Options(raw_mode=raw_mode))
    db[key] = b"2"
    db.close()
    with pytest.raises(DataError, match=complaint):
        RocksDBStore(Shard(tmp_path, None))


@pytest.mark.parametrize(
    ("path", "complaint"), [("/state.json", "another kind of store"), ("/CURRENT", "cannot open")]
)
def test_never_starts_empty_on_a_log_that_has_files(tmp_path, path, complaint):
    log = MemoryLog()
    put(log.take_over(tmp_path), path, b"MANIFEST-000009\n")
    with pytest.raises(DataError, match=complaint):
        RocksDBStore(Shard(tmp_path, log.take_over(tmp_path)))


def test_a_settings_file_in_the_log_cannot_leave_raw_mode(tmp_path):
    log = MemoryLog()
    shard = Shard(tmp_path / "old", log.take_over(tmp_path / "old"))
    store = RocksDBStore(shard)
    store.set_raw("a", b"\x06not a pickle")
    store.commit(checkpoint(1))
    store.close()
    put(shard.recorder, "/rocksdict-config.json", b'{"raw_mode":false,"prefix_extractors":{}}')
    store = RocksDBStore(Shard(tmp_path / "new", log.take_over(tmp_path / "new")))
    assert store.get_raw("a") == b"\x06not a pickle"
    store.close()


@pytest.mark.parametrize(
    "kinds", [StrEnum("Kind", ["click"]), Enum("Kind", {"c": b"\xff"}, type=bytes)]
)
def test_an_enum_member_is_the_same_key_as_its_value(tmp_path, kinds):
    [kind] = kinds
    with Primaries(tmp_path, RocksDBStore) as primaries:
        store = primaries.next()
        for offset in (1, 2):
            store[kind] = store.get(kind, 0) + 1
            assert dict(store) == {kind.value: offset}
            store.commit(checkpoint(offset))
        assert dict(primaries.next()) == {kind.value: 2}
