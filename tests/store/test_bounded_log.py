"""Ten times the updates over the same keys must not pin ten times the log."""

import random
from functools import partial

import pytest

from gazette.recoverylog.pruning import needed_segments
from gazette.store import JSONFileStore, RocksDBStore, Sizes, SQLiteStore, Tuning
from tests.store.helpers import Primaries, checkpoint

SIZES = {"wal_bytes": 64 << 10, "slice_bytes": 16 << 10, "rebase_bytes": 64 << 10}
STORES = {
    # A MANIFEST that never rolls over, and a family whose table is never compacted.
    "rocksdb": partial(
        RocksDBStore,
        families=["cold"],
        tuning=Tuning(**SIZES, manifest_bytes=1 << 30),
        # So that compactions which fall behind on a busy machine cannot swell the store.
        options={"level_zero_slowdown_writes_trigger": 5, "level_zero_stop_writes_trigger": 5},
    ),
    "sqlite": partial(SQLiteStore, sizes=Sizes(**SIZES)),
    "json": partial(JSONFileStore, sizes=Sizes(**SIZES)),
}


@pytest.mark.parametrize("kind", STORES)
def test_the_bytes_that_hints_pin_do_not_grow_with_the_updates(kind, tmp_path):
    rng, model = random.Random(1), {}
    cold = rng.randbytes(60_000)
    with Primaries(tmp_path, STORES[kind]) as primaries:
        log, store = primaries.log, primaries.next()
        store.restore()
        if kind == "rocksdb":
            store.family("cold")["key"] = cold
        else:
            store.table("cold").put(b"key", cold)
        pinned, sizes = [], []
        for offset in range(1, 801):
            for key in (bytes([rng.randrange(40)]) for _ in range(20)):
                model[key] = rng.randbytes(1000)
                store.table("hot").put(key, model[key])
            store.commit(checkpoint(offset))
            store.maintain()
            hints = primaries.shard.recorder.hints()
            first = needed_segments(log.name, [hints])[0].first_offset
            pinned.append(len(log.content) - first)
            sizes.append(len(log.content))
        assert sizes[-1] > 8 * sizes[79]
        assert max(pinned) < 2.5 * max(pinned[:80])

        log.content[:first] = bytes(first)
        store = primaries.next(hints=hints)
        assert store.restore() == checkpoint(800)
        assert dict(store.table("hot").scan(b"", None)) == model
        kept = store.family("cold")["key"] if kind == "rocksdb" else store.table("cold").get(b"key")
        assert kept == cold
