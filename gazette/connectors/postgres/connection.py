"""A connection on which nothing waits without a deadline, and every value is text.

It uses psycopg's layer over libpq, which can stream from a slot. psycopg2's replication cursor will
not do: it confirms positions to the server by itself, ahead of what has been committed.
"""

import select
import time
from collections.abc import Mapping
from typing import Any

import msgspec
import psycopg
from psycopg import pq

from gazette.connectors.postgres.values import BUILT_IN, SETTINGS, Convert, array_of
from gazette.errors import DataError, Unavailable

_ANSWER_SECONDS = 20
_DEFAULTS = {
    "connect_timeout": "10",
    "keepalives_idle": "15",
    "keepalives_interval": "5",
    "tcp_user_timeout": "60000",
    "target_session_attrs": "primary",
}
_SESSION = {
    **SETTINGS,
    "row_security": "off",  # A policy that would hide rows is then an error.
    "jit": "off",
    "statement_timeout": "0",
    "lock_timeout": "0",
    "transaction_timeout": "0",
    "idle_session_timeout": "0",
    "idle_in_transaction_session_timeout": "0",
}
# Lost connections, conflicts, lack of resources, objects in use, and shutdowns.
_PASSING = ("08", "23505", "40", "53", "55006", "55P03", "57")


class Refused(DataError):
    """The server's answer to a statement, where trying again will not help."""

    def __init__(self, text: str, code: str = "") -> None:
        super().__init__(text)
        self.code = code


class Connection:
    def __init__(self, settings: Mapping[str, Any], *, replication: bool = False) -> None:
        ours = {"client_encoding": "UTF8", "replication": "database" if replication else "false"}
        try:
            self._connection = psycopg.connect(**{**_DEFAULTS, **settings, **ours}, autocommit=True)
        except psycopg.OperationalError as error:
            raise Unavailable(" ".join(str(error).split())) from None
        self._pq = self._connection.pgconn
        self._escaping = pq.Escaping(self._pq)
        self._last: pq.abc.PGresult | None = None
        self._converters = dict(BUILT_IN)
        pairs = ", ".join(f"('{name}', '{value}')" for name, value in _SESSION.items())
        try:
            self.run(
                f"SELECT set_config(name, value, false) FROM (VALUES {pairs}) s (name, value) "
                "WHERE current_setting(name, true) IS NOT NULL"
            )
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._connection.close()

    def literal(self, text: str) -> str:
        return self._escaping.escape_literal(text.encode()).decode()

    def identifier(self, name: str) -> str:
        return self._escaping.escape_identifier(name.encode()).decode()

    def run(self, statement: str) -> list[str]:
        """The first row of the answer, if it has one."""
        self.send(statement)
        if (row := self.answer(_ANSWER_SECONDS)) is None:
            raise Unavailable(f"PostgreSQL has not answered for {_ANSWER_SECONDS} s")
        return row

    def record(self, query: str) -> Any:
        """The first row by its columns' names, or None."""
        row = self.run(f"SELECT to_json(answer) FROM ({query}) answer")
        return msgspec.json.decode(row[0]) if row else None

    def send(self, statement: str) -> None:
        self._last = None
        self._pq.send_query(statement.encode())
        self._flush()

    def answer(self, seconds: float) -> list[str] | None:
        """As `run`, for what was sent, or None if that takes longer. A COPY is only begun."""
        deadline = time.monotonic() + seconds
        while True:
            while self._pq.is_busy():
                if not self._receive(deadline):
                    return None
            if (result := self._pq.get_result()) is None:
                return _row_of(self._last)
            if result.status in (pq.ExecStatus.COPY_OUT, pq.ExecStatus.COPY_BOTH):
                return []
            self._last = result
            # After a refusal the connection is of use again, once it has been read to the end.
            if isinstance(error := _error_of(result), Unavailable):
                raise error

    def read(self, seconds: float) -> bytes | None:
        """The next piece of a COPY. None if it takes longer, and empty once the COPY has ended."""
        deadline = time.monotonic() + seconds
        while True:
            size, data = self._pq.get_copy_data(1)
            if size > 0:
                return bytes(data)
            if size < 0:
                if self.answer(_ANSWER_SECONDS) is None:
                    raise Unavailable(f"PostgreSQL has not answered for {_ANSWER_SECONDS} s")
                return b""
            if not self._receive(deadline):
                return None

    def write(self, data: bytes) -> None:
        self._pq.put_copy_data(data)
        self._flush()

    def converter(self, type_oid: int) -> Convert:
        """For the values of a type, which may be a domain or an array."""
        if type_oid not in self._converters:
            row = self.run(
                "SELECT t.typbasetype, coalesce(e.oid, 0) FROM pg_type t LEFT JOIN pg_type e "
                "ON e.oid = t.typelem AND e.typarray = t.oid AND e.typdelim = ',' "
                f"WHERE t.oid = {type_oid}"
            )
            base, element = map(int, row or "00")
            self._converters[type_oid] = (
                self.converter(base)
                if base
                else array_of(self.converter(element))
                if element
                else str
            )
        return self._converters[type_oid]

    def _receive(self, deadline: float) -> bool:
        if not self._is_ready(select.POLLIN, deadline - time.monotonic()):
            return False
        self._pq.consume_input()
        return True

    def _flush(self) -> None:
        while self._pq.flush():
            if not self._is_ready(select.POLLOUT, _ANSWER_SECONDS):
                raise Unavailable(f"PostgreSQL has read nothing for {_ANSWER_SECONDS} s")

    def _is_ready(self, event: int, seconds: float) -> bool:
        poll = select.poll()
        poll.register(self._pq.socket, event)
        return bool(poll.poll(max(seconds, 0) * 1000))


def _row_of(result: pq.abc.PGresult | None) -> list[str]:
    if result is not None and (error := _error_of(result)):
        raise error
    if result is None or not result.ntuples:
        return []
    return [(result.get_value(0, at) or b"").decode() for at in range(result.nfields)]


def _error_of(result: pq.abc.PGresult) -> Exception | None:
    if result.status != pq.ExecStatus.FATAL_ERROR:
        return None
    code = (result.error_field(pq.DiagnosticField.SQLSTATE) or b"08").decode()
    text = " ".join(result.error_message.decode(errors="replace").split())
    return Unavailable(text) if code.startswith(_PASSING) else Refused(text, code)
