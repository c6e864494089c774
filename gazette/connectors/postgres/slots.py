"""The server's side of a source: its settings, the publication, the slot, and the slot's stream."""

import struct
import time
from collections.abc import Mapping
from typing import Any

from gazette.connectors.postgres.connection import Connection, Refused
from gazette.connectors.postgres.cursor import Place
from gazette.connectors.postgres.follower import Broken
from gazette.connectors.postgres.pgoutput import Keepalive, Message, decode
from gazette.connectors.postgres.tables import Definition
from gazette.errors import InvalidInput, Unavailable

_OLDEST_VERSION = 13
_EVICTION_TRIES = 200
_STATUS = struct.Struct(">cQQQq?")
_YEAR_2000 = 946_684_800


def parse_lsn(text: str) -> int:
    high, low = text.split("/")
    return int(high, 16) << 32 | int(low, 16)


def format_lsn(lsn: int) -> str:
    return f"{lsn >> 32:X}/{lsn & 0xFFFFFFFF:X}"


def check_server(db: Connection) -> None:
    version, level = db.run(
        "SELECT current_setting('server_version_num'), current_setting('wal_level')"
    )
    if int(version) < _OLDEST_VERSION * 10_000:
        raise InvalidInput(f"the server must be PostgreSQL {_OLDEST_VERSION} or later")
    if level != "logical":
        raise InvalidInput(
            f"the server's wal_level is {level}; run ALTER SYSTEM SET wal_level = logical, or set "
            "your provider's option for logical replication, and restart PostgreSQL"
        )


def replicate(db: Connection, settings: Mapping[str, Any]) -> Connection:
    """A connection that takes replication commands."""
    try:
        return Connection(settings, replication=True)
    except Unavailable:
        # Amazon's servers grant the right through a role.
        for role in db.run(
            "SELECT quote_ident(rolname) FROM pg_roles WHERE rolname = current_user AND NOT ("
            "rolreplication OR rolsuper OR "
            "coalesce(pg_has_role(to_regrole('rds_replication')::oid, 'member'), false))"
        ):
            raise InvalidInput(
                f"{role} may not replicate; run: ALTER ROLE {role} REPLICATION"
            ) from None
        raise


def end_earlier_connections(db: Connection) -> None:
    """A primary that froze still holds the slot, and perhaps a snapshot and its lock."""
    for _ in range(_EVICTION_TRIES):
        if not db.run(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE pid <> pg_backend_pid() "
            "AND usename = current_user AND application_name = current_setting('application_name')"
        ):
            return
        time.sleep(0.05)
    raise Unavailable("the server has not yet ended an earlier connection of this source")


def publish(db: Connection, name: str, table: Definition) -> None:
    create = (
        f"CREATE PUBLICATION {name} FOR TABLE {table.name} WITH (publish_via_partition_root = true)"
    )
    try:
        db.run(create)
    except Refused as error:
        if error.code == "42501":
            raise InvalidInput(
                f"this user may not publish {table.name} ({error}); as its owner, run: {create}"
            ) from None
        if error.code == "42710":
            raise InvalidInput(
                f"the publication {name} is not of just {table.name} with all its changes; give "
                f"the source another slot=, or drop that publication and run: {create}"
            ) from None
        raise


def confirmed_of(db: Connection, slot: str) -> int | None:
    """How far the slot has advanced, or None if there is none. Nobody else may be using it."""
    found = db.record(
        "SELECT s.*, database = current_database() AND plugin = 'pgoutput' AS fits, "
        "application_name AS holder, "
        "application_name = current_setting('application_name') AS ours "
        "FROM pg_replication_slots s LEFT JOIN pg_stat_activity ON pid = active_pid "
        f"WHERE slot_name = '{slot}'"
    )
    if found is None:
        return None
    if not found["fits"]:
        raise InvalidInput(
            f"the slot {slot} is for another database or plugin; give the source another slot="
        )
    if found["wal_status"] == "lost" or found.get("invalidation_reason"):
        reason = found.get("invalidation_reason") or "it fell behind by max_slot_wal_keep_size"
        raise Broken(f"the server has invalidated the slot {slot} ({reason})")
    if found["active"] and not found["ours"]:
        raise Unavailable(
            f"the slot {slot} is in use by the server's process {found['active_pid']} "
            f"({found['holder']}); two deployments of a source each need a slot= of their own"
        )
    if found["confirmed_flush_lsn"] is None:
        raise Unavailable(f"the slot {slot} is still being created")
    return parse_lsn(found["confirmed_flush_lsn"])


class Stream:
    """Takes over a connection for replication."""

    def __init__(self, link: Connection) -> None:
        self._link = link
        self._confirmed = 0
        self._reported = 0.0

    def start(self, db: Connection, slot: str, place: Place) -> int:
        """From the last transaction if the slot still has it. Gives the slot's position."""
        self._check(db, slot, place)
        self._link.run(
            f"START_REPLICATION SLOT {slot} LOGICAL {format_lsn(place.last)} "
            f"(proto_version '1', publication_names '{slot}')"
        )
        return self._check(db, slot, place)  # Only now can nobody else move it.

    def next(self, seconds: float) -> Message | None:
        try:
            while data := self._link.read(seconds):
                if (message := decode(data)) is not None:
                    if type(message) is Keepalive and message.wants_reply:
                        self._report()
                    return message
        except Refused as error:
            raise Broken(f"the server cannot send the slot's changes ({error})") from None
        if data is not None:
            raise Unavailable("PostgreSQL has ended the stream of changes")
        return None

    def confirm(self, position: int) -> None:
        """Lets the server discard its log before the position."""
        if position > self._confirmed:
            self._confirmed = position
            self._report()

    def keep_alive(self) -> None:
        """The reply says how far the server has read, which a busy one does not tell unasked."""
        if time.monotonic() > self._reported + 1:
            self._report(wants_reply=True)

    def _report(self, *, wants_reply: bool = False) -> None:
        self._reported = time.monotonic()
        now = int((time.time() - _YEAR_2000) * 1e6)
        self._link.write(_STATUS.pack(b"r", *[self._confirmed] * 3, now, wants_reply))

    @staticmethod
    def _check(db: Connection, slot: str, place: Place) -> int:
        if (confirmed := confirmed_of(db, slot)) is None:
            raise Broken(f"the slot {slot} is gone, as happens in a fail-over or a restore")
        if confirmed > place.position:
            raise Broken(
                f"the slot {slot} is at {format_lsn(confirmed)}, past the "
                f"{format_lsn(place.position)} that was published: it was created anew, or "
                "somebody else has read from it"
            )
        if parse_lsn(db.run("SELECT pg_current_wal_lsn()")[0]) < place.position:
            raise Broken("the server's log ends before what was published: it was restored")
        return confirmed
