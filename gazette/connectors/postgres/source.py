"""The class that users see."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from gazette.connectors.libraries import require
from gazette.connectors.polling import Polled
from gazette.connectors.postgres.cursor import Cursor
from gazette.connectors.postgres.follower import Broken
from gazette.connectors.postgres.messages import Messages
from gazette.connectors.source import Source
from gazette.errors import DataError, InvalidInput
from gazette.message.topic import Topic

if TYPE_CHECKING:
    from gazette.connectors.postgres.reader import Reader
    from gazette.consumer.shard import Shard
    from gazette.store.contract import Store

_SLOT = re.compile(r"[a-z_][a-z0-9_]{0,62}")


class PostgresSource(Source):
    """Publishes a table's rows as of one moment, and then each change to them, exactly once.

    `dsn` is a connection string or URL, and `table` is a name as SQL writes it. `slot` names the
    replication slot and the publication, which are created if need be.
    """

    cursor_type = Cursor

    _reader: Reader

    def __init__(
        self,
        name: str,
        *,
        into: Topic[Any],
        dsn: str,
        table: str,
        slot: str | None = None,
        standbys: int = 1,
        dead_letters: bool = False,
    ) -> None:
        super().__init__(
            name, into=into, interval=timedelta(0), standbys=standbys, dead_letters=dead_letters
        )
        require("psycopg", "postgres", "PostgresSource")
        if slot is None:
            slot = re.sub(r"[^a-z0-9]", "_", f"gazette_{name}".lower())[:63]
        self._table, self._slot = table, slot
        try:
            if not isinstance(table, str) or not table or "\0" in table:
                raise InvalidInput(f"table must be the name of one table, not {table!r}")
            if not isinstance(slot, str) or not _SLOT.fullmatch(slot):
                raise InvalidInput(
                    f"slot must be up to 63 small letters, digits or _, with no digit first, "
                    f"not {slot!r}"
                )
            self._settings = _settings_of(dsn)
            self._messages = Messages(into)
        except InvalidInput as error:
            raise InvalidInput(f"{self!r}: {error}") from None
        self.hide(self._settings.get("password"), self._settings.get("sslpassword"))

    def open(self, cursor: Cursor | None, /) -> None:
        from gazette.connectors.postgres.reader import Reader

        self._reader = Reader(self._settings, self._table, self._slot, self._messages)
        with self._with_remedy():
            self._reader.open(cursor)

    def poll(self, cursor: Cursor | None, /) -> Polled:
        with self._with_remedy():
            polled = self._reader.poll(cursor)
        self.remark = self._reader.remark
        return polled

    def committed(self, cursor: Cursor | None, /) -> None:
        self._reader.committed(cursor)

    def close(self) -> None:
        self.remark = ""
        self._reader.close()

    def _keep_alive(self) -> None:
        self._reader.keep_alive()

    def _revive(self, raw: bytes) -> object:
        raise DataError(
            "published late, a change might undo a newer one; update the row in PostgreSQL so "
            "that it is sent again, and discard this letter"
        )

    def _open_store(self, shard: Shard) -> Store:
        from gazette.store.rocksdb.store import RocksDBStore

        return RocksDBStore(shard)

    @contextmanager
    def _with_remedy(self) -> Iterator[None]:
        try:
            yield
        except Broken as error:
            slot = self._slot
            stem, number = re.findall(r"^(.*?)(?:_(\d+))?$", slot)[0]
            raise DataError(
                f"{error}, so changes may be missing. To go on, give the source "
                f'slot="{stem[:58]}_{int(number or 1) + 1}": it then compares the table with what '
                "it has published, and publishes the differences. Drop what is left of the old "
                f"slot with SELECT pg_drop_replication_slot('{slot}') and DROP PUBLICATION {slot}"
            ) from None


def _settings_of(dsn: str) -> dict[str, Any]:
    """No error quotes the text, as libpq's would: any part of it may be the password."""
    from psycopg import ProgrammingError
    from psycopg.conninfo import conninfo_to_dict

    try:
        settings: dict[str, Any] = conninfo_to_dict(dsn) if isinstance(dsn, str) else {"port": "?"}
    except (ProgrammingError, UnicodeError):
        settings = {"port": "?"}
    # An unescaped @ or / in a URL's password leaves the rest of it in one of these.
    is_split = "://" in str(dsn) and "@" in settings.get("host", "") + settings.get("dbname", "")
    if is_split or not re.fullmatch(r"[\d,]*", settings.get("port", "")):
        raise InvalidInput(
            "dsn must be like postgresql://user:password@host:5432/database, with any @, / or % of "
            "the password percent-encoded, or like host=... user=... password='...' dbname=..."
        )
    return settings
