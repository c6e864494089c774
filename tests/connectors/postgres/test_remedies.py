"""What cannot be done right is refused, and the remedy that is given works."""

import re

import pytest
from psycopg.conninfo import conninfo_to_dict

import gazette
from gazette.connectors import PostgresSource
from gazette.errors import DataError, InvalidInput, Unavailable
from tests.support.outside.postgres import running_postgres
from tests.support.waiting import wait_until

TOPIC = gazette.Topic("changes", dict, key="id")


def test_each_missing_privilege_gets_its_statement(items):
    items.sql(
        'CREATE ROLE "a reader" LOGIN; ALTER TABLE t ENABLE ROW LEVEL SECURITY;'
        "CREATE POLICY some_rows ON t USING (id = 1)"
    )
    followed = items.follow(dsn=items.server.dsn("a%20reader:hunter2-s3cret", items.name))
    for remedy in ("REPLICATION", "GRANT SELECT", "BYPASSRLS", "CREATE PUBLICATION"):
        text = followed.fails(InvalidInput, remedy)
        assert "s3cret" not in text
        items.sql(text.partition("run: ")[2])
        followed.restart()
    followed.catch_up()


def test_tables_that_cannot_be_followed_are_left_as_they_are(db):
    db.sql(
        "CREATE TABLE bare (id int); CREATE TABLE late (id int PRIMARY KEY DEFERRABLE);"
        "CREATE TABLE no_id (id int PRIMARY KEY); ALTER TABLE no_id REPLICA IDENTITY NOTHING;"
        "CREATE UNLOGGED TABLE quiet (id int PRIMARY KEY); CREATE VIEW seen AS SELECT 1 AS id;"
        "CREATE TABLE parent (id int PRIMARY KEY); CREATE TABLE heir () INHERITS (parent);"
        "CREATE TABLE clash (id int PRIMARY KEY, _op text);"
        "CREATE TABLE made (n int, id int GENERATED ALWAYS AS (n) STORED PRIMARY KEY)"
    )
    for table, remedy in {
        "bare": "no replica identity.*give it a primary key",
        "late": "not deferrable",
        "no_id": "ALTER TABLE public.no_id REPLICA IDENTITY DEFAULT",
        "quiet": "SET LOGGED",
        "seen": "not an ordinary table",
        "parent": "public.heir inherits",
        "clash": "the column _op",
        "made": "generated column",
        "Order Lines": "double quotes",
        "absent": "no table absent",
    }.items():
        db.follow(table).fails(InvalidInput, remedy)
    assert not db.value("SELECT count(*) FROM pg_publication")


@pytest.mark.parametrize(
    "statement, cause",
    [
        ("SELECT pg_drop_replication_slot('{slot}')", "is gone"),
        (
            "SELECT pg_drop_replication_slot('{slot}');"
            "SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput')",
            "created anew",
        ),
        ("DROP PUBLICATION {slot}", "publication .* dropped"),
        ("ALTER PUBLICATION {slot} SET (publish = 'insert')", "publication .* altered"),
        (
            "ALTER TABLE t RENAME TO old; CREATE TABLE t (LIKE old INCLUDING ALL);"
            "INSERT INTO t SELECT * FROM old; DROP TABLE old",
            "dropped, renamed or replaced",
        ),
    ],
)
def test_after_a_break_a_new_slot_publishes_the_differences(items, statement, cause):
    followed = items.follow()
    followed.wait_for(3)
    followed.pause_when(lambda cursor: True)
    items.end_stream()
    items.sql(
        "DELETE FROM t WHERE id = 1; UPDATE t SET n = 1 WHERE id = 2; INSERT INTO t VALUES (4)"
    )
    items.sql(statement.format(slot=items.slot))
    followed.restart()
    followed.resume()
    text = followed.fails(DataError, cause)
    followed.restart(_slot=re.search(r'slot="(\w+)"', text)[1])
    assert len(followed.catch_up()) == 6


def test_under_a_new_key_the_old_rows_go_first(items):
    followed = items.follow()
    followed.wait_for(3)
    items.sql("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (n, id)")
    followed.fails(DataError, "the key of public.t is no longer id")
    followed.restart(_slot="another_key")
    followed.wait_for(9)
    followed.catch_up()


def test_a_second_deployment_leaves_the_slot_to_the_first(items):
    first = items.follow()
    first.wait_for(3)
    items.sql("UPDATE t SET n = 1")
    first.wait_for(6)
    second = PostgresSource(items.name, into=TOPIC, dsn=items.dsn, table="t")
    with pytest.raises(Unavailable, match="each need a slot= of their own"):
        second.open(None)
    second.close()
    items.sql("UPDATE t SET n = 2")
    first.wait_for(9)


def test_a_server_that_is_not_set_up_is_restored_or_drops_its_log(new_database, items):
    def restart(*copy):
        followed.pause_when(lambda cursor: True)
        server.kill()
        if copy:
            server.copy_data(*copy)
        server.start()
        db.reconnect()
        followed.restart()

    with running_postgres(wal_level="replica", max_slot_wal_keep_size="32MB") as server:
        db = new_database(on=server)
        db.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
        followed = db.follow()
        followed.fails(InvalidInput, "ALTER SYSTEM SET wal_level = logical")
        server.stop()
        server.settings["wal_level"] = "logical"
        server.start()
        db.reconnect()
        followed.restart()
        followed.catch_up()

        restart("data", "backup")
        followed.resume()
        db.sql("INSERT INTO t VALUES (2)")
        followed.catch_up()
        restart("backup", "data")
        # The restored server has the slot, and its log has grown past our position again.
        db.sql("CREATE TABLE other AS SELECT generate_series(1, 5000); INSERT INTO t VALUES (3)")
        followed.resume()
        followed.fails(DataError, "it was restored")
        followed.restart(_slot="second")
        assert len(followed.catch_up()) == 4

        restart()
        lost = "SELECT wal_status = 'lost' FROM pg_replication_slots WHERE slot_name = 'second'"
        wait_until(lambda: db.sql("SELECT pg_switch_wal(); CHECKPOINT") and db.value(lost))
        followed.resume()
        followed.fails(DataError, 'invalidated the slot second.*slot="second_2"')

        followed.restart(_settings=conninfo_to_dict(items.dsn))
        followed.fails(DataError, "the server is not the one")


class Silent(gazette.Message):
    id: int


@pytest.mark.parametrize(
    "wrong, remedy",
    [
        ({"into": gazette.Topic("silent", Silent)}, "_deleted: bool = False"),
        ({"into": gazette.Topic("spread", dict, partitions=2)}, "key it by the table's key"),
        ({"slot": "x'; DROP"}, "slot must be"),
        ({"table": ""}, "table must be"),
        ({"dsn": None}, "dsn must be"),
        ({"dsn": "host=127.0.0.1 password=hunter2 s3cret"}, "dsn must be"),
        ({"dsn": "postgresql://me:hunter2@s3cret@127.0.0.1/shop"}, "percent-encoded"),
        ({"dsn": "postgresql://me:s3cret/hunter2@127.0.0.1/shop"}, "percent-encoded"),
        ({"dsn": "postgresql://me:s3cret%zz@127.0.0.1/shop"}, "percent-encoded"),
    ],
)
def test_wrong_arguments_are_refused_without_the_password(wrong, remedy):
    with pytest.raises(InvalidInput, match=remedy) as caught:
        PostgresSource("s", **{"into": TOPIC, "dsn": "host=127.0.0.1", "table": "t"} | wrong)
    assert "s3cret" not in str(caught.value) and caught.value.__cause__ is None
