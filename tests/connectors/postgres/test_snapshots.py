"""The snapshot, and its seam with the changes."""

import random

import pytest

from gazette.connectors.postgres import snapshot
from tests.support.waiting import wait_until


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(snapshot, "_MOST_ROWS", 10)


def has_read(rows):
    return lambda cursor: cursor.scan and cursor.scan.rows >= rows


@pytest.fixture
def fifty(items):
    items.sql("INSERT INTO t SELECT i, 0, repeat('x', 3000) || i FROM generate_series(4, 50) i")
    return items


def test_a_snapshot_is_of_one_moment_and_the_changes_start_there(fifty):
    followed = fifty.follow()
    followed.pause_when(has_read(10))
    fifty.sql("UPDATE t SET n = 1")
    followed.resume()
    changes = followed.wait_for(100)
    assert {(each["_op"], each["n"]) for each in changes} == {("snapshot", 0), ("update", 1)}
    followed.catch_up()


def test_it_waits_for_a_transaction_that_began_before_it(items):
    writer = items.connect()
    writer.execute("INSERT INTO t VALUES (4)")
    followed = items.follow()
    creating = f"SELECT count(*) FROM pg_replication_slots WHERE slot_name = '{items.slot}'"
    wait_until(lambda: not followed.changes() and items.value(creating))
    writer.commit()
    assert [change["_op"] for change in followed.catch_up()] == ["snapshot"] * 4


def test_after_a_kill_it_reads_only_the_rest_and_misses_no_row_that_moved(fifty):
    followed = fifty.follow()
    read = followed.pause_when(has_read(20)).scan.rows
    followed.restart()
    fifty.sql(
        "UPDATE t SET id = -1 WHERE id = 40; UPDATE t SET id = 60 WHERE id = 5;"
        "UPDATE t SET n = 1 WHERE id IN (6, 41); DELETE FROM t WHERE id IN (7, 42);"
        "INSERT INTO t VALUES (0), (61)"
    )
    scan = followed.pause_when(has_read(read + 1)).scan
    assert scan.after == (str(scan.rows),)
    followed.resume()
    # Each of the table's rows, the coming and going of 5 and 7, and the update of 6.
    assert len(followed.catch_up()) == 50 + 4 + 1


@pytest.mark.parametrize("seed", range(2))
def test_kills_among_random_writes_and_rewrites(fifty, seed):
    chance = random.Random(seed)
    followed = fifty.follow()
    for turn in range(8):
        polls = iter(range(chance.randrange(4, 9)))
        followed.pause_when(lambda cursor, polls=polls: next(polls, None) is None)
        followed.restart()
        if turn in (3, 5):
            fifty.sql(f"ALTER TABLE t ALTER big TYPE text USING big || '{turn}'")
        for _ in range(12):
            a, b = chance.randrange(60), chance.randrange(60)
            statements = [
                f"UPDATE t SET id = {b} WHERE id = {a} AND {b} NOT IN (SELECT id FROM t)",
                f"UPDATE t SET n = n + 1 WHERE id = {a}",
                f"DELETE FROM t WHERE id = {a}",
                f"INSERT INTO t VALUES ({a}, 0, repeat('y', 3000)) ON CONFLICT DO NOTHING",
            ]
            fifty.sql(chance.choices(statements, [4, 2, 1, 1])[0])
    followed.resume()
    followed.catch_up()


def test_quoted_names_and_a_composite_key_under_a_collation(new_database):
    db = new_database("ENCODING LATIN1 TEMPLATE template0")
    icu = db.sql("SELECT FROM pg_collation WHERE collname = 'und-x-icu'").rowcount
    table = '"My Shop"."Order ""Lines"" %s"'
    db.sql(
        f'CREATE SCHEMA "My Shop"; CREATE TABLE {table} (n int, "Line {{0}}" int NOT NULL, '
        f""" "café" text COLLATE "{"und-x-icu" if icu else "C"}" NOT NULL);"""
        f'CREATE UNIQUE INDEX k ON {table} ("café", "Line {{0}}") INCLUDE (n);'
        f"ALTER TABLE {table} REPLICA IDENTITY USING INDEX k;"
        f"INSERT INTO {table} SELECT 0, i, name FROM generate_series(8, 13) i, "
        r"unnest(ARRAY['', 'a', 'B', 'é''\', 'z', E'Z\t\n\\N']) name"
    )
    followed = db.follow(table, key=("café", "Line {0}"))
    for rows in (10, 20, 30):
        followed.pause_when(has_read(rows))
        followed.restart()
    followed.resume()
    assert len(followed.catch_up()) == 36
    db.sql(f"UPDATE {table} SET n = 1")
    assert len(followed.catch_up()) == 72
