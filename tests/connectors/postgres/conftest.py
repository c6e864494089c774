import itertools
from contextlib import ExitStack, suppress

import pytest

import gazette
from gazette.connectors import PostgresSource
from gazette.connectors.postgres import reader
from gazette.testing import Harness
from tests.support.outside.postgres import running_postgres
from tests.support.waiting import wait_until

_NUMBERS = itertools.count()


class Paced(PostgresSource):
    """Finds nothing while `pauses(cursor)`, so that a test can act at a chosen point."""

    def poll(self, cursor):
        polled = None if self.pace["pauses"](cursor) else super().poll(cursor)
        self.pace["has_snapshot"] = self._reader._snapshot is not None
        return polled


def replay(changes, key):
    """The table that the changes build. It fails on one that is repeated or out of order."""
    rows = {}
    for change in changes:
        row = {name: value for name, value in change.items() if not name.startswith("_")}
        identity = tuple(row[name] for name in key)
        assert (identity in rows) == (change["_op"] in ("update", "delete")), change
        assert change["_deleted"] == (change["_op"] == "delete")
        if change["_deleted"]:
            assert present(rows.pop(identity)) == present(row)
        else:
            rows[identity] = row
    return rows


def present(row):
    return {name: value for name, value in row.items() if value is not None}


class Followed:
    """A source in a harness."""

    def __init__(self, database, table, key, topic, beside, options):
        self.database, self.table, self.key = database, table, key
        self.topic = topic or gazette.Topic(
            "changes", dict, key=key if key[1:] else key[0], partitions=2
        )
        options = {"dsn": database.dsn, "table": table} | options
        self.source = Paced(database.name, into=self.topic, **options)
        self.source.pace = {"pauses": lambda cursor: False}
        self.harness = Harness([self.source, *beside])

    def changes(self):
        """Leaves no snapshot open, whose lock a test's next statement might wait for."""
        wait_until(lambda: self.harness.poll() or not self.source.pace["has_snapshot"])
        return self.harness.read(self.topic)

    def wait_for(self, count):
        """All the changes so far, which must be just so many."""
        wait_until(lambda: len(self.changes()) >= count, f"{count} changes")
        changes = self.harness.read(self.topic)
        assert len(changes) == count
        return changes

    def catch_up(self):
        """Until the changes build the table. Gives them."""
        rows = self.database.sql(f"SELECT to_json(t.*) FROM {self.table} t").fetchall()
        wanted = {tuple(row[name] for name in self.key): present(row) for (row,) in rows}

        def is_equal():
            built = replay(self.changes(), self.key)
            return {key: present(row) for key, row in built.items()} == wanted

        wait_until(is_equal, "the copy to equal the table")
        return self.harness.read(self.topic)

    def pause_when(self, condition):
        """Polls until the cursor meets the condition, and no further until `resume`."""
        met = []
        self.source.pace["pauses"] = lambda c: met or (c and condition(c) and not met.append(c))
        wait_until(lambda: self.harness.poll() or met, "the place to pause at")
        return met[0]

    def resume(self):
        self.source.pace["pauses"] = lambda cursor: False

    def restart(self, **settings):
        vars(self.source).update(settings)
        with suppress(gazette.GazetteError):  # The next call raises it again.
            self.harness.restart()

    def fails(self, kind, match):
        with pytest.raises(kind, match=match) as caught:
            wait_until(self.harness.poll, f"the error {match}")
        return str(caught.value)


class Database:
    def __init__(self, server, stack, options=""):
        self.server, self.name, self._stack = server, f"db{next(_NUMBERS)}", stack
        self.slot = f"gazette_{self.name}"
        self.dsn = server.dsn(database=self.name)
        with server.connect(autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {self.name} {options}")
        self.reconnect()

    def connect(self, **options):
        connection = self.server.connect(dbname=self.name, client_encoding="UTF8", **options)
        self._stack.callback(connection.close)
        return connection

    def reconnect(self):
        self.sql = self.connect(autocommit=True).execute

    def value(self, query):
        return self.sql(query).fetchone()[0]

    def follow(self, table="t", key=("id",), topic=None, beside=(), **options):
        followed = Followed(self, table, key, topic, beside, options)
        self._stack.enter_context(followed.harness)
        return followed

    def end_stream(self):
        slot = f"FROM pg_replication_slots WHERE slot_name = '{self.slot}' AND active"
        wait_until(lambda: not self.sql(f"SELECT pg_terminate_backend(active_pid) {slot}").rowcount)


@pytest.fixture(scope="package")
def server():
    with running_postgres(max_replication_slots=100, logical_decoding_work_mem="64kB") as server:
        yield server


@pytest.fixture
def new_database(server, monkeypatch):
    monkeypatch.setattr(reader, "_WAIT", 0.02)
    monkeypatch.setattr(reader, "_CHECK_EVERY", 0.1)
    monkeypatch.setattr(reader, "_ADVANCE_EVERY", 0.1)
    with ExitStack() as stack:
        yield lambda options="", on=server: Database(on, stack, options)


@pytest.fixture
def db(new_database):
    return new_database()


@pytest.fixture
def items(db):
    """With three rows, whose `big` is stored out of line."""
    db.sql(
        "CREATE TABLE t (id int PRIMARY KEY, n int, big text);"
        "ALTER TABLE t ALTER big SET STORAGE EXTERNAL;"
        "INSERT INTO t SELECT i, 0, repeat(i::text, 3000) FROM generate_series(1, 3) i"
    )
    return db
