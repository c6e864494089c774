"""A write-ahead log that is torn or damaged must not hide the commits that follow it."""

import random
from contextlib import closing
from types import SimpleNamespace

import pytest

from gazette.errors import DataError
from gazette.recoverylog.memory import MemoryLog
from gazette.store import Checkpoint, RocksDBStore, Tuning


def primary(log, directory):
    shard = SimpleNamespace(id="a", fqn="a", directory=directory, recorder=log.take_over(directory))
    return closing(RocksDBStore(shard, tuning=Tuning(slice_bytes=4096)))


def commit(log, directory, key, value=True):
    with primary(log, directory) as store:
        store[key] = value
        store.commit(Checkpoint())


@pytest.mark.parametrize("earlier", ["nothing", "in a WAL", "in a table"])
def test_a_commit_survives_two_crashes_of_which_the_first_tore_a_record(tmp_path, earlier):
    log = MemoryLog()
    if earlier != "nothing":
        commit(log, tmp_path, "earlier")
    with primary(log, tmp_path) as store:
        while earlier == "in a table" and store.maintain():
            pass
        store["torn"] = random.Random(0).randbytes(40_000)
        store.commit(Checkpoint())
    for end in log.ends[-9], log.ends[-2]:  # In RocksDB's first block of 32 KiB, and its second.
        crashed = log.cut(end)
        commit(crashed, tmp_path, "next")
        with primary(crashed, tmp_path) as store:
            assert list(store) == (["next"] if earlier == "nothing" else ["earlier", "next"])


def test_a_damaged_record_is_refused_and_not_taken_for_the_end(tmp_path):
    log = MemoryLog()
    commit(log, tmp_path, "key")
    recorder = log.take_over(tmp_path)
    (wal,) = (path for path in recorder.files() if path.endswith(".log"))
    recorder.write(wal, 20, b"?")
    with pytest.raises(DataError, match="Corruption"):
        primary(log, tmp_path)
