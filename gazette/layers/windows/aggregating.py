"""What the engines for built-in aggregates share. They take a message in at once, unsorted."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from gazette.consumer.timers.layer import Sources
from gazette.layers.cells import Budget
from gazette.layers.windows.aggregates import bind
from gazette.layers.windows.combiners import Shelf
from gazette.layers.windows.engine import Engine

if TYPE_CHECKING:
    from gazette.layers.windows.settings import WindowSettings
    from gazette.store.contract import Table


class Aggregating(Engine):
    def __init__(self, layer: WindowSettings[Any], table: Table, sources: Sources) -> None:
        super().__init__(layer, table, sources)
        assert layer._aggregate is not None
        self.combiner = bind(layer._aggregate, Shelf(table, self.undo))
        self.combine = self.combiner.step
        self.budget = Budget()
        self.is_strict = not layer._admits_open
        self.has_updates = layer._on_update is not None
        self.shelves = self.combiner.grows and not self.has_updates
        """An update needs the whole state, which must then not be read from rows each time."""

    def merged(self, states: list[Any]) -> Any:
        return states[0] if len(states) == 1 else self.combiner.merge(states)
