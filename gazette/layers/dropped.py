"""Deletes the state of a layer that an application no longer wants."""

from typing import Any

from gazette.consumer.timers.layer import GoOn, Layer, Settings, Sources, TimedWork
from gazette.consumer.transaction import Transaction
from gazette.store.contract import Table

_PAGE = 256


class Dropped(Layer):
    """Stands in for the layer of this name, and deletes its state unreported.

    Once every shard has run with it, it may be removed, and the name is free again.
    """

    _layout = None

    def _open(self, table: Table, sources: Sources) -> TimedWork:
        return _Deletion(table)

    def _settings(self, sources: Sources) -> Settings:
        return {"dropped": True}


class _Deletion(TimedWork):
    def __init__(self, table: Table) -> None:
        self._table = table
        self._page = table.scan(b"", None, _PAGE)

    @property
    def wake_at(self) -> int | None:
        return 0 if self._page else None

    def is_due(self, now: int) -> bool:
        return bool(self._page)

    def step(self, txn: Transaction[Any], now: int, go_on: GoOn) -> bool:
        if not self._page:
            return False
        for key, _ in self._page:
            self._table.delete(key)
        self._page = self._table.scan(self._page[-1][0], None, _PAGE)
        return True
