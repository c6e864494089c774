"""Checks the settings of windows, and holds them for the engines."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from datetime import UTC, timedelta, tzinfo
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

from gazette.consumer.callbacks import check_callable, check_plain, lending
from gazette.consumer.timers.layer import Settings, Sources
from gazette.consumer.timers.microseconds import micros_in
from gazette.errors import InvalidInput
from gazette.layers.event_settings import Field, OnLate
from gazette.layers.event_time import EventTimeLayer
from gazette.layers.packing import Packing
from gazette.layers.windows.aggregates import Aggregates, check_aggregates, settings_of
from gazette.layers.windows.grids import CalendarGrid, EvenGrid, Grid
from gazette.layers.windows.window import Callback, Window

if TYPE_CHECKING:
    from gazette.consumer.transaction import Transaction
    from gazette.message.topic import Topic

A = TypeVar("A")

Length = timedelta | Literal["day", "week", "month", "quarter", "year"]

_MAX_OVERLAP = 1000
_DAYS = {"day": 1, "week": 7}
_MONTHS = {"month": 1, "quarter": 3, "year": 12}


class WindowSettings(EventTimeLayer, Generic[A]):
    _layout = "windows 3"

    def __init__(
        self,
        name: str,
        *,
        time: Field,
        value: type[A] | None = None,
        fold: Callable[[A, Any], A] | None = None,
        aggregate: Aggregates | None = None,
        on_close: Callable[[Transaction[Any], Window[A]], Awaitable[None] | None] | None = None,
        on_update: Callable[[Transaction[Any], Window[A]], None] | None = None,
        idle: timedelta | None,
        size: Length | None = None,
        step: Length | None = None,
        gap: timedelta | None = None,
        count: int | None = None,
        sliding: bool = False,
        zone: tzinfo | None = None,
        grace: timedelta = timedelta(),
        late: Literal["watermark", "closed"] | None = None,
        max_ahead: timedelta | None = None,
        on_late: OnLate | None = None,
        key: Field | None = None,
        sources: Sequence[Topic[Any]] | None = None,
    ) -> None:
        super().__init__(
            name,
            time=time,
            key=key,
            grace=grace,
            idle=idle,
            sources=sources,
            max_ahead=max_ahead,
            on_late=on_late,
        )
        self._fold, self._aggregate = fold, aggregate
        if aggregate is not None and value is None and fold is None:
            check_aggregates(aggregate, self)
        elif aggregate is None and value is not None and fold is not None:
            self._take_value(value)
        else:
            raise InvalidInput(f"give {self!r} either aggregate, or value and fold")
        check_plain(fold, f"the fold of {self!r}")
        check_plain(on_update, f"the on_update of {self!r}")
        # A count window closes inside `add`, which cannot wait.
        (check_callable if count is None else check_plain)(on_close, f"the on_close of {self!r}")
        self._on_close: Callback | None = lending(on_close)
        self._on_update: Callback | None = on_update
        if late not in (None, "watermark", "closed"):
            raise InvalidInput(
                f'the late of {self!r} must be "watermark" or "closed", not {late!r}'
            )
        self._admits_open = late == "closed" or (late is None and aggregate is not None)
        if zone is not None and not isinstance(zone, tzinfo):
            raise InvalidInput(f'the zone of {self!r} must be such as ZoneInfo("Europe/Berlin")')
        self._zone = zone
        self._grid: Grid | None = None
        self._gap = self._size = self._count = 0
        self._shape: Settings = {}
        self._kind = self._take_shape(size, step, gap, count, sliding)
        if aggregate is None and self._kind not in ("fixed", "session"):
            raise InvalidInput(f"{self!r} has {self._kind} windows, which need an aggregate")
        self._older_layouts = ("windows 2",)
        if aggregate is None and not isinstance(self._grid, CalendarGrid):
            self._older_layouts += (f"{self._kind} windows 1",)

    def _take_value(self, value: type[A]) -> None:
        self._initial = value
        try:
            self._packing = Packing(value, f"a value of {self!r}")
            self._packing.pack(value())
        except (TypeError, ValueError) as error:
            raise InvalidInput(
                f"the value of {self!r} must be a type that can be stored and needs no arguments, "
                f"such as int, dict[str, int] or a class with defaults, not {value!r}: {error}"
            ) from error

    def _take_shape(self, size: Any, step: Any, gap: Any, count: Any, sliding: bool) -> str:
        settings = {"size": size, "step": step, "gap": gap, "count": count}
        given = {name for name, value in settings.items() if value is not None}
        if sliding and given == {"size"}:
            if self._on_close is not None:
                raise InvalidInput(f"{self!r} slides, so it never closes; give it on_update")
            self._size = micros_in(size, f"the size of {self!r}")
            self._shape = {"size": str(size)}
            return "sliding"
        if not sliding and given == {"gap"}:
            self._gap = micros_in(gap, f"the gap of {self!r}")
            self._shape = {"gap": str(gap)}
            return "session"
        if not sliding and given == {"count"}:
            if type(count) is not int or count < 1:
                raise InvalidInput(f"the count of {self!r} must be 1 or more, not {count!r}")
            self._count, self._shape = count, {"count": count}
            return "count"
        if not sliding and given - {"step"} == {"size"}:
            self._take_grid(size, size if step is None else step)
            return "fixed"
        raise InvalidInput(
            f"give {self!r} either size, or size and step, or size and sliding, or gap, or count"
        )

    def _take_grid(self, size: Length, step: Length) -> None:
        (length, unit), (stride, step_unit) = (
            self._measure(size, "size"),
            self._measure(step, "step"),
        )
        zone = self._zone or (UTC if isinstance(size, str) or isinstance(step, str) else None)
        if unit != step_unit or not stride <= length <= stride * _MAX_OVERLAP:
            raise InvalidInput(f"the size of {self!r} must be 1 to {_MAX_OVERLAP:,} steps")
        if zone is None:
            self._grid = EvenGrid(length, stride)
        elif length % stride:
            raise InvalidInput(f"{self!r} follows a calendar, so its size must be whole steps")
        else:
            self._grid = CalendarGrid(zone, length // stride, **{unit: stride})
        self._shape = {
            name: f"{n} months" if unit == "months" else str(timedelta(microseconds=n))
            for name, n in (("size", length), ("step", stride))
        } | {"zone": str(zone)}

    def _measure(self, length: Any, what: str) -> tuple[int, str]:
        if isinstance(length, str):
            if length in _MONTHS:
                return _MONTHS[length], "months"
            if length not in _DAYS:
                names = ", ".join(map(repr, _DAYS | _MONTHS))
                raise InvalidInput(f"the {what} of {self!r} must be a timedelta or one of {names}")
            length = timedelta(days=_DAYS[length])
        return micros_in(length, f"the {what} of {self!r}"), "micros"

    def _settings(self, sources: Sources) -> Settings:
        value = {"aggregate": "a fold"} if self._aggregate is None else settings_of(self._aggregate)
        return {"kind": self._kind} | self._shape | value | super()._settings(sources)
