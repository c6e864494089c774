"""A pane holds, for each key, the state of the messages that count in one run of windows."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, compress
from typing import Any

from gazette.layers.cells import Budget, Cells, pack_values
from gazette.message.values import pack, pack_value, text_bytes, unpack, unpack_value
from gazette.store.contract import Table
from gazette.store.owners import Owners

Page = tuple[Sequence[bytes], Sequence[Any]]
"""Packed keys in order, and their states."""
Entry = tuple[bytes, Sequence[Any]]
"""A packed key, and its state in each pane that has it."""

_PAGE = 1024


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

    def pages(self, cursor: bytes) -> Iterator[Page]:
        """Of the keys past the cursor. If it is `partial`, it must have been written."""
        if not self.partial:
            return _in_pages(self.clean | self.fresh, cursor)
        return (
            ([name[9:] for name, _ in rows], [unpack_value(row) for _, row in rows])
            for rows in self._rows(cursor, _PAGE)
        )

    def remove_all(self, keys: dict[bytes, Any]) -> None:
        """By their packed forms: keys whose last window has closed. It need not have them."""
        if self.clean or self.partial:
            for packed, key in keys.items():
                self.remove(key, packed)
        elif fresh := self.fresh:
            for key in keys.values():
                fresh.pop(key, None)

    def delete(self) -> None:
        """Once all its keys have been removed, or if none is stored."""
        self.fresh, self.clean = {}, {}
        if self.saved is not None:
            self._table.delete(self.name)

    def _rows(self, cursor: bytes, page: int) -> Iterator[list[tuple[bytes, bytes]]]:
        start = self.prefix + cursor + b"\0" if cursor else self.prefix
        while rows := self._table.scan(start, b"s" + (self.serial + 1).to_bytes(8), page):
            yield rows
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
        for keys, values in _in_pages(states, b""):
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

    def pages(self, cursor: bytes) -> Iterator[Page]:
        for _, row in chain.from_iterable(self._rows(cursor, 4)):
            keys, states = unpack(row)
            start = bisect_right(keys, cursor)
            keys, states = keys[start:], states[start:]
            if self.owners is not None:
                own = list(map(self._is_own, map(unpack_value, keys)))
                keys, states = list(compress(keys, own)), list(compress(states, own))
            if keys:
                yield keys, states

    def remove_all(self, keys: dict[bytes, Any]) -> None:
        """The cursor hides them until the pane is deleted."""

    def delete(self) -> None:
        for name, _ in chain.from_iterable(self._rows(b"", 16)):
            self._table.delete(name)
        super().delete()

    def _is_own(self, key: Any) -> bool:
        return self.owners is None or self.owners.holds(text_bytes(key))


def entries_of(panes: list[Iterator[Page]]) -> Iterator[Entry]:
    """In order of key, and each key's states in the order of the panes. No page may be empty."""
    if len(panes) == 1:
        for keys, states in panes[0]:
            yield from zip(keys, zip(states), strict=True)
        return
    heads = [(page, pages) for pages in panes if (page := next(pages, None))]
    while heads:
        # Every pane has shown all of its keys up to this one.
        limit = min(keys[-1] for (keys, _), _ in heads)
        found: defaultdict[bytes, list[Any]] = defaultdict(list)
        unfinished = []
        for (keys, states), pages in heads:
            stop = bisect_right(keys, limit)
            for key, state in zip(keys[:stop], states, strict=False):
                found[key].append(state)
            if rest := (keys[stop:], states[stop:]) if stop < len(keys) else next(pages, None):
                unfinished.append((rest, pages))
        heads, keys = unfinished, sorted(found)
        yield from zip(keys, map(found.__getitem__, keys), strict=True)


def _in_pages(states: dict[Any, Any], cursor: bytes) -> Iterator[Page]:
    by_packed = dict(zip(pack_values(states), states.values(), strict=True))
    keys = sorted(by_packed)
    starts = range(bisect_right(keys, cursor), len(keys), _PAGE)
    pages = (keys[start : start + _PAGE] for start in starts)
    return ((page, list(map(by_packed.__getitem__, page))) for page in pages)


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
