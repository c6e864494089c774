"""Column families, options, and what many stores in one process share."""

import os
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pytest
from rocksdict import DBCompactionStyle, DBCompressionType

from gazette.errors import InvalidInput
from gazette.store import RocksDBStore, Tuning
from gazette.store.head import HeadCache
from gazette.store.rocksdb import cache, family, watching
from gazette.store.undo import UndoLog
from tests.store.helpers import Primaries, Shard, checkpoint


def test_families_have_their_own_keys_and_may_be_added_or_left_out_later(tmp_path):
    families = []
    with Primaries(tmp_path, partial(RocksDBStore, families=families)) as primaries:
        primaries.next().commit(checkpoint(1))
        families += ["a", "b/ü"]
        store = primaries.next()
        for number, name in enumerate(["default", *families]):
            store.family(name)["key"] = number
        store.family("a").discard("absent")
        store.commit(checkpoint(2))
        families.remove("a")
        store = primaries.next()
        with pytest.raises(InvalidInput, match="no family 'a'; list it"):
            store.family("a")
        store.commit(checkpoint(3))
        while store.maintain():
            pass
        families.append("a")
        store = primaries.next()
        assert [dict(store.family(name)) for name in ("default", "a", "b/ü")] == [
            {"key": number} for number in range(3)
        ]


def test_closing_unlocks_the_database_although_a_family_and_its_scan_survive(tmp_path):
    store = RocksDBStore(Shard(tmp_path, None), families=["a"])
    family = store.family("a")
    family.update(x=1, y=2)
    store.commit(checkpoint(1))
    scan = family.scan()
    next(scan)
    store.close()
    again = RocksDBStore(Shard(tmp_path, None), families=["a"])
    assert dict(again.family("a")) == {"x": 1, "y": 2}
    again.close()


def test_options_reach_rocksdb(tmp_path):
    RocksDBStore(
        Shard(tmp_path, None),
        options={"max_background_jobs": 7, "compression_type": DBCompressionType.zstd()},
        families={"a": {"compaction_style": "universal"}},
    ).close()
    common, own = max(tmp_path.glob("OPTIONS-*")).read_text().split('[CFOptions "a"]')
    assert "max_background_jobs=7" in common and "kCompactionStyleUniversal" not in common
    assert "compression=kZSTD" in own and "kCompactionStyleUniversal" in own


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"options": {"wal_ttl_seconds": 0}}, "'wal_ttl_seconds' is refused"),
        ({"options": {"SET_WAL_DIR": "elsewhere"}}, "'SET_WAL_DIR' is refused"),
        ({"families": {"a": {"recycle_log_file_num": 4}}}, "'recycle_log_file_num' is refused"),
        ({"options": {"compaction_style": DBCompactionStyle.fifo()}}, "FIFO would delete"),
        ({"options": {"num_level": 3}}, "did you mean 'num_levels'"),
        ({"options": {"num_levels": "many"}}, "cannot be 'many'"),
        ({"families": "visits"}, "list of names"),
        ({"families": ["_gazette"]}, "cannot name a family"),
    ],
)
def test_bad_options_are_refused_by_name_before_anything_is_written(tmp_path, arguments, message):
    with pytest.raises(InvalidInput, match=message):
        RocksDBStore(Shard(tmp_path, None), **arguments)
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="needs Linux")
def test_stores_share_one_inotify_instance_and_one_cache_budget(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "PROCESS_BYTES", 100_000)
    monkeypatch.setattr(cache, "_open", set())
    tuned = partial(RocksDBStore, tuning=Tuning(cache_bytes=100_000))
    with ExitStack() as stack:
        stores = []
        for n in range(5):
            stores.append(stack.enter_context(Primaries(tmp_path / str(n), tuned)).next())
            stores[-1].update((str(key), b"x" * 1000) for key in range(80))
            stores[-1].commit(checkpoint(1))
        for store in stores:
            store.maintain()
        assert sum(len(store._cached) for store in stores) * 1000 < 100_000
        opened = [os.readlink(path) for path in Path("/proc/self/fd").iterdir() if path.exists()]
        assert opened.count("anon_inode:inotify") == 1


@pytest.mark.parametrize("crowded", [False, True])
def test_an_idle_store_empties_a_write_buffer_that_is_over_its_share(
    tmp_path, monkeypatch, crowded
):
    monkeypatch.setattr(family, "SHARED_WRITE_BUFFER_BYTES", Tuning().wal_bytes)
    monkeypatch.setattr(cache, "_open", set())
    for _ in range(19 if crowded else 0):
        cache.Cache(1)
    rows = {f"{key:03}": os.urandom(1000) for key in range(400)}
    with Primaries(tmp_path, RocksDBStore) as primaries:
        store = primaries.next()
        store.update(rows)
        store.commit(checkpoint(1))
        store.maintain()
        assert bool(store._db.property_int_value("rocksdb.num-entries-active-mem-table")) != crowded
        assert dict(primaries.next()) == rows


def test_watches_see_only_their_own_directory_and_fall_back_to_listing(tmp_path, monkeypatch):
    inotify_simple = pytest.importorskip("inotify_simple")

    def no_room(*_):
        raise OSError(28, "No space left on device")

    watches = {}
    for name in "abc":
        if name == "c":
            monkeypatch.setattr(inotify_simple.INotify, "add_watch", no_room)
        (tmp_path / name).mkdir()
        watches[name] = watching.watch(tmp_path / name)
    for name in "bc":
        (tmp_path / name / "000001.log").touch()
    assert [watches[name].poll().anything for name in "abcb"] == [False, True, True, False]
    for watch in watches.values():
        watch.close()


def test_a_queue_is_never_scanned_again_from_its_deleted_start(tmp_path):
    store = RocksDBStore(Shard(tmp_path, None))
    store.table("queue")
    backing, starts = store._tables["queue"][1], []
    scan = backing.scan
    backing.scan = lambda start, *rest: starts.append(start) or scan(start, *rest)
    queue, keys = HeadCache(backing, UndoLog(), capacity=8), [n.to_bytes(2) for n in range(100)]
    assert queue.scan(b"", None, 1) == []
    for key in reversed(keys):
        queue.put(key, b"")
    store.commit(checkpoint(1))
    taken = []
    while due := queue.scan(b"", None, 10):
        for key, _ in due:
            taken.append(key)
            queue.delete(key)
        queue.put(b"", b"early")
        assert queue.scan(b"", None, 1) == [(b"", b"early")]
        queue.delete(b"")
        store.commit(checkpoint(1))
    assert taken == keys
    assert starts == sorted(starts) and starts.count(b"") == 1
    store.close()
