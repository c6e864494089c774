"""Stores whose recovery log delivers damaged or foreign files, and SQLite's write-ahead log."""

import functools
import sqlite3
from contextlib import closing
from types import SimpleNamespace

from gazette.errors import InvariantError
from gazette.protocol import consumer_pb2 as cpb
from gazette.recoverylog.memory import MemoryLog
from gazette.store import JSONFileStore, RocksDBStore, SQLiteStore
from gazette.store.sqlite.wal import Pages
from tests.fuzz.target import Refusal, Target, damaged, number, scratch_folder, script_of, words


def checkpoint(offset):
    return cpb.Checkpoint(sources={"a/journal": cpb.Checkpoint.Source(read_through=offset)})


def opened(kind, log, folder):
    recorder = log.take_over(folder)
    return closing(kind(SimpleNamespace(id="a", fqn="a", directory=folder, recorder=recorder)))


@functools.cache
def sound_log(kind):
    log = MemoryLog()
    with scratch_folder() as folder, opened(kind, log, folder) as store:
        store.restore()
        store.table("timers").put(b"key", b"value")
        store.commit(checkpoint(1))
    return log


def check_store(kind, data):
    """Lines are `write FILE OFFSET BYTES` and `unlink FILE`. A number stands for a file it has."""
    log = sound_log(kind).cut(len(sound_log(kind).content))
    with scratch_folder() as folder, Refusal() as refused:
        recorder = log.take_over(folder / "damage")
        names = sorted(recorder.files())
        for verb, name, *rest in (fields for fields in script_of(data) if len(fields) > 1):
            is_new = name.startswith(b"/")
            path = name.decode(errors="replace") if is_new else names[number(name) % len(names)]
            if verb == b"unlink":
                recorder.unlink(path)
            elif len(rest) == 2:
                if recorder.size(path) is None:
                    recorder.create(path)
                offset = abs(number(rest[0], 64))
                # SQLite's pages have no checksums, so damage inside them is beyond any promise.
                if path != "/state.sqlite" or not 100 < offset + len(rest[1]) <= recorder.size(
                    path
                ):
                    recorder.write(path, offset, rest[1])
        with opened(kind, log, folder / "first") as store:
            store.restore()
            store.commit(checkpoint(2))
        assert len(log.content) < 1 << 24
    if not refused:  # What a store has agreed to commit, it must give back.
        with scratch_folder() as folder, opened(kind, log, folder) as store:
            assert store.restore() == checkpoint(2)
    return not refused


@functools.cache
def sound_wal():
    with scratch_folder() as folder, closing(sqlite3.connect(folder / "db")) as db:
        db.executescript(
            "PRAGMA page_size = 512; PRAGMA journal_mode = wal;"
            "CREATE TABLE t (x); INSERT INTO t VALUES (zeroblob(900))"
        )
        return [(folder / f"db{suffix}").read_bytes() for suffix in ("", "-wal", "-shm")]


def check_wal(data):
    """Scripts of damage to the WAL and, after a line `index`, to both copies of its header."""
    main, wal, index = sound_wal()
    to_wal, _, to_index = data.partition(b"\nindex\n")
    wal, header = damaged(wal, script_of(to_wal)), damaged(index[:48], script_of(to_index))
    with scratch_folder() as folder:
        for suffix, content in ("", main), ("-wal", wal), ("-shm", 2 * header):
            (folder / f"db{suffix}").write_bytes(content)
        with closing(Pages(folder / "db")) as pages:
            try:
                changed = pages.advance()
                for page in changed:
                    assert page >= 0 and pages.from_wal(range(page, page + 1)) in wal
            except InvariantError:  # Rightly so: only this process's SQLite writes these files.
                return False
            assert pages.advance() == []
    return bool(changed)


def store_target(name, kind, vocabulary, *seeds):
    common = [b"", b"write 0 20 x", b"unlink 0", b"write /other 0 x", b"write 1 9999 x"]
    check = functools.partial(check_store, kind)
    return Target(name, check, lambda: [*common, *seeds], words(vocabulary), max_length=300)


TARGETS = [
    Target(
        "sqlite-wal",
        check_wal,
        lambda: [b"", b"put 35 \x07", b"cut 600", b"\nindex\nput 16 \x01\nput 20 \x09"],
        max_length=200,
    ),
    store_target(
        "sqlite-files",
        SQLiteStore,
        "/state.sqlite-wal /state.sqlite-shm /state.sqlite-journal /rebase.tmp /x 4096 8100",
        b"write 0 16 \x20",
        b"write /state.sqlite-wal 0 x\nwrite /rebase.tmp 99999 x",
    ),
    store_target(
        "rocksdb-files",
        RocksDBStore,
        "/CURRENT /MANIFEST-000009 .log .sst .blob /archive /LOCK /LOG /x \u0669\u0669",
        b"write /000099.log 0 x\nwrite /000098.sst 0 x",
        b"write /CURRENT 0 ../",
    ),
    store_target(
        "json-files",
        JSONFileStore,
        "/state.json /tables.bin /next.json /x null [[ 99999999999999999999",
        b"write 1 20 x",
    ),
]
