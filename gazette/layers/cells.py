"""Each key's working state as an object, written once for each commit that changes it."""

from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

from gazette.message.values import UNFIT, pack, pack_value, unpack_value
from gazette.store.contract import Table
from gazette.store.head import write_all

CACHE_BYTES = 64 << 20
"""Roughly what one layer of one shard keeps in memory from one transaction to the next."""

_ENTRY_BYTES = 300
_BYTES_PER_STORED_BYTE = 6
_PLAIN = frozenset({type(None), bool, int, float, str, bytes, list})


class Budget:
    """Estimates the memory of cached state from the sizes of its rows."""

    def __init__(self) -> None:
        self._rows = self._bytes = 0

    def note(self, size: int, rows: int = 1) -> None:
        self._rows += rows
        self._bytes += size

    def is_exceeded(self, entries: int) -> bool:
        each = _ENTRY_BYTES + _BYTES_PER_STORED_BYTE * self._bytes // max(1, self._rows)
        if self._rows > 2 * entries:  # Rows grow, so older sizes count for less.
            self._rows, self._bytes = self._rows // 2, self._bytes // 2
        return entries * each > CACHE_BYTES


class Cells:
    """The rows that are named `prefix` and then a packed key. No state is None."""

    __slots__ = ("_budget", "_table", "clean", "fresh", "pack", "partial", "prefix", "unpack")

    def __init__(self, table: Table, prefix: bytes, budget: Budget, *, partial: bool) -> None:
        self._table = table
        self._budget = budget
        self.prefix = prefix
        self.pack: Callable[[Any], bytes] = pack_value
        self.unpack: Callable[[bytes], Any] = unpack_value
        self.fresh: dict[Any, Any] = {}
        """What the next commit must write. It hides `clean`."""
        self.clean: dict[Any, Any] = {}
        """Of keys that have a row."""
        self.partial = partial
        """Whether there may be rows that `clean` lacks."""

    def find(self, key: Any) -> Any:
        state = self.fresh.get(key)
        if state is None:
            state = self.clean.get(key)
        if state is None and self.partial:
            row = self._table.get(self.prefix + pack_value(key))
            return None if row is None else self.load(key, row)
        return state

    def load(self, key: Any, row: bytes) -> Any:
        self._budget.note(len(row))
        state = self.clean[key] = self.unpack(row)
        return state

    def remove(self, key: Any, packed: bytes) -> None:
        self.fresh.pop(key, None)
        if self.clean.pop(key, None) is not None or self.partial:
            self._table.delete(self.prefix + packed)

    def write(self, prepare: Callable[[Any, bytes], None] | None) -> None:
        """`prepare` is given each state and its packed key first."""
        keys, states = pack_values(self.fresh), list(self.fresh.values())
        if prepare is not None:
            for state, packed in zip(states, keys, strict=True):
                prepare(state, packed)
        rows: list[Any] = (
            pack_values(states) if self.pack is pack_value else list(map(self.pack, states))
        )
        write_all(self._table, [self.prefix + packed for packed in keys], rows)
        self._budget.note(sum(map(len, rows)), len(rows))
        self.clean.update(self.fresh)
        self.fresh.clear()

    def evict(self) -> None:
        """After `write`."""
        if self.clean:
            self.clean, self.partial = {}, True


def pack_values(values: Collection[Any]) -> list[bytes]:
    """`pack_value` of each. Most are such as msgpack keeps exactly without its help."""
    level = values
    while (kinds := set(map(type, level))) <= _PLAIN:
        if list not in kinds:
            with suppress(*UNFIT):
                return list(map(pack, values))
            break
        level = [item for value in level if type(value) is list for item in value]
    return list(map(pack_value, values))
