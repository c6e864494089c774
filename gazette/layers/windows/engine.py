"""What every engine does with a window."""

from __future__ import annotations

import logging
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

from gazette.consumer.callbacks import check_ran
from gazette.consumer.timers.layer import Sources
from gazette.consumer.timers.microseconds import datetime_of
from gazette.layers.event_work import EventTimeWork
from gazette.layers.watermarks import Track
from gazette.layers.windows.window import Window, make_window

if TYPE_CHECKING:
    from gazette.consumer.transaction import Transaction
    from gazette.layers.windows.settings import WindowSettings
    from gazette.store.contract import Table

_log = logging.getLogger(__name__)

_bound = lru_cache(maxsize=256)(datetime_of)


class Engine(EventTimeWork):
    """A shard's open windows."""

    layer: WindowSettings[Any]

    def __init__(self, layer: WindowSettings[Any], table: Table, sources: Sources) -> None:
        super().__init__(layer, table, sources)
        self._key_types: dict[str, type] = {}  # Of each topic's first message.
        if len({track.topic for track in self.tracks.values()}) > 1:
            for track in self.tracks.values():
                track.key_of = partial(self._first_key, track, track.key_of)

    def _first_key(self, track: Track, key_of: Callable[[Any], Any], message: Any) -> Any:
        """Unlike a join, windows give their keys back, so they keep 7 and "7" apart."""
        key, track.key_of = key_of(message), key_of
        kind = type(self.layer._checked(key))
        for topic, other in self._key_types.items():
            if other is not kind:
                _log.warning(
                    "%r has keys of type %s from %s and of type %s from %s, which never share a "
                    "window; if they should, give it a key= that returns one type",
                    *(self.layer, other.__name__, topic, kind.__name__, track.topic.name),
                )
        self._key_types[track.topic.name] = kind
        return key

    @contextmanager
    def noting_keys(self, keys: list[object]) -> Iterator[None]:
        def noting(key_of: Callable[[Any], Any], message: Any) -> Any:
            keys.append(key := key_of(message))
            return key

        plain = {track: track.key_of for track in self.tracks.values()}
        for track, key_of in plain.items():
            track.key_of = partial(noting, key_of)
        try:
            yield
        finally:
            for track, key_of in plain.items():
                track.key_of = key_of

    @abstractmethod
    def current(self, key: Any) -> list[Window[Any]]:
        """In order of their ends. Writes nothing."""

    @abstractmethod
    def trim(self) -> None:
        """Empty the cache if it is too large. Only while nothing is unwritten."""

    def bounds(self, start: int, end: int) -> tuple[datetime, datetime]:
        first, last = _bound(start), _bound(end)
        if (zone := self.layer._zone) is not None:
            return first.astimezone(zone), last.astimezone(zone)
        return first, last

    def window(self, key: Any, start: int, end: int, value: Any, idle: bool = False) -> Window[Any]:
        first, last = self.bounds(start, end)
        return make_window(key, first, last, value, idle)

    def report_update(self, txn: Transaction[Any], window: Window[Any]) -> None:
        assert self.layer._on_update is not None
        if (result := self.layer._on_update(txn, window)) is not None:
            check_ran(result, f"the on_update of {self.layer!r}")

    def report_close(self, txn: Transaction[Any], window: Window[Any]) -> None:
        if (on_close := self.layer._on_close) is not None:
            try:
                if (result := on_close(txn, window)) is not None:
                    check_ran(result, f"the on_close of {self.layer!r}")
            except Exception as error:
                error.add_note(f"while {self.layer!r} closed a window of the key {window.key!r}")
                raise
