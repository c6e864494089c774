"""With buffers so small that RocksDB never stops flushing, the log's image must always be right."""

import os
import random
import shutil
import sys
from contextlib import closing
from functools import partial

import pytest
from rocksdict import AccessType, Options, Rdict

from gazette.protocol import consumer_pb2 as cpb
from gazette.store import RocksDBStore
from gazette.store.rocksdb import rebase
from gazette.store.rocksdb.cut import Cut
from gazette.store.rocksdb.store import CHECKPOINT_KEY
from gazette.store.rocksdb.tuning import Tuning
from gazette.store.rocksdb.wals import wal_numbers
from tests.store.helpers import Primaries, Shard, checkpoint

TINY = Tuning(wal_bytes=64 << 10, table_bytes=32 << 10, manifest_bytes=1 << 10, slice_bytes=8 << 10)
# GAZETTE_CAPTURE_SEEDS=100 makes a soak test of this.
SEEDS = range(int(os.environ.get("GAZETTE_CAPTURE_SEEDS", "1")))


@pytest.fixture
def primaries(tmp_path):
    with Primaries(tmp_path, partial(RocksDBStore, tuning=TINY)) as primaries:
        yield primaries


@pytest.fixture(params=["inotify", "listing"])
def watch(request, monkeypatch):
    if request.param == "listing":
        monkeypatch.setitem(sys.modules, "inotify_simple", None)
    return request.param


def commit_some(store, rng, states):
    state = dict(states[-1])
    for _ in range(rng.choice([1, 20, 60])):
        key = f"key-{rng.randrange(300)}".encode()
        if rng.random() < 0.1:
            store.discard(key)
            state.pop(key, None)
        else:
            state[key] = rng.randbytes(rng.randrange(1500))
            store.set_raw(key, state[key])
    store.commit(checkpoint(len(states)))
    states.append(state)


def image_of(log, directory, hints):
    """The transaction number and state that the log holds."""
    log.replay(directory, hints)
    db = Rdict(str(directory), Options(raw_mode=True), access_type=AccessType.read_only(False))
    stored = cpb.Checkpoint.FromString(db.get(CHECKPOINT_KEY) or b"")
    state = {key: value for key, value in db.items() if not key.startswith(b"_gazette")}
    return stored.sources["in"].read_through, state


@pytest.mark.parametrize("seed", SEEDS)
def test_the_image_equals_the_model_at_every_commit(primaries, watch, seed, tmp_path):
    rng = random.Random(f"{watch} {seed}")
    states, images, recorded = [{}], [], set()
    store = primaries.next()
    for _ in range(80):
        hints, begin = primaries.shard.recorder.hints(), len(primaries.log.content)
        commit_some(store, rng, states)
        committed_at = len(primaries.log.content)
        for _ in range(rng.choice([0, 0, 1, 1, 5])):
            store.maintain()
        recorded |= primaries.shard.recorder.files().keys()
        images.append((primaries.log, committed_at, hints, len(states) - 1))
        crash_at = rng.choice([end for end in primaries.log.ends if end > begin])
        survivor = len(states) - (1 if crash_at >= committed_at else 2)
        images.append((primaries.log, crash_at, hints, survivor))
        if rng.random() < 0.12:
            # Check now: the next primary may write other transactions under the same numbers.
            check_images(images, states, tmp_path)
            store.close()
            primaries.log = primaries.log.cut(crash_at)
            store = primaries.next(hints=hints)
            del states[survivor + 1 :]
            assert store.restore() == checkpoint(survivor)
            assert dict(store.scan(b"", raw=True)) == states[-1]
    check_images(images, states, tmp_path)
    for kind in (".log", ".sst", "MANIFEST"):
        assert sum(kind in path for path in recorded) >= 3, f"the run made too few of {kind}"


def check_images(images, states, tmp_path):
    # Afterwards and in bulk, since checking between commits would let RocksDB come to rest.
    while images:
        log, end, hints, number = images.pop()
        assert image_of(log.cut(end), tmp_path / "image", hints) == (number, states[number])


def test_the_wal_to_replay_stays_small_with_one_slice_per_commit(primaries, watch):
    store, rng, states = primaries.next(), random.Random(1), [{}]
    for _ in range(150):
        commit_some(store, rng, states)
        store.maintain()
    files = primaries.shard.recorder.files()
    wal_bytes = sum(files[path] for path in wal_numbers(files).values())
    assert wal_bytes < 12 * TINY.wal_bytes < len(primaries.log.content) / 4
    archived = list((primaries.shard.directory / "archive").iterdir())
    assert len(archived) < 4


def test_a_cut_is_dropped_if_the_manifest_moves_under_it(primaries, monkeypatch):
    store = primaries.next()
    commit_some(store, random.Random(1), [{}])
    listdir = os.listdir

    def list_then_flush(directory):
        names = listdir(directory)
        store._db.flush()
        return names

    cut = Cut(primaries.shard.directory, primaries.shard.recorder)
    with monkeypatch.context() as patched:
        patched.setattr(os, "listdir", list_then_flush)
        assert not cut.take()
    cut.close()


def test_wals_that_come_and_go_between_two_looks_are_recorded(primaries, watch, tmp_path):
    store = primaries.next()
    for key in (b"a", b"b", b"c"):
        store._db[key] = b"1"
        store._db.flush()
    store.commit(checkpoint(1))
    state = dict.fromkeys([b"a", b"b", b"c"], b"1")
    assert image_of(primaries.log, tmp_path / "image", None) == (1, state)


def test_a_flush_in_mid_transaction_leaves_no_trace_in_the_log_or_on_disk(primaries, tmp_path):
    store = primaries.next()
    store["a"] = 1
    store.commit(checkpoint(1))
    store.update(a=2, large=bytes(4 * TINY.wal_bytes))
    store.table("timers").put(b"key", b"")
    store._db.flush()
    while store.maintain():
        pass
    killed = shutil.copytree(primaries.shard.directory, tmp_path / "killed")
    with closing(RocksDBStore(Shard(killed, None))) as on_the_same_disk:
        for survivor in (on_the_same_disk, primaries.next()):
            assert survivor.restore() == checkpoint(1)
            assert dict(survivor) == {"a": 1}
            assert survivor.table("timers").scan(b"", None) == []


def test_families_agree_at_every_append_while_every_file_is_re_based(tmp_path, monkeypatch):
    monkeypatch.setattr(rebase, "overdue_files", lambda recorder, _: sorted(recorder.files()))
    rng, states, ends = random.Random(1), [{}], {}
    with Primaries(tmp_path, partial(RocksDBStore, tuning=TINY, families=["n"])) as primaries:
        store, log = primaries.next(), primaries.log
        for _ in range(14):
            store.family("n")["n"] = len(states)
            commit_some(store, rng, states)
            store.maintain()
            for end in log.ends:
                ends.setdefault(end, len(states) - 1)
        assert log.content.count(b"/rebase.tmp") > 10
        for end in rng.sample(sorted(ends), 25):
            with closing(primaries.next(log.cut(end))) as image:
                number = image.restore().sources["in"].read_through
                assert ends[end] - 1 <= number == image.family("n").get("n", 0) <= ends[end]
                assert dict(image.scan(b"", raw=True)) == states[number]
