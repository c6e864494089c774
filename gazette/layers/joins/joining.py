"""What both kinds of join share: calling `on_match`, its failures, and rows of older layouts."""

from __future__ import annotations

import logging
from abc import abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from gazette.consumer.callbacks import check_ran
from gazette.consumer.timers.layer import GoOn, Sources
from gazette.layers.event_time import EventTimeLayer
from gazette.layers.sorter import Event, Sorter
from gazette.layers.watermarks import NEVER

if TYPE_CHECKING:
    from gazette.consumer.transaction import Transaction
    from gazette.message.topic import Topic
    from gazette.store.contract import Table

_log = logging.getLogger(__name__)

_PAGE = 256

Partners = list[Any]
"""Kept messages of the other side, or one None for a message that has no match."""


class JoinSettings(EventTimeLayer):
    _left: Topic[Any]
    _right: Topic[Any]
    _on_match: Callable[[Transaction[Any], Any, Any], object]
    _within: int | None
    _how: str


class Joining(Sorter):
    layer: JoinSettings

    # Silence is no reason to forget what a later message may still match.
    ends_when_idle = False
    keys_as_text = True

    def __init__(self, layer: JoinSettings, table: Table, sources: Sources) -> None:
        super().__init__(layer, table, sources)
        self.left, self.right = self.packings[layer._left], self.packings[layer._right]
        self._on_match = layer._on_match
        self._overtaken = 0
        self._old_rows = self._read_old_rows(b"l")

    @abstractmethod
    def adopt(self, name: bytes, row: bytes) -> None:
        """Take over a row that layout 1 or 2 kept under `l` or `r`."""

    @abstractmethod
    def rematch(self, txn: Transaction[Any], event: Event, partners: Partners) -> None:
        """Of a message that has been redriven, with the partners that it had when it failed."""

    def rank(self, topic: Topic[Any]) -> bytes:
        return b"\0" if topic is self.layer._right else b"\1"

    def match(self, txn: Transaction[Any], event: Event, partners: Partners) -> bool:
        """False if it has become a dead letter."""
        if self.letters is None:
            try:
                self._call(txn, event, partners)
            except Exception as error:
                self.fail(txn, event, error)
        elif (failure := self.letters.attempt(self._call, txn, event, partners)) is not None:
            # By the time of a redrive, the join may have forgotten them.
            freeze = (self.right if event.lane.packing is self.left else self.left).freeze
            self.fail(
                txn, event, failure, [one if one is None else freeze(one) for one in partners]
            )
            return False
        return True

    def retry(self, txn: Transaction[Any], parked: bytes, attempt: int) -> None:
        event, partners = self.unpark(parked, attempt)
        if partners is None:
            super().retry(txn, parked, attempt)
            return
        while self._old_rows:
            self._adopt_page()
        self.rematch(txn, event, partners)
        self.wake()

    def warn_of(self, event: Event, reached: int) -> None:
        """Only an event from a source that was idle can be older than one already handled."""
        self._overtaken += 1
        if self._overtaken.bit_count() == 1:
            _log.warning(
                "%r had moved %gs past a message of %s while that source was idle, so matches "
                "may be missing or out of date (%d since it started); make its idle longer",
                *(self.layer, (reached - event.at) / 1e6, event.lane.track.topic.name),
                self._overtaken,
            )

    def soonest(self) -> int | None:
        return -NEVER if self._old_rows else super().soonest()

    def step(self, txn: Transaction[Any], now: int, go_on: GoOn) -> bool:
        if not self._old_rows:
            return super().step(txn, now, go_on)
        self._adopt_page()
        return True

    def _call(self, txn: Transaction[Any], event: Event, partners: Partners) -> None:
        is_left = (packing := event.lane.packing) is self.left
        thaw = (self.right if is_left else self.left).thaw
        for partner in partners:
            if (own := event.spare) is None:
                own = packing.thaw(event.message)
            event.spare, other = None, None if partner is None else thaw(partner)
            result = self._on_match(txn, own, other) if is_left else self._on_match(txn, other, own)
            if result is not None:
                check_ran(result, f"the on_match of {self.layer!r}")

    def _adopt_page(self) -> None:
        for name, row in self._old_rows:
            self.adopt(name, row)
            self.table.delete(name)
        self._old_rows = self._read_old_rows(self._old_rows[-1][0])

    def _read_old_rows(self, start: bytes) -> list[tuple[bytes, bytes]]:
        lefts = self.table.scan(start, b"m", _PAGE) if start < b"m" else []
        return lefts or self.table.scan(max(start, b"r"), b"s", _PAGE)
