"""Joins each left message with the latest right one."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from gazette.consumer.timers.layer import GoOn, Sources
from gazette.consumer.timers.schedule import pack_time, unpack_time
from gazette.layers.cells import Budget, Cells
from gazette.layers.joins.joining import Joining, JoinSettings, Partners
from gazette.layers.sorter import Event
from gazette.layers.watermarks import NEVER
from gazette.message.values import key_text, unpack_value

if TYPE_CHECKING:
    from gazette.consumer.transaction import Transaction
    from gazette.store.contract import Table


class LatestJoin(Joining):
    """A row under `n` holds the time and the message of each key's latest right side."""

    def __init__(self, layer: JoinSettings, table: Table, sources: Sources) -> None:
        super().__init__(layer, table, sources)
        self._budget = Budget()
        self._latest = Cells(table, b"n", self._budget, partial=bool(table.scan(b"n", b"o", 1)))
        self._latest.pack = lambda state: pack_time(state[0]) + self.right.freeze(state[1])
        self._latest.unpack = lambda row: (unpack_time(row[:8]), self.right.revive(row[8:])[0])
        self._reached = -NEVER

    def handle(self, txn: Transaction[Any], events: list[Event], go_on: GoOn) -> int:
        limit = self.latest_credible(txn)
        for done, event in enumerate(events, 1):
            latest_at, latest = self._latest.find(event.key) or (event.at, None)
            if self._reached <= event.at >= latest_at:
                self._reached = event.at
            else:
                if latest_at > limit:  # It would hide every later one.
                    latest_at, latest = event.at, None
                self._reached = max(event.at if self._reached > limit else self._reached, latest_at)
                if event.at < self._reached:
                    self.warn_of(event, self._reached)
            if event.lane.packing is self.left:
                self.match(txn, event, [latest if latest_at <= event.at else None])
                if not go_on():
                    return done
            elif event.at > limit:
                self.left_out.count("ahead", event.lane.track, event.at)
            elif latest_at <= event.at:
                self._latest.fresh[event.key] = event.at, event.message
        return len(events)

    def on_deadline(self, txn: Transaction[Any], key: bytes, idle: bool) -> None:
        """It sets none."""

    def rematch(self, txn: Transaction[Any], event: Event, partners: Partners) -> None:
        self.match(txn, event, partners)

    def adopt(self, name: bytes, row: bytes) -> None:
        key, at = key_text(unpack_value(name[1:])), unpack_time(row[:8])
        if (found := self._latest.find(key)) is None or found[0] <= at:
            self._latest.fresh[key] = at, row[8:]

    def flush(self, txn: Transaction[Any]) -> None:
        self._latest.write(None)
        if self._budget.is_exceeded(len(self._latest.clean)):
            self._latest.evict()
        super().flush(txn)
