"""What a shard's state depends on. The store records it, and code that differs is refused."""

import logging
from collections.abc import Callable

import msgspec

from gazette.consumer.setup.advice import stray_layers
from gazette.consumer.setup.partitioning import (
    Partitioning,
    moved_keys,
    moved_ranges,
    partitioning_of,
)
from gazette.consumer.setup.wiring import Wiring
from gazette.consumer.shard import Shard
from gazette.consumer.tables import VersionedTable
from gazette.consumer.timers.layer import Settings, layers_of
from gazette.consumer.timers.scheduler import Scheduler
from gazette.errors import DataError
from gazette.protocol.consumer_pb2 import Checkpoint
from gazette.store.contract import Store

_log = logging.getLogger(__name__)

_ROW = b"record"


class _Record(msgspec.Struct):
    sources: dict[str, Partitioning] = {}
    layers: dict[str, Settings] = {}


class Assumptions:
    """A store without a record adopts those of the code that it meets."""

    def __init__(
        self,
        wiring: Wiring,
        shard: Shard,
        store: Store,
        restored: Checkpoint,
        scheduler: Scheduler,
    ) -> None:
        self._store = store
        self._scheduler = scheduler
        self._on_state: Callable[[], object] | None = wiring.on_state
        self._table = VersionedTable(store, shard.id, "assumptions", "assumptions 1")
        for advice in stray_layers(
            wiring, set(scheduler.layers) - {*layers_of(wiring.application)}
        ):
            _log.warning("%s", advice)  # Made in __init__, so the start could not see them.
        found = self._table.rows.get(_ROW)
        before = _Record() if found is None else msgspec.json.decode(found, type=_Record)
        now = _Record(partitioning_of(wiring), scheduler.resume(before.layers))
        is_split = not shard.key_range.is_whole
        if any(source.read_through for source in restored.sources.values()):
            if is_split and (
                reason := moved_ranges(before.sources, now.sources, has_state=self._holds_state())
            ):
                raise DataError(f"shard {shard.id} cannot go on: {reason}")
            reason = moved_keys(before.sources, now.sources)
            if reason and self._holds_state():
                raise DataError(f"shard {shard.id} cannot go on: {reason}")
            if reason and store.external:
                _log.warning(
                    "shard %s goes on, which is right only if all shards share its database's "
                    "rows. If they do not: %s",
                    *(shard.id, reason),
                )
            self._look_for_state()
        is_keyed = any(s.mapping != "random" for s in now.sources.values())
        matters = found or now.layers or is_keyed or is_split
        has_tables = type(store).table is not Store.table
        self._unwritten = now if matters and has_tables and now != before else None

    def stamp(self) -> None:
        """Before each commit, so that no state is ever stored without its record."""
        if self._unwritten is not None:
            self._table.stamp()
            self._table.rows.put(_ROW, msgspec.json.encode(self._unwritten))
            self._unwritten = None
        self._look_for_state()

    def _look_for_state(self) -> None:
        if self._on_state is not None and self._holds_state():
            self._on_state()
            self._on_state = None

    def _holds_state(self) -> bool:
        """That other shards cannot reach. They may well share the rows of a remote database."""
        store = self._store
        return not (store.external or store._is_blank()) or self._scheduler.holds_state()
