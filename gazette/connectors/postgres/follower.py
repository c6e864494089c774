"""Turns a slot's messages into the changes that have not been published yet. It does no I/O."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from msgspec.structs import replace

from gazette.connectors.postgres import pgoutput as pg
from gazette.connectors.postgres.cursor import Key, Moment, Place
from gazette.connectors.postgres.values import Convert
from gazette.errors import DataError

# A transaction within both is published in one piece.
MOST_CHANGES = 10_000
MOST_BYTES = 4 << 20


class Broken(DataError):
    """The slot cannot go on from what has been published."""


class Change(NamedTuple):
    """With neither key, it is a truncate."""

    moment: Moment
    number: int
    """In its transaction, from 1."""
    old_key: Key | None = None
    new_key: Key | None = None
    row: dict[str, Any] = {}  # noqa: RUF012
    unchanged: tuple[str, ...] = ()
    """The columns whose values in `row` are still to be filled in."""


class Follower:
    """`confirmed` is where the slot is. The stream starts there or at `place.last`, if later."""

    def __init__(
        self,
        place: Place,
        confirmed: int,
        table: int,
        key: tuple[str, ...],
        wanted: Collection[str] | None,
        converter: Callable[[int], Convert],
    ) -> None:
        self.place = place
        """After the changes that `take` would give."""
        self.stop: int | None = None
        """Feed nothing more once the position has reached this."""
        self.is_full = False
        self.partitions: set[int] = set()
        """Those that the server has named, as it does before the first change to each."""
        self._table, self._key, self._wanted, self._converter = table, key, wanted, converter
        # A database that was restored has other transactions at the places that we have passed.
        self._awaits_last = place.time is not None and confirmed <= place.last
        self._moment: Moment | None = None
        self._seen = 0
        self._ready: list[Change] = []
        self._open: list[Change] = []
        self._ready_bytes = self._open_bytes = 0
        self._relation = pg.Relation(table, [])
        self._columns: list[tuple[int, str, Convert]] = []
        self._key_at: list[int] = []
        self._identifies = False

    @property
    def has_changes(self) -> bool:
        return bool(self._ready)

    def take(self) -> list[Change]:
        """A truncate is always the last."""
        ready, self._ready, self._ready_bytes, self.is_full = self._ready, [], 0, False
        return ready

    def feed(self, message: pg.Message) -> None:
        match message:
            case pg.Write():
                if message.table == self._table and (moment := self._if_new()):
                    self._open.append(self._change(moment, message))
                    if len(self._open) > MOST_CHANGES or self._open_bytes > MOST_BYTES:
                        self._settle(is_full=True)
            case pg.Begin():
                if self._awaits_last and message != (self.place.last, self.place.time):
                    raise _restored()
                self._awaits_last = False
                self._moment, self._seen = Moment(*message), 0
                if self.stop is not None and message.lsn >= self.stop:
                    self._reach(self.stop)
            case pg.Commit():
                self._settle(is_full=False)
                self._moment = None
                self._reach(message.end)
            case pg.Keepalive() if self._moment is None:
                self._reach(message.end)
            case pg.Relation() if message.table == self._table:
                self._learn(message)
            case pg.Relation():
                self.partitions.add(message.table)
            case pg.Truncate() if self._table in message.tables and (moment := self._if_new()):
                self._open.append(Change(moment, self._seen))
                self._settle(is_full=True)

    def _if_new(self) -> Moment | None:
        if (moment := self._moment) is None:
            raise DataError("PostgreSQL sent a change outside of any transaction")
        self._seen += 1
        if moment.lsn == self.place.last and self._seen <= self.place.done:
            return None
        if moment.lsn < self.place.position:
            raise _restored()
        return moment

    def _settle(self, *, is_full: bool) -> None:
        if self._open:
            moment = self._open[0].moment
            self.place = Place(self.place.position, moment.lsn, moment.time, self._seen)
            self._ready += self._open
            self._ready_bytes += self._open_bytes
            self._open, self._open_bytes = [], 0
        self.is_full = (
            is_full or len(self._ready) > MOST_CHANGES // 8 or self._ready_bytes > MOST_BYTES // 8
        )

    def _reach(self, lsn: int) -> None:
        if self._awaits_last and lsn > self.place.last:
            raise _restored()
        if (lsn := min(lsn, self.stop or lsn)) > self.place.position:
            self.place = replace(self.place, position=lsn)

    def _learn(self, relation: pg.Relation) -> None:
        self._relation = relation
        self._columns = [
            (at, field.name, self._converter(field.type))
            for at, field in enumerate(relation.fields)
            if self._wanted is None or field.name in self._wanted or field.name in self._key
        ]
        places = {field.name: at for at, field in enumerate(relation.fields)}
        self._key_at = [places[name] for name in self._key if name in places]
        self._identifies = all(relation.fields[at].identifies for at in self._key_at)

    def _change(self, moment: Moment, write: pg.Write) -> Change:
        if any(each is not None and len(each) != len(self._relation.fields) for each in write[1:]):
            raise DataError("PostgreSQL sent a row that does not fit its table")
        old_key = None if write.old is None else self._key_of(write.old, write.old)
        if write.new is None:
            self._open_bytes += sum(map(len, old_key or ()))
            return Change(moment, self._seen, old_key)
        row: dict[str, Any] = {}
        unchanged = []
        for at, name, convert in self._columns:
            if isinstance(cell := write.new[at], str):
                row[name] = convert(cell)
                self._open_bytes += len(cell)
            else:
                row[name] = None
                if cell is not None:
                    unchanged.append(name)
        new_key = self._key_of(write.new, write.old)
        return Change(moment, self._seen, old_key, new_key, row, tuple(unchanged))

    def _key_of(self, cells: list[pg.Cell], old: list[pg.Cell] | None) -> Key:
        values = [
            old[at] if old and cells[at] is pg.Unchanged.VALUE else cells[at] for at in self._key_at
        ]
        key = tuple(value for value in values if isinstance(value, str))
        if len(key) != len(self._key) or (old is not None and not self._identifies):
            raise Broken(f"the table's replica identity was for a time not {', '.join(self._key)}")
        return key


def _restored() -> Broken:
    return Broken("the server's log is not the one that was published from: it was restored")
