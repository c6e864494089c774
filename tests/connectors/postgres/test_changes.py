"""What follows the snapshot."""

import copy
from datetime import UTC, datetime

import pytest

import gazette
from gazette.connectors import PostgresSource
from gazette.connectors.postgres import follower, mirror
from tests.connectors.postgres.conftest import replay
from tests.support.waiting import wait_until


def steps(changes, identity):
    return [(each["_op"], each["n"]) for each in changes if each["id"] == identity]


@pytest.mark.parametrize("identity", ["DEFAULT", "FULL"])
def test_every_kind_of_change_carries_its_whole_row(items, identity):
    items.sql(f"ALTER TABLE t REPLICA IDENTITY {identity}")
    followed = items.follow()
    followed.wait_for(3)
    before = datetime.now(UTC)
    items.sql("INSERT INTO t VALUES (4, 1, repeat('4', 3000))")
    items.sql("UPDATE t SET n = 2 WHERE id = 1")
    items.sql("UPDATE t SET id = 5, n = 3 WHERE id = 2")
    items.sql("DELETE FROM t WHERE id = 3")
    items.sql("BEGIN; UPDATE t SET n = 9; ROLLBACK")
    items.sql("TRUNCATE t; INSERT INTO t VALUES (1, 4, repeat('1', 3000))")
    changes = followed.wait_for(12)
    assert steps(changes, 1) == [("snapshot", 0), ("update", 2), ("delete", 2), ("insert", 4)]
    assert steps(changes, 2) == steps(changes, 3) == [("snapshot", 0), ("delete", 0)]
    assert steps(changes, 4) == [("insert", 1), ("delete", 1)]
    assert steps(changes, 5) == [("insert", 3), ("delete", 3)]
    for change in changes:
        assert change["big"] == str({5: 2}.get(change["id"], change["id"])) * 3000
        assert (datetime.fromisoformat(change["_at"]) >= before) == (change["_op"] != "snapshot")
    positions = [change["_lsn"] for change in changes if change["id"] == 1]
    assert positions == sorted(positions)


class Item(gazette.Message):
    id: int
    n: int
    _deleted: bool = False


def test_it_feeds_a_lookup(items):
    topic = gazette.Topic("items", Item, key="id", partitions=2)

    class Shop(gazette.Application):
        name = "shop"
        sources = (gazette.Topic("orders", dict),)
        stock = gazette.Lookup("stock", topic, deleted="_deleted")

        def consume(self, txn, order):
            pass

        @gazette.query
        def counts(self, store) -> dict[int, int]:
            return {i: item.n for i in range(9) if (item := self.stock.get(store, i))}

    followed = items.follow(topic=topic, beside=[Shop])
    for statement, count, expected in [
        ("SELECT", 3, {1: 0, 2: 0, 3: 0}),
        ("DELETE FROM t WHERE id = 1; UPDATE t SET id = 7, n = 1 WHERE id = 2", 6, {3: 0, 7: 1}),
        ("TRUNCATE t; INSERT INTO t VALUES (3, 5)", 9, {3: 5}),
    ]:
        items.sql(statement)
        followed.wait_for(count)
        assert followed.harness.query(Shop.counts) == [expected]


def test_a_row_leaves_its_old_key_in_a_topic_that_is_keyed_by_another_column(items):
    followed = items.follow(topic=gazette.Topic("by-n", dict, key="n"))
    followed.wait_for(3)
    items.sql("UPDATE t SET n = 1 WHERE id = 1; UPDATE t SET big = '' WHERE id = 1")
    assert steps(followed.wait_for(6), 1)[1:] == [("delete", 0), ("insert", 1), ("update", 1)]


def test_a_large_transaction_goes_in_pieces_and_resumes_in_its_middle(items, monkeypatch):
    monkeypatch.setattr(follower, "MOST_CHANGES", 400)
    followed = items.follow()
    followed.wait_for(3)
    items.sql("INSERT INTO t SELECT generate_series(10, 1009); UPDATE t SET n = 1")
    for done in (1, 1200):
        place = followed.pause_when(lambda cursor, done=done: cursor.place.done >= done).place
        assert place.done < done + 401 and place.position <= place.last
        followed.restart()
    followed.resume()
    assert len(followed.catch_up()) == 3 + 1000 + 1003


def test_short_changes_to_long_rows_go_in_pieces_too(items, monkeypatch):
    monkeypatch.setattr(mirror, "MOST_BYTES", 4000)
    followed = items.follow()
    followed.wait_for(3)
    items.sql("UPDATE t SET n = 1")
    assert followed.pause_when(lambda cursor: cursor.place.done).place.done == 2
    followed.restart()
    followed.resume()
    assert len(followed.catch_up()) == 6


def test_the_slot_waits_for_our_commit_and_advances_while_the_table_is_idle(items):
    def slot_is_past(lsn):
        return items.value(
            f"SELECT confirmed_flush_lsn >= '{lsn}' FROM pg_replication_slots "
            f"WHERE slot_name = '{items.slot}'"
        )

    followed = items.follow()
    followed.wait_for(3)
    items.sql("CREATE TABLE other AS SELECT generate_series(1, 1000)")
    end = items.value("SELECT pg_current_wal_lsn()")
    wait_until(lambda: followed.changes() and slot_is_past(end), "the slot to advance")

    followed.restart(committed=lambda cursor: None)
    items.sql("UPDATE t SET n = 1")
    end = items.value("SELECT pg_current_wal_lsn()")
    followed.wait_for(6)
    replied = f"SELECT count(*) FROM pg_stat_replication WHERE reply_time > '{datetime.now(UTC)}'"
    wait_until(lambda: followed.changes() and items.value(replied), "a report to the server")
    assert not slot_is_past(end)


def test_a_partitioned_table_with_partitions_that_come_and_go(db):
    db.sql(
        "CREATE TABLE t (id int PRIMARY KEY, n int) PARTITION BY RANGE (id);"
        "CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10);"
        "CREATE TABLE mid PARTITION OF t FOR VALUES FROM (10) TO (20);"
        "CREATE TABLE high (n int, id int PRIMARY KEY);"
        "INSERT INTO t VALUES (1, 1), (2, 2), (11, 11); INSERT INTO high VALUES (5, 21)"
    )
    followed = db.follow()
    followed.catch_up()
    for statement, count in [
        ("UPDATE t SET id = 12 WHERE id = 1", 5),
        ("ALTER TABLE t ATTACH PARTITION high FOR VALUES FROM (20) TO (30)", 6),
        ("UPDATE high SET n = 6", 7),
        (
            "ALTER TABLE t DETACH PARTITION high; UPDATE high SET n = 7;"
            "ALTER TABLE t ATTACH PARTITION high FOR VALUES FROM (20) TO (30)",
            8,
        ),
        ("TRUNCATE low", 9),
        ("DROP TABLE mid", 11),
        ("TRUNCATE t", 12),
    ]:
        db.sql(statement)
        assert len(followed.catch_up()) == count, statement


def test_an_empty_partition_costs_no_snapshot(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY) PARTITION BY RANGE (id)")
    followed = db.follow()
    before = followed.pause_when(lambda cursor: cursor.layout and cursor.scan is None)
    db.sql("CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10)")
    after = followed.pause_when(lambda cursor: cursor.layout != before.layout)
    assert (after.generation, after.scan) == (before.generation, None)
    followed.resume()
    db.sql("INSERT INTO t VALUES (1)")
    assert followed.wait_for(1)[0]["_op"] == "insert"
    db.sql(
        "CREATE TABLE brief PARTITION OF t FOR VALUES FROM (10) TO (20);"
        "INSERT INTO t VALUES (11); DROP TABLE brief"
    )
    assert [c["_op"] for c in followed.wait_for(3) if c["id"] == 11] == ["insert", "delete"]


def test_columns_that_are_added_rewritten_renamed_and_dropped(items):
    followed = items.follow()
    followed.catch_up()
    for statement, count in [
        ("ALTER TABLE t ADD note text; UPDATE t SET note = 'hi' WHERE id = 1", 4),
        ("ALTER TABLE t ADD rank int DEFAULT 7", 7),
        ("ALTER TABLE t ALTER rank TYPE int USING rank * id", 9),
        ("ALTER TABLE t ALTER id TYPE bigint; UPDATE t SET n = 1 WHERE id = 2", 10),
        ("ALTER TABLE t RENAME big TO large; UPDATE t SET id = 0 WHERE id = 3", 14),
        ("ALTER TABLE t DROP note", 15),
    ]:
        items.sql(statement)
        assert len(followed.catch_up()) == count, statement


def test_a_key_that_is_stored_out_of_line(db):
    db.sql(
        "CREATE TABLE t (id text PRIMARY KEY, n int); ALTER TABLE t ALTER id SET STORAGE EXTERNAL;"
        "INSERT INTO t VALUES (repeat('k', 2500), 0)"
    )
    followed = db.follow()
    followed.catch_up()
    db.sql("UPDATE t SET n = 1")
    assert [change["_op"] for change in followed.catch_up()] == ["snapshot", "update"]


def test_a_new_primary_takes_the_slot_from_one_that_froze(items):
    followed = items.follow()
    followed.wait_for(3)
    frozen = copy.copy(followed.source)
    cursor = followed.pause_when(lambda cursor: cursor.scan is None and cursor.layout)
    try:
        frozen.open(cursor)
        PostgresSource.poll(frozen, cursor)
        items.sql("UPDATE t SET n = 1")
        followed.resume()
        followed.restart()
        followed.wait_for(6)
    finally:
        frozen.close()


def test_on_a_cluster_it_outlasts_a_crash_of_the_server(items, gazette_cluster):
    topic = gazette.Topic("changes", dict, key="id")
    client = gazette_cluster.run(PostgresSource(items.name, into=topic, dsn=items.dsn, table="t"))

    def counts():
        return [row["n"] for row in replay(client.read(topic), ["id"]).values()]

    for n in (1, 2):
        wait_until(lambda n=n: counts() == [n - 1] * 3)
        items.sql(f"UPDATE t SET n = {n}")
        if n == 2:
            items.server.kill()
            items.server.start()
    wait_until(lambda: counts() == [2] * 3)
    assert len(list(client.read(topic))) == 9
