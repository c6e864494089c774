"""Times each update of a row, from when it is due to be sent to PostgreSQL until a reader has it.

Updates leave on a fixed schedule, each as a transaction of its own. Before them come a snapshot of
the table, and one transaction that updates every row.
"""

import contextlib
import itertools
import operator
import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import psycopg

import gazette
from bench import brokers, harness, report
from bench.postgres_changes.app import DSN, Account, accounts
from tests.support.outside import postgres

_ROWS = 100_000
_RATE = 200
_UPDATES = 2000
_servers: Any = postgres  # The tests' helpers have no types.


class _Outcome(NamedTuple):
    milliseconds: list[float]
    snapshot_rate: float
    change_rate: float


def main(repeats: int) -> None:
    rows, count = max(harness.scaled(_ROWS), 2), harness.scaled(_UPDATES)
    runs = report.in_turn(repeats, {report.OURS: lambda: _run(rows, count)})
    note = f"{count:,} updates at {_RATE} a second; PostgreSQL with fsync, replication 1"
    work = "A row's change in PostgreSQL to a committed reader"
    report.record(
        f"{work}, p50",
        "ms",
        runs,
        report.at_most(100),
        pick=lambda run: float(np.median(run.milliseconds)),
        note=note,
    )
    report.record(
        f"{work}, p99",
        "ms",
        runs,
        pick=lambda run: float(np.percentile(run.milliseconds, 99)),
        note=note,
    )
    for work, field in [
        ("A snapshot of a PostgreSQL table", "snapshot_rate"),
        ("The changes of one large PostgreSQL transaction", "change_rate"),
    ]:
        report.record(work, "rows/s", runs, pick=operator.attrgetter(field), note=f"{rows:,} rows")


def _run(rows: int, count: int) -> _Outcome:
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(_servers.running_postgres(fsync="on"))
        database = stack.enter_context(server.connect(autocommit=True))
        database.execute(
            "CREATE TABLE accounts (id int PRIMARY KEY, owner text, version int); "
            f"INSERT INTO accounts SELECT i, md5(i::text), 0 FROM generate_series(0, {rows - 1}) i"
        )
        os.environ[DSN] = server.dsn()
        site = stack.enter_context(brokers.site())
        flags = "--broker.default-store=file:///", "--broker.default-replication=1"
        broker = stack.enter_context(site.broker(*flags))
        client = stack.enter_context(gazette.Client(broker.address))
        client.publish(accounts, [])  # Creates the topic, so that the reader is there first.
        changes = client.read(accounts, block=True)
        # The source's first snapshot waits for this transaction, which sets its starting time.
        with database.transaction():
            database.execute("SELECT txid_current()")
            source = "bench.postgres_changes.app:source"
            stack.enter_context(harness.consumer(site.cluster(broker), source))
            while not database.execute("SELECT FROM pg_replication_slots").rowcount:
                time.sleep(0.05)
        snapshot_rate = _rate(changes, rows, 0, "snapshot")
        database.execute("UPDATE accounts SET version = 1")
        change_rate = _rate(changes, rows, 1, "update")
        return _Outcome(_delays(database, changes, rows, count), snapshot_rate, change_rate)


def _rate(changes: Iterator[Account], rows: int, version: int, op: str) -> float:
    began = time.perf_counter()
    found = {(c.id, c.version, c._op) for c in itertools.islice(changes, rows)}
    seconds = time.perf_counter() - began
    if found != {(number, version, op) for number in range(rows)}:
        raise harness.WrongResult(f"the first {rows:,} of the kind {op} are not one for each row")
    return rows / seconds


def _delays(
    database: psycopg.Connection[Any], changes: Iterator[Account], rows: int, count: int
) -> list[float]:
    began = time.perf_counter() + 0.1

    def write() -> None:
        for index in range(count):
            time.sleep(max(began + index / _RATE - time.perf_counter(), 0))
            database.execute(
                "UPDATE accounts SET version = %s WHERE id = %s", (index + 2, index % rows)
            )

    milliseconds = []
    with ThreadPoolExecutor(1) as writer:
        writing = writer.submit(write)
        for index, change in enumerate(itertools.islice(changes, count)):
            milliseconds.append((time.perf_counter() - began - index / _RATE) * 1000)
            if (change.id, change.version) != (index % rows, index + 2):
                raise harness.WrongResult(f"update {index} came out as {change}")
        writing.result()
    return milliseconds
