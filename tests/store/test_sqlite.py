"""SQLiteStore's guard and schema, beyond the contract."""

import gc
import sqlite3
import weakref
from contextlib import closing, suppress

import pytest
import sqlite_utils

from gazette.errors import DataError, InvalidInput
from gazette.store import SQLiteStore
from tests.store.helpers import Primaries, checkpoint

SCHEMA = "CREATE TABLE t (n INTEGER PRIMARY KEY)"


@pytest.fixture
def migrations():
    return [SCHEMA]


@pytest.fixture
def primaries(tmp_path, migrations):
    def open_store(shard):
        return SQLiteStore(shard, migrations=migrations, foreign_keys=True)

    with Primaries(tmp_path, open_store) as primaries:
        yield primaries


@pytest.fixture
def store(primaries):
    store = primaries.next()
    store.restore()
    store.commit(checkpoint(1))  # So that the store's own COMMIT is in the statement cache.
    store.db.execute("INSERT INTO t VALUES (1)")
    return store


def on_disk(primaries):
    with closing(sqlite3.connect(primaries.shard.directory / "state.sqlite")) as other:
        return other.execute("SELECT n FROM t").fetchall()


def recovered(primaries):
    return primaries.next().db.execute("SELECT n FROM t").fetchall()


def in_a_block(db):
    with db.conn:
        db.execute("SELECT 1")


STAYS_INSIDE = {
    "commit": lambda db: db.conn.commit(),
    "with": in_a_block,
    "script": lambda db: db.conn.executescript("SELECT ';'; CREATE TABLE u (a); -- the end"),
    "db script": lambda db: db.executescript("CREATE TABLE u (a); INSERT INTO u VALUES (1);"),
    "transform": lambda db: db["t"].add_column("s", str).transform(rename={"s": "text"}),
    "search": lambda db: db["u"].insert_all([{"s": "text"}]).enable_fts(["s"]),
}
REFUSED = {
    "db.commit": lambda db: db.commit(),
    "db.rollback": lambda db: db.rollback(),
    "rollback": lambda db: db.conn.rollback(),
    "cursor script": lambda db: db.conn.cursor().executescript("SELECT 1"),
    "cursor": lambda db: db.conn.cursor().execute("COMMIT"),
    "script": lambda db: db.conn.executescript("COMMIT;"),
    "isolation": lambda db: setattr(db.conn, "isolation_level", None),
    "authorizer": lambda db: db.conn.set_authorizer(None),
    "vacuum": lambda db: db.vacuum(),
} | {
    sql: lambda db, sql=sql: db.execute(sql)
    for sql in [
        "COMMIT",
        "end",
        "ATTACH ':memory:' AS other",
        "PRAGMA Journal_Mode = delete",
        "PRAGMA wal_checkpoint(TRUNCATE)",
        "DELETE FROM _gazette",
        "UPDATE _GAZETTE SET value = x''",
        "DROP TABLE _gazette",
        "ALTER TABLE _gazette RENAME TO mine",
    ]
}


@pytest.mark.parametrize("route", STAYS_INSIDE)
def test_what_commits_elsewhere_stays_in_the_transaction(primaries, store, route):
    STAYS_INSIDE[route](store.db)
    assert on_disk(primaries) == []
    store.commit(checkpoint(2))
    assert recovered(primaries) == [(1,)]


@pytest.mark.parametrize("route", REFUSED)
def test_other_routes_are_refused_and_lose_nothing(primaries, store, route):
    with pytest.raises((InvalidInput, sqlite3.DatabaseError), match=r"cannot|not authorized"):
        REFUSED[route](store.db)
    assert on_disk(primaries) == []
    store.commit(checkpoint(2))
    assert recovered(primaries) == [(1,)]


@pytest.mark.parametrize("then", ["INSERT INTO t VALUES (2)", "CREATE TABLE u (a)", "SAVEPOINT s"])
def test_a_swallowed_rollback_fails_the_commit(primaries, store, then):
    size = len(primaries.log.content)
    for sql in ("INSERT OR ROLLBACK INTO t VALUES (1)", then):
        with suppress(sqlite3.Error, InvalidInput):
            store.db.execute(sql)
    with pytest.raises(InvalidInput, match="caught and ignored"):
        store.commit(checkpoint(2))
    assert len(primaries.log.content) == size


def test_a_failing_block_is_undone_alone(store):
    with pytest.raises(KeyError), store.db.conn:
        store.db.execute("INSERT INTO t VALUES (2)")
        raise KeyError
    assert list(store.db["t"].rows) == [{"n": 1}]


def test_a_query_cannot_write_through_a_cursor_or_lift_the_ban(store):
    store.commit(checkpoint(2))
    with pytest.raises(InvalidInput, match="read-only"), store.reading():
        with pytest.raises(InvalidInput, match="query_only"):
            store.db.execute("PRAGMA query_only = off")
        store.db.conn.cursor().execute("DELETE FROM t")
    assert store.db["t"].count == 1


def test_it_is_a_real_database_that_shows_only_the_users_tables(primaries, store):
    assert isinstance(store.db, sqlite_utils.Database)
    assert store.db.table_names() == ["t"]
    store.db.conn.row_factory = lambda cursor, row: {"row": row}
    store.db.conn.text_factory = bytes
    store.table("timers").put(b"k", b"v")
    assert store.table("timers").get(b"k") == b"v"
    store.commit(checkpoint(2))
    assert recovered(primaries) == [(1,)]


def test_foreign_keys_are_enforced_on_request(store):
    store.db.execute("CREATE TABLE u (n REFERENCES t)")
    with pytest.raises(sqlite3.IntegrityError):
        store.db["u"].insert({"n": 2})


def test_migrations_run_once_and_all_or_none(primaries, store, migrations):
    store.commit(checkpoint(2))
    migrations += [lambda db: db["t"].insert({"n": 2}), "INSERT INTO missing VALUES (1)"]
    with pytest.raises(sqlite3.OperationalError, match="in migration 3 of the SQLite store"):
        primaries.next()
    migrations[-1] = "INSERT INTO t VALUES (3); INSERT INTO t VALUES (4)"
    assert primaries.next().restore() == checkpoint(2)
    assert recovered(primaries) == [(1,), (2,), (3,), (4,)]
    migrations.pop()
    with pytest.raises(DataError, match="has had 3 migrations, but this code lists only 2"):
        primaries.next()


def test_a_newer_format_is_refused(primaries, store):
    store._own.put(b"format", b"2")
    store.commit(checkpoint(2))
    with pytest.raises(DataError, match="has format '2'"):
        primaries.next()


def test_a_cursor_that_keeps_the_wal_from_emptying_is_reported(primaries, store, caplog):
    def write_much(offset):
        store.db.execute(f"CREATE TABLE big{offset} AS SELECT zeroblob(17 << 20)")
        store.commit(checkpoint(offset))

    store.db.execute("INSERT INTO t VALUES (2)")
    write_much(2)
    assert not caplog.records
    kept = store.db.execute("SELECT n FROM t")
    write_much(3)
    assert "keep none across commits" in caplog.text
    assert kept.fetchall() == recovered(primaries) == [(1,), (2,)]


def test_commits_without_statements_of_the_user_leak_nothing(store):
    def references():
        return sum(type(each) is weakref.ref for each in gc.get_objects())

    before = references()
    for offset in range(2, 302):
        store.commit(checkpoint(offset))
    assert references() < before + 600  # A connection keeps up to 200.
