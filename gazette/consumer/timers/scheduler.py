"""A shard's timers and layers, together."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from gazette.consumer.application import Application
from gazette.consumer.tables import VersionedTable
from gazette.consumer.timers.layer import Layer, Sources, TimedWork, layers_of
from gazette.consumer.timers.timers import TIMERS_LAYOUT, Timers
from gazette.errors import InvalidInput

if TYPE_CHECKING:
    from gazette.consumer.transaction import Transaction
    from gazette.store.contract import Store


class Scheduler:
    def __init__(
        self,
        application: Application[Any, Any],
        store: Store,
        shard_id: str,
        sources: Sources,
    ) -> None:
        self._title = type(application).__name__
        self._handles_timers = type(application).on_timer is not Application.on_timer
        self._timers_table = VersionedTable(store, shard_id, "timers", TIMERS_LAYOUT)
        self._timers = Timers(self._timers_table.rows, application.on_timer)
        self._layer_tables: list[VersionedTable] = []
        self._of_layer: dict[Layer, TimedWork] = {}
        for layer in layers_of(application):
            table = VersionedTable(store, shard_id, f"layer.{layer.name}", layer._layout)
            self._layer_tables.append(table)
            self._of_layer[layer] = layer._open(table.rows, sources)
        self._all = [*self._of_layer.values()]
        # Over history, a timer would fire before the message that cancels it had been read.
        if sources.listening_since is not None:
            self._all.append(self._timers)
        self._turn = 0

    def set_timer(self, key: str, at: int) -> None:
        if not self._handles_timers:
            raise InvalidInput(f"{self._title} sets a timer, so it must define on_timer(txn, key)")
        self._timers.set(key, at)

    def cancel_timer(self, key: str) -> None:
        self._timers.cancel(key)

    def of(self, layer: Layer) -> TimedWork:
        try:
            return self._of_layer[layer]
        except KeyError:
            raise InvalidInput(
                f"{layer!r} must be an attribute of {self._title}, set in the class or in __init__"
            ) from None

    @property
    def wake_at(self) -> int | None:
        return min((at for work in self._all if (at := work.wake_at) is not None), default=None)

    def work(
        self, now: int, begin: Callable[[], Transaction[Any]], go_on: Callable[[], bool]
    ) -> None:
        """Do what is due while `go_on` allows. Whoever is cut short goes last the next time."""
        for _ in self._all:
            work = self._all[self._turn]
            self._turn = (self._turn + 1) % len(self._all)
            if work.is_due(now):
                txn = begin()
                while work.step(txn, now):
                    if not go_on():
                        return
        self._turn = 0

    def stamp(self) -> None:
        """Before a commit. A store that never held a timer is left as it is."""
        if self._timers.wake_at is not None:
            self._timers_table.stamp()
        for table in self._layer_tables:
            table.stamp()
