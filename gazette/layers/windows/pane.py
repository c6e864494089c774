"""A pane holds, for each key, the state of the messages that count in one run of windows."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import chain, repeat
from operator import itemgetter
from typing import Any

from gazette.layers.cells import Budget, Cells, pack_keys
from gazette.message.values import pack, pack_value, text_bytes, unpack, unpack_value
from gazette.store.contract import Table
from gazette.store.owners import Owners

Entry = tuple[bytes, int, Any, Any]
"""A packed key, a number for its pane, the key and its state."""

_PAGE = 1024
_PACKED = itemgetter(0)


class Pane(Cells):
    """Its keys are rows under `s` and its serial. The row of `d` and its serial describes it."""

    __slots__ = ("end", "first", "last", "open_until", "owners", "saved", "serial", "start")

    def __init__(
        self,
        table: Table,
        budget: Budget,
        serial: int,
        row: list[int],
        *,
        stored: bool,
        owners: Owners | None = None,
    ) -> None:
        super().__init__(table, b"s" + serial.to_bytes(8), budget, partial=stored)
        self.serial = serial
        self.owners = owners
        # The ends of its first and last windows, and the bounds of the next one to close.
        self.first, self.last, self.start, self.end, self.open_until = row[:5]
        self.saved = row if stored else None

    @property
    def row(self) -> list[int]:
        return [self.first, self.last, self.start, self.end, self.open_until]

    @property
    def name(self) -> bytes:
        return b"d" + self.prefix[1:]

    def __lt__(self, other: Pane) -> bool:
        """The order of merging, on which sums of floats depend."""
        return (self.last, self.first, self.serial) < (other.last, other.first, other.serial)

    def entries(self, cursor: bytes, number: int) -> Iterator[Entry]:
        """Those past the cursor, in order. If it is `partial`, it must have been written."""
        if self.partial:
            return (
                (name[9:], number, unpack_value(name[9:]), unpack_value(row))
                for name, row in self._rows(cursor, _PAGE)
            )
        states = self.clean | self.fresh
        found = sorted(zip(pack_keys(states), repeat(number), states, states.values()), key=_PACKED)
        return iter(found[bisect_right(found, cursor, key=_PACKED) :])

    def remove_all(self, entries: list[Entry]) -> None:
        """Keys whose last window has closed. It need not have them."""
        for packed, _, key, _ in entries:
            self.remove(key, packed)

    def delete(self) -> None:
        """Once all its keys have been removed, or if none is stored."""
        self.fresh, self.clean = {}, {}
        if self.saved is not None:
            self._table.delete(self.name)

    def _rows(self, cursor: bytes, page: int) -> Iterator[tuple[bytes, bytes]]:
        start = self.prefix + cursor + b"\0" if cursor else self.prefix
        while rows := self._table.scan(start, b"s" + (self.serial + 1).to_bytes(8), page):
            yield from rows
            start = rows[-1][0] + b"\0"


class PagedPane(Pane):
    """Many keys that one transaction brought. It is written once, and nothing of it is cached.

    A row has a page of packed keys and their states, and is named for its last key. Both halves of
    a split keep it whole, and `owners` says which of those keys to leave out.
    """

    __slots__ = ()

    @property
    def row(self) -> list[int]:
        return [*super().row, 1]

    def fill(self, states: dict[Any, Any]) -> None:
        """The states must be such as `are_whole`."""
        self.partial = True
        entries = sorted(zip(pack_keys(states), states.values(), strict=True), key=_PACKED)
        for start in range(0, len(entries), _PAGE):
            keys, values = zip(*entries[start : start + _PAGE], strict=True)
            self._table.put(self.prefix + keys[-1], pack((keys, values)))

    def find(self, key: Any) -> Any:
        if not self._is_own(key):
            return None
        packed, end = pack_value(key), b"s" + (self.serial + 1).to_bytes(8)
        for _, row in self._table.scan(self.prefix + packed, end, 1):
            keys, states = unpack(row)
            if keys[place := bisect_left(keys, packed)] == packed:
                return states[place]
        return None

    def entries(self, cursor: bytes, number: int) -> Iterator[Entry]:
        def read(row: tuple[bytes, bytes]) -> Iterator[Entry]:
            keys, states = unpack(row[1])
            start = bisect_right(keys, cursor)
            return zip(
                keys[start:], repeat(number), map(unpack_value, keys[start:]), states[start:]
            )

        found = chain.from_iterable(map(read, self._rows(cursor, 4)))
        return found if self.owners is None else (e for e in found if self._is_own(e[2]))

    def remove_all(self, entries: list[Entry]) -> None:
        """The cursor hides them until the pane is deleted."""

    def delete(self) -> None:
        for name, _ in self._rows(b"", 16):
            self._table.delete(name)
        super().delete()

    def _is_own(self, key: Any) -> bool:
        return self.owners is None or self.owners.holds(text_bytes(key))


def is_page(name: bytes, row: bytes) -> bool:
    """Of a row under `s`: whether it is a paged pane's."""
    keys = unpack(row)[0] if row[:1] == b"\x92" else None
    return isinstance(keys, list) and keys[-1:] == [name[9:]]


def are_whole(states: list[Any]) -> bool:
    """Whether they hold only 64-bit integers, which merge to the same however they are grouped."""
    kinds = set(map(type, states))
    if kinds == {int}:
        return bool(min(states) >= -(1 << 63) and max(states) < 1 << 63)
    return kinds == {list} and all(are_whole(list(part)) for part in zip(*states, strict=True))
