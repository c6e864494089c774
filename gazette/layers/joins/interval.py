"""Joins the messages that are at most `within` apart.

A message expires when event time has moved more than that past it. In an outer join, one that
found no match when it came is *alone*. When it expires, it is reported unless one has come since.
"""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Any

from gazette.consumer.timers.layer import GoOn, Sources
from gazette.consumer.timers.schedule import pack_time, unpack_time
from gazette.errors import DataError
from gazette.layers.joins.joining import Joining, JoinSettings, Partners
from gazette.layers.joins.sides import Side
from gazette.layers.sorter import Event
from gazette.layers.watermarks import NEVER
from gazette.message.values import key_text, pack, pack_value, unpack, unpack_value

if TYPE_CHECKING:
    from gazette.consumer.transaction import Transaction
    from gazette.store.contract import Table

_REACHED = b"p\0reached"
_GROUP_RUNS = 256


class IntervalJoin(Joining):
    """The sides own `L` and `R`. A row under `g` lists runs that are deleted together, and one
    under `a` has a message that is alone. Each has a deadline of its name, so `a` goes first.
    """

    def __init__(self, layer: JoinSettings, table: Table, sources: Sources) -> None:
        super().__init__(layer, table, sources)
        self._within = layer._within or 0
        left, right = Side(table, b"L", self.left), Side(table, b"R", self.right)
        self._sides = {self.left: (left, right), self.right: (right, left)}
        self._outer = {"inner": (), "left": (left,), "outer": (left, right)}[layer._how]
        self._alone: dict[bytes, Event] = {}  # Not yet written.
        self._reached = self._saved = unpack_time(table.get(_REACHED) or pack_time(-NEVER))
        self._silent_until = -NEVER

    def handle(self, txn: Transaction[Any], events: list[Event], go_on: GoOn) -> int:
        within, deadlines, sides = self._within, self.deadlines, self._sides
        for done, event in enumerate(events):
            at, key = event.at, event.key
            if not self._reached <= at < deadlines.floor:
                if not self.pass_deadlines(txn, max(at, self._reached), go_on):
                    return done
                if at < self._reached:
                    self.warn_of(event, self._reached)
                    for side in sides[self.left]:
                        side.cut(self._reached - within)
            self._reached = at
            own, other = sides[event.lane.packing]
            if partners := other.between(key, at - within, at + within):
                self._match_and_keep(txn, event, partners)
                if not go_on():
                    return done + 1
                continue
            own.add(key, at, event.message)
            if own in self._outer:
                self._alone[name := _alone_at(own, key, at) + event.arrival] = event
                deadlines.add(name, at + within + 1)
        return len(events)

    def on_deadline(self, txn: Transaction[Any], key: bytes, idle: bool) -> None:
        self._reached = max(self._reached, self.passed)
        if key[:1] == b"g":
            left, right = self._sides[self.left]
            for name in unpack(self._take(key) or b""):
                (left if name[:1] == left.name else right).delete(name)
        elif key[:1] == b"a":
            if (event := self._alone.pop(key, None)) is None:
                if (row := self._take(key)) is None:
                    return
                event = self.held.event_of(unpack(row))
            own, other = self._sides[event.lane.packing]
            at = event.at
            if own in self._outer and not other.between(event.key, at, at + self._within):
                self.match(txn, event, [None])

    def rematch(self, txn: Transaction[Any], event: Event, partners: Partners) -> None:
        if partners == [None]:
            self.match(txn, event, partners)
            return
        oldest, other = self._reached - self._within, self._sides[event.lane.packing][1]
        if event.at < oldest:
            raise DataError(
                f"{self.layer!r} has moved more than its interval past this message, so it has "
                "forgotten what the message would match"
            )
        low, known = max(oldest, event.at - self._within), Counter(partners)
        for partner in map(
            other.packing.freeze, other.between(event.key, low, event.at + self._within)
        ):
            known[partner] -= 1
            if known[partner] < 0:
                partners.append(partner)
        self._match_and_keep(txn, event, partners)

    def adopt(self, name: bytes, row: bytes) -> None:
        # After the key and the time come a rank of 0 or 1, a journal, a zero and a count.
        rank = max(name.rfind(byte, 0, -9) for byte in (0, 1))
        key, at = key_text(unpack_value(name[1 : rank - 8])), unpack_time(name[rank - 8 : rank])
        self._sides[self.left if name[:1] == b"l" else self.right][0].add(key, at, row)

    @property
    def reach(self) -> int:
        return max(super().reach, self._silent_until)

    def survey(self, now: int) -> int | None:
        """Once all sources have been idle for the interval, nothing more can be matched."""
        look_at, self._silent_until = super().survey(now), -NEVER
        if self._outer and self.horizon == NEVER:
            tracks = self.tracks.values()
            if (look_at := max(map(self.idle_at, tracks)) + self._within) <= now:
                self._silent_until = max(track.newest for track in tracks) + self._within + 1
                return None
        return look_at

    def rest(self, look_at: int | None) -> int | None:
        self._reached = max(self._reached, self.reach)
        return None if self.deadlines.soonest() is None and self.soonest() is None else look_at

    def flush(self, txn: Transaction[Any]) -> None:
        self._write_alone()
        # Those that are alone and due at this very moment may still look for a match.
        oldest = self._reached - self._within - 1
        runs = sorted(run for side in self._sides[self.left] for run in side.write(oldest))
        for start in range(0, len(runs), _GROUP_RUNS):
            times, names = zip(*runs[start : start + _GROUP_RUNS], strict=True)
            self.table.put(group := b"g" + names[0][:1] + names[0][-8:], pack(names))
            self.deadlines.add(group, times[-1] + self._within + 1)
            self.wake()
        if self._reached != self._saved:
            self._saved = self._reached
            self.table.put(_REACHED, pack_time(self._reached))
        super().flush(txn)

    def _match_and_keep(self, txn: Transaction[Any], event: Event, partners: Partners) -> None:
        if not self.match(txn, event, partners):
            return
        key, at, (own, other) = event.key, event.at, self._sides[event.lane.packing]
        own.add(key, at, event.message)
        if at < other.newest and other in self._outer:
            # Later ones have overtaken it. It expires before they would look for it.
            self._write_alone()
            start, end = (_alone_at(other, key, at + after + 1) for after in (0, self._within))
            for name, _ in self.table.scan(start, end):
                self.table.delete(name)

    def _write_alone(self) -> None:
        for name, event in self._alone.items():
            self.table.put(name, pack(self.held.record_of(event)))
        self._alone.clear()

    def _take(self, name: bytes) -> bytes | None:
        row = self.table.get(name)
        self.table.delete(name)
        return row


def _alone_at(side: Side, key: str, at: int) -> bytes:
    return b"a" + side.name + pack_value(key) + pack_time(at)
