"""With checkpoints and re-bases that never stop, the log's image must always be right."""

import os
import random
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from functools import partial

import pytest

from gazette.errors import InvalidInput
from gazette.store import Checkpoint, Sizes, SQLiteStore
from gazette.store.sqlite.capture import Capture
from tests.store.helpers import Primaries, checkpoint

TINY = Sizes(wal_bytes=32 << 10, slice_bytes=16 << 10, rebase_bytes=1)
SCHEMA = "CREATE TABLE t (k INTEGER PRIMARY KEY, v BLOB); CREATE INDEX by_length ON t (length(v))"
SEEDS = range(int(os.environ.get("GAZETTE_CAPTURE_SEEDS", "1")))


@pytest.fixture
def primaries(tmp_path):
    with Primaries(tmp_path, partial(SQLiteStore, migrations=[SCHEMA], sizes=TINY)) as primaries:
        yield primaries


def opened(primaries, offset, **options):
    store = primaries.next(**options)
    assert store.restore() == checkpoint(offset)
    store.db.execute("PRAGMA cache_size = 10")  # So that open transactions spill into the WAL.
    return store


def change(store, rng, state):
    if rng.random() < 0.04:
        store.db.execute("DELETE FROM t WHERE k > 40")
        return {key: value for key, value in state.items() if key <= 40}
    count = rng.choice([0, 1, 1, 5, 10, 60])
    rows = {rng.randrange(200): rng.randbytes(rng.randrange(5000)) for _ in range(count)}
    store.db.conn.executemany("INSERT OR REPLACE INTO t VALUES (?, ?)", rows.items())
    return state | rows


def image_of(log, directory, hints=None):
    log.replay(directory, hints)
    with closing(sqlite3.connect(directory / "state.sqlite")) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        stored = dict(db.execute("SELECT key, value FROM _gazette")).get(b"checkpoint", b"")
        offset = Checkpoint.FromString(stored).sources["in"].read_through
        return offset, dict(db.execute("SELECT k, v FROM t"))


@pytest.mark.parametrize("seed", SEEDS)
def test_the_image_equals_the_model_at_every_commit(primaries, seed, tmp_path):
    rng, states, fnodes = random.Random(seed), [{}], set()
    store = opened(primaries, 0)
    for _ in range(120):
        log, hints = primaries.log, primaries.shard.recorder.hints()
        begin = len(log.content)
        with suppress(KeyError), store.savepoint():
            change(store, rng, {})
            raise KeyError
        states.append(change(store, rng, states[-1]))
        if rng.random() < 0.05:
            store.vacuum()
        store.commit(checkpoint(number := len(states) - 1))
        committed_at = len(log.content)
        for _ in range(rng.choice([0, 1, 1, 5])):
            store.maintain()
        fnodes.add(hints.live_nodes[0].fnode)
        assert image_of(log.cut(committed_at), tmp_path / "image", hints) == (number, states[-1])
        crash_at = rng.choice([end for end in log.ends if end > begin])
        survivor, state = image_of(log.cut(crash_at), tmp_path / "image", hints)
        assert number - (crash_at < committed_at) <= survivor and state == states[survivor]
        if rng.random() < 0.08:
            store.close()
            primaries.log = log.cut(crash_at)
            store = opened(primaries, survivor, hints=hints)
            del states[survivor + 1 :]
    assert len(fnodes) >= 5, "the run made too few re-bases"


TRUNCATE = """
import sqlite3, sys
sqlite3.connect(sys.argv[1], timeout=0).execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
"""


def test_truncating_checkpoints_and_vacuum_lose_nothing(primaries, monkeypatch, tmp_path):
    store, record = opened(primaries, 0), Capture.record_commit
    path = primaries.shard.directory / "state.sqlite"

    def record_late(capture):
        subprocess.run([sys.executable, "-S", "-c", TRUNCATE, path], check=True)
        record(capture)

    monkeypatch.setattr(Capture, "record_commit", record_late)
    rows = {key: bytes([key]) * 9000 for key in range(100)}
    store.db.conn.executemany("INSERT INTO t VALUES (?, ?)", rows.items())
    for sql in ("PRAGMA wal_checkpoint(TRUNCATE)", "VACUUM"):
        with pytest.raises(InvalidInput):
            store.db.execute(sql)
    store.commit(checkpoint(1))
    assert image_of(primaries.log, tmp_path / "image") == (1, rows)
    store.db.execute("DELETE FROM t WHERE k >= 30")
    store.vacuum()
    store.commit(checkpoint(2))
    store.db.execute("DELETE FROM t")
    assert image_of(primaries.log, tmp_path / "image") == (2, {k: rows[k] for k in range(30)})
    assert (tmp_path / "image/state.sqlite").stat().st_size < 40 * 9000
    appends = zip(primaries.log.ends, primaries.log.ends[1:], strict=False)
    assert max(end - begin for begin, end in appends) < 60 * 9000
