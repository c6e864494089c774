"""SQLStore on a real PostgreSQL, beyond the contract."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import partial

import psycopg
import pytest
from psycopg.rows import dict_row

from gazette.errors import DataError, Fenced, InvalidInput, Unavailable
from gazette.store import JSONFileStore, SQLStore
from tests.store.drivers import SQLDriver
from tests.store.helpers import Primaries, Shard, checkpoint


class Database(SQLDriver):
    def __init__(self, connect, stack):
        super().__init__(connect)
        self.stack = stack

    def primary(self, offset=0, shard="app/part-000", **options):
        store = self.open(Shard(None, None, shard, f"/app/items/{shard}"), **options)
        self.stack.callback(store.close)
        assert store.restore() == checkpoint(offset)
        return store

    def outside(self, sql="SELECT k, n FROM kv"):
        with self.connect() as connection:
            return connection.execute(sql).fetchall()


@pytest.fixture
def database(postgres):
    with ExitStack() as stack:
        yield Database(postgres.fresh(), stack)


def writing(database, **options):
    store = database.primary(**options)
    store.begin()
    database.put(store, "a", 1)
    return store


def test_the_checkpoint_row_is_as_go_keeps_it(database):
    database.primary().commit(checkpoint(3))
    database.primary(3)
    assert database.outside("SELECT shard_fqn, fence, checkpoint FROM gazette_checkpoints") == [
        ("/app/items/app/part-000", 2, checkpoint(3).SerializeToString())
    ]


@pytest.mark.parametrize("sql", ["COMMIT", " /* x */ -- y\n end", "Rollback work", ";BEGIN"])
def test_transaction_statements_are_refused_and_lose_nothing(database, sql):
    store = writing(database)
    with pytest.raises(InvalidInput, match="commits by itself"):
        store.execute(sql)
    assert database.outside() == []
    store.commit(checkpoint(1))
    assert database.outside() == [("a", 1)]


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT 1; COMMIT",
        "SELECT 1; ROLLBACK; INSERT INTO kv VALUES ('b', 1); COMMIT",
        "SELECT 1; ROLLBACK",
        "SELECT 1 / 0",
    ],
)
def test_a_transaction_that_user_code_ended_commits_nothing(database, sql):
    store = writing(database)
    for statement in (sql, "INSERT INTO kv VALUES ('c', 1)"):
        with suppress(psycopg.Error, InvalidInput):
            store.execute(statement)
    with pytest.raises(InvalidInput, match="cannot commit"):
        store.commit(checkpoint(1))
    assert database.contents(database.primary(0)) == {}


def test_a_savepoint_contains_a_database_error(database):
    store = writing(database)
    with pytest.raises(psycopg.errors.UniqueViolation), store.savepoint():
        store.executemany("INSERT INTO kv VALUES (%s, 2)", [["b"], ["a"]])
    database.put(store, text := "'); COMMIT; -- %s ?", 2)
    store.commit(checkpoint(1))
    assert dict(database.outside()) == {"a": 1, text: 2}


def test_a_frozen_primary_does_not_block_its_successor(database):
    frozen = writing(database, idle_seconds=3600)
    successor = writing(database, idle_seconds=3600)
    successor.commit(checkpoint(1))
    for step in (partial(database.put, frozen, "b", 2), partial(frozen.commit, checkpoint(9))):
        with pytest.raises(Fenced):
            step()
    assert database.contents(database.primary(1)) == {"a": 1}


def test_the_fence_holds_even_if_the_old_session_survives(database):
    store = writing(database)
    database.outside("UPDATE gazette_checkpoints SET fence = fence + 1 RETURNING fence")
    with pytest.raises(Fenced):
        store.commit(checkpoint(1))
    assert database.outside() == []


def test_a_silent_transaction_is_ended_by_the_server(database):
    frozen = writing(database)
    frozen.execute("SET idle_in_transaction_session_timeout = 50")
    other = writing(database, shard="app/part-001", idle_seconds=30)  # Waits for the row.
    assert other.execute("SHOW idle_in_transaction_session_timeout").fetchone() == ("30s",)
    with pytest.raises(Unavailable):
        frozen.commit(checkpoint(1))


def test_an_outage_is_unavailable_at_every_step_and_cannot_be_swallowed(database, postgres):
    idle, store = database.primary(shard="app/part-001"), writing(database)
    postgres.stop()
    try:
        with pytest.raises(Unavailable, match="cannot connect"):
            database.primary()
        with pytest.raises(Unavailable, match="lost its transaction"), store.savepoint():
            database.put(store, "b", 1)
        with pytest.raises(Unavailable), idle.reading():
            database.contents(idle)
    finally:
        postgres.start()
    for step in (partial(store.commit, checkpoint(1)), idle.maintain):
        with pytest.raises(Unavailable):
            step()
    assert database.contents(database.primary(0)) == {}


def test_shards_that_start_together_migrate_once(database):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: database.primary(shard=f"app/part-{n}"), range(4)))
    assert database.outside("SELECT fence FROM gazette_checkpoints") == [(1,)] * 4
    with pytest.raises(DataError, match="has had 1 migrations, but this code lists only 0"):
        SQLStore(Shard(None, None, "app/part-0", "/app/items/app/part-0"), database.connect)


def test_takes_any_row_factory_but_not_autocommit(database):
    connect = database.connect
    database.connect = partial(connect, row_factory=dict_row)
    database.primary().commit(checkpoint(1))
    assert database.primary(1).execute("SELECT 1 AS n").fetchall() == [{"n": 1}]
    database.connect = partial(connect, autocommit=True)
    with pytest.raises(InvalidInput, match="without autocommit"):
        database.primary()


def test_works_through_another_driver(tmp_path):
    with ExitStack() as stack:
        database = Database(partial(sqlite3.connect, tmp_path / "remote.db"), stack)
        old = database.primary()
        old.begin()
        old.execute("INSERT INTO kv VALUES (?, ?)", ["a", 1])
        old.table("t").put(b"k", b"v")
        old.commit(checkpoint(1))
        with closing(database.primary(1)) as new:
            assert new.table("t").scan(b"", None) == [(b"k", b"v")]
        old.begin()
        old.execute("DELETE FROM kv")
        with pytest.raises(Fenced):
            old.commit(checkpoint(2))
        assert database.contents(database.primary(1)) == {"a": 1}


def test_another_driver_refuses_a_query_that_writes_but_lets_it_keep_notes(tmp_path):
    with ExitStack() as stack:
        store = Database(partial(sqlite3.connect, tmp_path / "remote.db"), stack).primary()
        with store.reading():
            store.execute("CREATE TEMP TABLE notes (n INT)")
            store.execute("INSERT INTO notes VALUES (1)")
            assert store.execute("SELECT n FROM notes").fetchall() == [(1,)]
        with pytest.raises(InvalidInput, match="queries are read-only"), store.reading():
            store.execute("-- count it\n insert INTO kv VALUES ('a', 1)")
        with pytest.raises(InvalidInput, match="queries are read-only"):
            store.executemany("DELETE FROM kv WHERE k = ?", [["a"]])


def test_a_query_cannot_write_even_if_a_pooler_has_reset_the_session(database):
    store = writing(database)
    store.execute("RESET ALL")
    store.commit(checkpoint(1))
    with pytest.raises(InvalidInput, match="queries are read-only"), store.reading():
        database.put(store, "b", 1)


def test_another_kind_of_store_does_not_take_its_shard_for_a_new_one(database, tmp_path):
    with Primaries(tmp_path, database.open) as primaries:
        primaries.next().restore()
        primaries.next().restore()
        shard = Shard(tmp_path / "other", primaries.log.take_over(tmp_path / "other"))
        with pytest.raises(DataError, match="another kind of store"):
            JSONFileStore(shard)
