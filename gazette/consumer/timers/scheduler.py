"""A shard's timers and layers, together."""

from __future__ import annotations

import dataclasses
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from gazette.consumer.application import Application
from gazette.consumer.tables import VersionedTable
from gazette.consumer.timers.layer import (
    GoOn,
    Layer,
    Settings,
    Sources,
    TimedWork,
    is_open,
    layers_of,
    table_name,
)
from gazette.consumer.timers.timers import (
    OLDER_TIMERS_LAYOUTS,
    TIMERS_LAYOUT,
    Timers,
    key_of_timer,
)
from gazette.consumer.transaction import Scheduling, Transaction, context_of
from gazette.errors import DataError, InvalidInput

if TYPE_CHECKING:
    from gazette.consumer.ownership.division import Division
    from gazette.consumer.ownership.tables import KeyOfRow
    from gazette.store.contract import Store, Table

_SAMPLED_ROWS = 200

# By the store's id, as stores need not be hashable. A scheduler keeps its store alive.
_of_store: weakref.WeakValueDictionary[int, Scheduler] = weakref.WeakValueDictionary()


class Scheduler:
    def __init__(
        self,
        application: Application[Any, Any],
        store: Store,
        shard_id: str,
        sources: Sources,
        division: Division,
        on_timer: Callable[[Transaction[Any], Any], object] | None = None,
    ) -> None:
        """`on_timer` is called in place of the application's own."""
        self._store, self._shard_id, self._sources = store, shard_id, sources
        self.undo = sources.undo
        self._title = type(application).__name__
        self._handles_timers = type(application).on_timer is not Application.on_timer
        self._timers_table = VersionedTable(
            store, shard_id, "timers", TIMERS_LAYOUT, OLDER_TIMERS_LAYOUTS
        )
        rows, owners = division.divide(
            "timers", self._timers_table.rows, key_of_timer, "the timers", is_known=False
        )
        fire = on_timer or application.on_timer
        self._timers = Timers(rows, sources.undo, fire, "on_timer", owners)
        # What only `owner_key` can divide, by the name that an error would use.
        self._unowned: dict[str, tuple[Table, KeyOfRow]] = {}
        if self._handles_timers or self._timers.wake_at is not None:
            self._unowned["its timers"] = rows, key_of_timer
        self._layer_tables: dict[Layer, VersionedTable] = {}
        self.works: dict[Layer, TimedWork] = {}
        for layer in layers_of(application):
            name = table_name(layer.name)
            if layer._layout is not None:
                table = VersionedTable(store, shard_id, name, layer._layout, layer._older_layouts)
                self._layer_tables[layer] = table
            rows, own = store.table(name), sources
            if layer._layout is not None and not layer._is_copy:
                is_known = layer._has_topics_keys(division.topics)
                rows, owners = division.divide(
                    name, rows, layer._key_of_row, repr(layer), is_known=is_known
                )
                own = dataclasses.replace(sources, owners=owners)
                if not is_known:
                    self._unowned[repr(layer)] = rows, layer._key_of_row
            self.works[layer] = layer._open(rows, own)
        self._all = [*self.works.values()]
        self.unowned_works = [w for layer, w in self.works.items() if repr(layer) in self._unowned]
        self.rounds = 0
        """How often something has been due."""
        self.followers = [work for layer, work in self.works.items() if layer._ordered]
        """Those that have watermarks."""
        # Over history, a timer would fire before the message that cancels it had been read.
        if sources.listening_since is not None:
            self._all.append(self._timers)
        self._turn = 0
        _of_store[id(store)] = self

    @property
    def remarks(self) -> str:
        """For the shard's status. Any thread may ask."""
        return "; ".join(work.remark for work in self._all if work.remark)

    @property
    def layers(self) -> list[Layer]:
        return list(self.works)

    def resume(self, recorded: Mapping[str, Settings]) -> dict[str, Settings]:
        """Refuse layers that would misread or abandon their rows. Returns what to record now."""
        settings = {}
        for layer, work in self.works.items():
            before, now = recorded.get(layer.name, {}), layer._settings(self._sources)
            if before.get("dropped") and not now.get("dropped"):
                self._refuse_if_open(layer.name, "it is only partly dropped")
            elif conflict := layer._conflict(before, now):
                self._refuse_if_open(layer.name, conflict)
            settings[layer.name] = now | work.resume(before)
        for name in sorted(recorded.keys() - settings.keys()):
            self._refuse_if_open(name, f"{self._title} no longer has a layer of that name")
        return settings

    def holds_state(self) -> bool:
        """Asked at each commit until true, so without layers it reads nothing from the store."""
        has_timers = self._timers.wake_at is not None
        own = (table for layer, table in self._layer_tables.items() if not layer._is_copy)
        return has_timers or any(is_open(table.rows) for table in own)

    def needing_owners(self) -> list[str]:
        return list(self._unowned)

    def sample_keys(self) -> list[bytes]:
        """Some that `owner_key` would be asked about."""
        found = (
            key_of(*entry)
            for table, key_of in self._unowned.values()
            for start in (b"h", b"s", b"w")
            for entry in table.scan(start, None, _SAMPLED_ROWS)
        )
        return [key for key in found if key is not None]

    def changed_keys(self) -> Iterator[str | bytes]:
        for work in (*self.works.values(), self._timers):
            yield from work.changed_keys()

    def _refuse_if_open(self, name: str, reason: str) -> None:
        if is_open(self._store.table(table_name(name))):
            raise DataError(
                f"shard {self._shard_id} holds open state of the layer {name!r}, but {reason}. "
                "Put it back as it was, and give any new layer another name. Then, to drain the "
                "old one, add nothing more to it (windows need idle= to close); or, to discard "
                f"its state, replace it with the attribute gazette.Dropped({name!r})"
            )

    def set_timer(self, key: Any, at: int) -> None:
        if not self._handles_timers:
            raise InvalidInput(f"{self._title} sets a timer, so it must define on_timer(txn, key)")
        self._timers.set(key, at)

    def cancel_timer(self, key: Any) -> None:
        self._timers.cancel(key)

    def of(self, layer: Layer) -> TimedWork:
        try:
            return self.works[layer]
        except KeyError:
            raise InvalidInput(
                f"{layer!r} must be an attribute of {self._title}, set in the class or in __init__"
            ) from None

    def retry(self, txn: Transaction[Any], layer: str, parked: bytes, attempt: int) -> None:
        works = [work for one, work in self.works.items() if one.name == layer]
        if not works:
            raise DataError(
                f"{self._title} no longer has the layer {layer!r}, which failed on this"
            )
        works[0].retry(txn, parked, attempt)

    @property
    def wake_at(self) -> int | None:
        return min((at for work in self._all if (at := work.wake_at) is not None), default=None)

    def work(self, now: int, begin: Callable[[], Transaction[Any]], go_on: GoOn) -> None:
        """Do what is due while `go_on` allows. Whoever is cut short goes last the next time."""
        for _ in self._all:
            work = self._all[self._turn]
            self._turn = (self._turn + 1) % len(self._all)
            if work.is_due(now):
                txn = begin()
                self.rounds += 1
                while work.step(txn, now, go_on):
                    if not go_on():
                        return
        self._turn = 0

    def flush(self, txn: Transaction[Any]) -> None:
        """Before a commit. A store that never held a timer is left as it is."""
        for work in (*self.works.values(), self._timers):
            work.flush(txn)
        if self._timers.wake_at is not None:
            self._timers_table.stamp()
        for table in self._layer_tables.values():
            table.stamp()


def scheduler_of(source: Transaction[Any] | Store) -> Scheduling:
    """Of the shard that a handler's transaction, or a query's store, belongs to."""
    if isinstance(source, Transaction):
        return context_of(source).scheduler
    if (scheduler := _of_store.get(id(source))) is None:
        raise InvalidInput(f"expected a transaction or a running shard's store, not {source!r}")
    return scheduler
