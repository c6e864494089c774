"""A table under constant writes must equal the copy that its changes build.

Each update raises its row's version by one, and each transaction updates row 0. So a change that is
lost or repeated shows at once, even if a later one would have put the copy right.
"""

import contextlib
import hashlib
import random
import threading
import time
from collections import Counter
from typing import ClassVar

import psycopg

import gazette
from tests.connectors.chaos.campaign import KILL, PAUSE
from tests.connectors.chaos.scenario import Scenario
from tests.support.outside.postgres import running_postgres
from tests.support.waiting import wait_until

_CHANGES = gazette.Topic("changes", dict, partitions=2, key="id")
_ROWS = 2000
_DRAIN_SECONDS = 120

# One row in ten has a value that is stored out of line, which updates leave out.
_NEW_ROWS = (
    "INSERT INTO t SELECT i, 0, 0, i, repeat(md5(i::text), CASE i % 10 WHEN 0 THEN 80 ELSE 1 END) "
    "FROM generate_series({}, {}) i ON CONFLICT DO NOTHING"
)
_FILL = _NEW_ROWS.format(1, _ROWS)
_SMALL = [
    *["UPDATE t SET version = version + 1 WHERE id = {0}"] * 3,
    "UPDATE t SET id = {1} WHERE id = {0} AND NOT EXISTS (SELECT FROM t WHERE id = {1})",
    "DELETE FROM t WHERE id = {0}",
    *[_NEW_ROWS.format("{0}", "{0}")] * 2,
]
_UPDATE_ALL = "UPDATE t SET version = version + 1 WHERE id > 0"
_REWRITE = "ALTER TABLE t ALTER rewrites TYPE int USING rewrites + 1"
_TRUNCATE = (
    "LOCK t; CREATE TEMPORARY TABLE kept ON COMMIT DROP AS SELECT * FROM t WHERE id = 0; "
    f"TRUNCATE t; INSERT INTO t SELECT * FROM kept; {_FILL}"
)
_LARGE = [_UPDATE_ALL, _REWRITE, _TRUNCATE]
_LARGE_SECONDS = 15


class Copy:
    def __init__(self):
        self.rows, self.anomalies, self.counts = {}, [], Counter()
        self._last_of_row_0 = None

    def apply(self, change):
        row = {name: value for name, value in change.items() if not name.startswith("_")}
        op, old = change["_op"], self.rows.pop(row["id"], None)
        self.counts[op] += 1
        if op != "delete":
            self.rows[row["id"]] = row
        if not self._follows(op, old, row):
            self.anomalies.append(f"after {_brief(old)} came the {op} {_brief(row)}")
        if row["id"] == 0:
            self._last_of_row_0 = row

    def _follows(self, op, old, row):
        digest = hashlib.md5(b"%d" % row["origin"], usedforsecurity=False).hexdigest()
        if row["big"] != digest * (1 if row["origin"] % 10 else 80):
            return False
        if op == "delete":
            return row == old
        if op != "update":
            before = self._last_of_row_0 if row["id"] == 0 else None  # Of a truncate.
            return old is None and (before is None or before["version"] == row["version"])
        if old is not None and row["version"] == old["version"]:
            return row["rewrites"] > old["rewrites"]
        return old is not None and row["version"] == old["version"] + 1


def _brief(row):
    return row and {name: value for name, value in row.items() if name != "big"}


class TableToTopic(Scenario):
    outside = "PostgreSQL"
    applications: ClassVar = {"source": f"{__name__}_apps:source"}
    pausing = ("source",)
    bugs: ClassVar = {"slot-early": ("source", PAUSE), "cursor-apart": ("source", KILL)}

    def __init__(self, directory):
        super().__init__(directory)
        self._stack, self._writers = contextlib.ExitStack(), []
        self._copy, self._is_quiet = Copy(), threading.Event()
        self._done, self._large_count = Counter(), None

    def start(self):
        self._server = self._stack.enter_context(running_postgres(logical_decoding_work_mem="64kB"))
        with self._server.connect() as connection:
            connection.execute(
                "CREATE TABLE t (id int PRIMARY KEY, version int, rewrites int, origin int, "
                "big text); ALTER TABLE t ALTER big SET STORAGE EXTERNAL;"
                + _NEW_ROWS.format(0, _ROWS)
            )
        for work in (self._write_small, self._write_small, self._write_large):
            self._writers.append(threading.Thread(target=self._write, args=[work], daemon=True))
            self._writers[-1].start()
        return {"CHAOS_POSTGRES": self._server.dsn()}

    def begin(self, broker):
        self._client = self._stack.enter_context(gazette.Client(broker))
        threading.Thread(target=self._watch, daemon=True).start()

    def kill(self):
        self._server.kill()
        self._server.start()

    def freeze(self, seconds):
        self._server.freeze()
        time.sleep(seconds)
        self._server.thaw()

    def progress(self):
        return self._copy.counts.total()

    def anomalies(self):
        return self._copy.anomalies

    def finish(self):
        """The verdict is from the topic as the brokers have it, read again from its beginning."""
        self._end_writes()
        with self._server.connect() as connection:
            table = {row["id"]: row for (row,) in connection.execute("SELECT to_json(t) FROM t")}
        with contextlib.suppress(AssertionError):
            wait_until(lambda: self._copy.rows == table, timeout=_DRAIN_SECONDS)
        copy = Copy()
        for change in self._client.read(_CHANGES):
            copy.apply(change)
        unequal = [
            f"the table has {_brief(table.get(key))}, but its copy {_brief(copy.rows.get(key))}"
            for key in table.keys() | copy.rows.keys()
            if table.get(key) != copy.rows.get(key)
        ]
        logs = "".join(log.read_text() for log in self.directory.glob("source-*.log"))
        return copy.anomalies + unequal, (
            f"{copy.counts.total():,} changes checked, of {table[0]['version']:,} transactions "
            f"with {self._done[_REWRITE]} rewrites and {self._done[_TRUNCATE]} truncates; "
            f"{logs.count('resuming the snapshot')} snapshots were resumed"
        )

    def close(self):
        self._end_writes()
        self._stack.close()

    def _end_writes(self):
        self._is_quiet.set()
        for thread in self._writers:
            thread.join(_DRAIN_SECONDS)

    def _write(self, work):
        """Through the server's deaths, deadlocks, clashes of keys and a snapshot's lock."""
        while not self._is_quiet.wait(0.1):
            with (
                contextlib.suppress(psycopg.OperationalError, psycopg.IntegrityError),
                self._server.connect(options="-c lock_timeout=300") as connection,
            ):
                while not self._is_quiet.wait(0.1):
                    statement = work(connection)
                    connection.execute("UPDATE t SET version = version + 1 WHERE id = 0")
                    if statement or random.random() < 0.9:
                        connection.commit()
                        self._done[statement] += 1
                    connection.rollback()

    def _write_small(self, connection):
        for statement in random.choices(_SMALL, k=4):
            connection.execute(statement.format(*random.sample(range(1, _ROWS + 1), 2)))
        time.sleep(random.random() / 20)  # So that transactions overlap.

    def _write_large(self, connection):
        """Each in its turn, and at once again if it failed."""
        if self._large_count != (count := sum(self._done[each] for each in _LARGE)):
            self._large_count = count
            self._is_quiet.wait(_LARGE_SECONDS)
        connection.execute("LOCK t IN EXCLUSIVE MODE")  # Or it would lose every deadlock.
        connection.execute(statement := _LARGE[count % len(_LARGE)])
        return statement

    def _watch(self):
        while not self._is_quiet.is_set():
            with contextlib.suppress(gazette.GazetteError):
                copy = Copy()
                for change in self._client.read(_CHANGES, block=True):
                    copy.apply(change)
                    if copy.counts.total() > self._copy.counts.total():
                        self._copy = copy
            time.sleep(1)


SCENARIO = TableToTopic
