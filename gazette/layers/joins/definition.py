"""The public class, which checks its settings and picks an engine."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

from gazette.consumer.callbacks import check_callable, lending
from gazette.consumer.timers.layer import Settings, Sources
from gazette.consumer.timers.microseconds import micros_in
from gazette.errors import InvalidInput
from gazette.layers.event_settings import Field, OnLate
from gazette.layers.joins.interval import IntervalJoin
from gazette.layers.joins.joining import Joining, JoinSettings
from gazette.layers.joins.latest import LatestJoin
from gazette.message.values import leading_key

if TYPE_CHECKING:
    from gazette.consumer.transaction import Transaction
    from gazette.message.topic import Topic
    from gazette.store.contract import Table

L = TypeVar("L")
R = TypeVar("R")


class Join(JoinSettings, Generic[L, R]):
    """Calls `on_match(txn, left, right)` for messages of two sources that have the same key.

    With `within`, for every pair at most that far apart in event time. If `how` is "left", also
    for each left message that has no match, with None; if it is "outer", for those of both sides.
    Without `within`, once for each left message, with the latest right one at or before its time,
    or None if there is none.
    """

    def __init__(
        self,
        name: str,
        left: Topic[L],
        right: Topic[R],
        *,
        time: Field,
        on_match: Callable[[Transaction[Any], L, Any], Awaitable[None] | None],
        idle: timedelta | None,
        within: timedelta | None = None,
        how: Literal["inner", "left", "outer"] = "inner",
        grace: timedelta = timedelta(),
        max_ahead: timedelta | None = None,
        on_late: OnLate | None = None,
    ) -> None:
        super().__init__(
            name,
            time=time,
            key=None,
            grace=grace,
            idle=idle,
            sources=(left, right),
            max_ahead=max_ahead,
            on_late=on_late,
        )
        if left is right or left.key is None or right.key is None:
            raise InvalidInput(f"{self!r} needs two different topics, each with a key")
        self._left, self._right = left, right
        check_callable(on_match, f"the on_match of {self!r}")
        self._on_match = lending(on_match)
        self._within = None
        if within is not None:
            self._within = micros_in(within, f"the interval of {self!r}", zero=True)
        if how not in ("inner", "left", "outer"):
            raise InvalidInput(
                f'the how of {self!r} must be "inner", "left" or "outer", not {how!r}'
            )
        if how == "outer" and within is None:
            raise InvalidInput(f"{self!r} is an outer join, so give it within")
        self._how = how
        kind = "latest join" if within is None else "interval join"
        self._layout, self._older_layouts = f"{kind} 3", (f"{kind} 1", f"{kind} 2")

    def _settings(self, sources: Sources) -> Settings:
        sides = {"left": self._left.name, "right": self._right.name, "within": self._within or 0}
        return super()._settings(sources) | {"sides": sides | {"how": self._how}}

    def _conflict(self, before: Settings, now: Settings) -> str | None:
        old = (now | before)["sides"]
        if self._left.name == old["right"] or self._right.name == old["left"]:
            return "its left and right have changed places"
        # A shorter interval finds all that it needs. For a longer one, rows go too soon.
        # In an outer join, a message that has been matched must find its partner when it expires.
        change = (self._within or 0) - old["within"]
        if change > 0 or (change and old.get("how", "inner") != "inner"):
            was, wanted = (timedelta(microseconds=s["within"]) for s in (old, now["sides"]))
            return f"its within was {was} and is now {wanted}"
        return super()._conflict(before | {"sides": now["sides"]}, now)

    def _key_of_row(self, name: bytes, row: bytes) -> bytes | None:
        # Deadlines stay in both halves. One whose row has gone does nothing.
        start = 1 if name[:1] in b"LRlnr" else 2 if name[:1] == b"a" else 0
        return leading_key(name[start:]) if start else None

    def _open(self, table: Table, sources: Sources) -> Joining:
        for topic in (self._left, self._right):
            if topic not in sources.topics.values():
                raise InvalidInput(f"{self!r} joins {topic!r}, which this shard does not read")
        return (LatestJoin if self._within is None else IntervalJoin)(self, table, sources)
