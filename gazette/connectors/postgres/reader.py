"""Decides what a source reads next, for as long as its connections last.

The rows published so far are the table's as of the cursor's position, except for those that a scan
has not reached. So a scan may go on under any later snapshot: the changes are followed up to that
snapshot's position, the remaining rows are read from it, and then the changes go on from there.
"""

import logging
import secrets
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

from msgspec.structs import replace

from gazette.connectors.batch import Batch
from gazette.connectors.polling import Polled
from gazette.connectors.postgres import slots, tables
from gazette.connectors.postgres.connection import Connection
from gazette.connectors.postgres.cursor import Cursor, Key, Place, Scan, Sweep
from gazette.connectors.postgres.follower import Broken, Change, Follower
from gazette.connectors.postgres.messages import ADDED_FIELDS, Messages
from gazette.connectors.postgres.mirror import Mirror
from gazette.connectors.postgres.snapshot import Snapshot
from gazette.connectors.postgres.values import BYTEA
from gazette.store.contract import Table

_log = logging.getLogger(__name__)

_WAIT = 0.25
_CHECK_EVERY = 2.0
_ADVANCE_EVERY = 1.0


class Reader:
    _db: Connection
    _table: tables.Definition
    _origin: Cursor

    def __init__(self, dsn: Mapping[str, Any], table: str, slot: str, messages: Messages) -> None:
        self._settings = dict(dsn)
        self._name, self._slot, self._messages = table, slot, messages
        self._open = ExitStack()
        self._durable: Cursor | None = None
        self._has_slot = self._is_creating = False
        self._stream: slots.Stream | None = None
        self._follower: Follower | None = None
        self._changes: deque[Change] = deque()
        self._alike: set[str] = set()  # Earlier layouts under which the table had the same rows.
        self._snapshot: Snapshot | None = None
        self._doubts: list[Key] | None = None  # To select, once the scan's own rows are read.
        self._is_selected = False
        self._checked = self._advanced = 0.0
        self.remark = ""

    def open(self, cursor: Cursor | None) -> None:
        token = cursor.token if cursor else secrets.token_hex(6)
        self._settings["application_name"] = f"{self._slot[:50]} {token}"
        self._db = db = Connection(self._settings)
        self._open.callback(db.close)
        slots.end_earlier_connections(db)
        slots.check_server(db)
        self._link = slots.replicate(db, self._settings)
        self._open.callback(self._link.close)
        system = self._link.run("IDENTIFY_SYSTEM")[0]
        if cursor is not None and cursor.slot == self._slot and cursor.place is not None:
            self._origin = cursor
            if system != cursor.system:
                raise Broken("the server is not the one that was published from, nor a replica")
            self._check()
            return
        oid = tables.find(db, self._name)
        if not (table := oid and tables.describe(db, oid, self._slot, self._messages.wanted)):
            raise tables.no_such_table(self._name)
        self._check_columns(table)
        try:
            self._has_slot = slots.confirmed_of(db, self._slot) is not None
        except Broken:  # Nothing has been read from it, so nothing is lost with it.
            db.run(f"SELECT pg_drop_replication_slot('{self._slot}')")
        if not table.is_published:
            slots.publish(db, self._slot, table)
        self._origin = Cursor(
            slot=self._slot, token=token, system=system, table=table.oid, key=table.key
        )
        self._check()

    def close(self) -> None:
        if self._snapshot is not None:
            self._snapshot.close()
        self._open.close()

    def committed(self, cursor: Cursor | None) -> None:
        self._durable = cursor
        if self._stream and cursor and cursor.slot == self._slot and cursor.place:
            self._stream.confirm(cursor.place.position)

    def keep_alive(self) -> None:
        if self._stream is not None:
            self._stream.keep_alive()

    def poll(self, cursor: Cursor | None) -> Polled:
        self.keep_alive()
        if time.monotonic() > self._checked + _CHECK_EVERY:
            self._check()
        if cursor is not None and (sweep := cursor.sweep) is not None:
            self.remark = "deleting the rows that are gone"
            return self._step(cursor, lambda mirror: mirror.sweep(sweep))
        if cursor is None or cursor.slot != self._slot or cursor.place is None:
            return self._set_up(cursor)
        if self._snapshot is None and (cursor.scan or cursor.layout != self._table.layout):
            if cursor.layout in self._alike:
                self._alike.clear()
                return Batch([], replace(cursor, layout=self._table.layout))
            self._follower_from(cursor.place)  # A slot that is lost is reported at once.
            verb = "resuming" if cursor.scan else "renewing"
            _log.info("%s the snapshot of %s", verb, self._name)
            self._begin_snapshot()
        if (snapshot := self._snapshot) is None:
            return self._follow(cursor, cursor.place, None)
        if not self._is_taken(snapshot):
            return None
        if cursor.place.position < snapshot.moment.lsn:
            return self._follow(cursor, cursor.place, snapshot.moment.lsn)
        return self._scan(cursor, snapshot)

    def _set_up(self, cursor: Cursor | None) -> Polled:
        """Up to the first snapshot of a slot, from whose position its changes are followed."""
        if cursor is None:
            return Batch([], self._origin)
        if self._durable is None:  # Our successor could not yet end our connections.
            time.sleep(_WAIT / 10)
            return None
        if not self._has_slot:
            if not self._is_creating:
                self._is_creating = True
                self._link.send(
                    f"CREATE_REPLICATION_SLOT {self._slot} LOGICAL pgoutput NOEXPORT_SNAPSHOT"
                )
            self.remark = "waiting for older transactions to end, to create the slot"
            if self._link.answer(4 * _WAIT) is None:
                return None
            self._has_slot = True
        if not self._is_taken(snapshot := self._snapshot or self._begin_snapshot()):
            return None
        start = Place(snapshot.moment.lsn, snapshot.moment.lsn)
        new = replace(self._origin, place=start, generation=cursor.generation)
        if cursor.generation and cursor.key != new.key:
            # Deleted later, an old row might take with it a new one that has its key in the topic.
            new = replace(new, generation=new.generation + 1, sweep=Sweep(snapshot.moment))
        return Batch([], new)

    def _follow(self, cursor: Cursor, place: Place, stop: int | None) -> Polled:
        follower = self._follower_from(place)
        assert self._stream is not None
        follower.stop = stop
        self.remark = "" if stop is None else "catching up with a snapshot"
        deadline = time.monotonic() + _WAIT
        while not (self._changes or follower.is_full or follower.place.position == stop):
            left = deadline - time.monotonic()
            if left < 0 or not (message := self._stream.next(0 if follower.has_changes else left)):
                break
            follower.feed(message)
        self._changes += follower.take()
        if self._changes:
            # One that came and went between two looks at the catalog has taken its rows along.
            if follower.partitions and follower.partitions - {f[0] for f in self._table.files}:
                cursor = replace(cursor, layout="")
            follower.partitions.clear()
            return self._step(cursor, lambda mirror: mirror.apply(self._changes, follower.place))
        is_due = stop is not None or time.monotonic() > self._advanced + _ADVANCE_EVERY
        if follower.place == place or not is_due:
            return None
        self._advanced = time.monotonic()
        return Batch([], replace(cursor, place=follower.place))

    def _scan(self, cursor: Cursor, snapshot: Snapshot) -> Polled:
        if cursor.scan is None or cursor.layout != snapshot.table.layout:
            # No error, as a type may get its field before the table gets the column.
            for field in sorted({*(self._messages.wanted or ())} - {*ADDED_FIELDS}):
                if field not in snapshot.table.columns:
                    _log.warning("%s has no column %r to fill that field from", self._name, field)
            layout, generation = snapshot.table.layout, cursor.generation + 1
            return Batch([], replace(cursor, layout=layout, generation=generation, scan=Scan()))
        scan, doubts = cursor.scan, self._doubts
        self.remark = f"snapshot: {scan.rows:,} rows read"
        if doubts == []:
            self._end_snapshot()
            _log.info("finished the snapshot of %s", self._table.name)
            sweep = Sweep(snapshot.moment) if cursor.generation > 1 else None
            return Batch([], replace(cursor, scan=None, sweep=sweep))
        if not self._is_selected:
            snapshot.select(scan.after, doubts)
        rows, is_over = snapshot.read(4 * _WAIT)
        self._is_selected = not is_over
        after = rows[-1][0] if rows and not doubts else scan.after
        cursor = replace(cursor, scan=Scan(after, scan.rows + len(rows)))

        def compare(mirror: Mirror) -> None:
            mirror.compare(rows, snapshot.moment)
            if is_over:
                self._doubts = mirror.next_doubts(doubts or ())

        return self._step(cursor, compare) if rows or is_over else None

    def _step(self, cursor: Cursor, work: Callable[[Mirror], None]) -> Polled:
        def step(table: Table) -> Batch:
            work(mirror := Mirror(table, cursor, self._messages))
            return mirror.batch()

        return step

    def _follower_from(self, place: Place) -> Follower:
        if self._follower is None:
            stream, origin, db = slots.Stream(self._link), self._origin, self._db
            confirmed = stream.start(db, self._slot, place)
            self._stream = stream
            self.committed(self._durable)
            wanted = self._messages.wanted
            self._follower = Follower(
                place, confirmed, origin.table, origin.key, wanted, db.converter
            )
        return self._follower

    def _begin_snapshot(self) -> Snapshot:
        with ExitStack() as opened:
            link = Connection(self._settings, replication=True)
            opened.callback(link.close)
            self._snapshot = Snapshot(link, Connection(self._settings))
            opened.pop_all()
        self._snapshot.begin()
        return self._snapshot

    def _is_taken(self, snapshot: Snapshot) -> bool:
        if not snapshot.is_taken:
            self.remark = "waiting for older transactions to end, to take a snapshot"
            snapshot.wait(4 * _WAIT, self._table.name, self._describe)
            if snapshot.is_taken:
                self._check()
                # A truncate or a rewrite between the snapshot and its lock would hide every row.
                if snapshot.table.layout != self._table.layout:
                    self._end_snapshot()
                    return False
        return snapshot.is_taken

    def _end_snapshot(self) -> None:
        assert self._snapshot is not None
        self._snapshot.close()
        self._snapshot, self._doubts, self._is_selected = None, None, False

    def _check(self) -> None:
        if tables.find(self._db, self._name) != self._origin.table:
            raise Broken(f"the table {self._name} was dropped, renamed or replaced")
        table = self._describe(self._db)
        if self._checked and table.layout != self._table.layout:
            is_alike = tables.has_only_grown(self._db, self._table, table)
            self._alike = self._alike | {self._table.layout} if is_alike else set()
        self._table = table
        self._checked = time.monotonic()

    def _describe(self, db: Connection) -> tables.Definition:
        table = tables.describe(db, self._origin.table, self._slot, self._messages.wanted)
        if table is None:
            raise Broken(f"the table {self._name} was dropped")
        if table.key != self._origin.key:
            raise Broken(f"the key of {table.name} is no longer {', '.join(self._origin.key)}")
        if not table.is_published:
            raise Broken(f"the publication {self._slot} was dropped or altered")
        self._check_columns(table)
        return table

    def _check_columns(self, table: tables.Definition) -> None:
        binary = [name for name, oid in table.columns.items() if oid == BYTEA]
        self._messages.check_columns(table.columns, binary)
