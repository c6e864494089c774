"""Keeps what a layer failed on after `consume` had returned.

The rest of that `consume` has taken effect. So a redrive gives the message to the layer alone.
"""

import msgspec

from gazette.consumer.tables import VersionedTable
from gazette.store.contract import Store

Entries = list[tuple[str, bytes]]
"""The name of each layer that failed, and what it needs to try again."""

_decode = msgspec.msgpack.Decoder(tuple[int, Entries]).decode


class Parking:
    """A letter's row has its last settled attempt, which no later letter may repeat."""

    def __init__(self, store: Store, shard_id: str) -> None:
        self._table = VersionedTable(store, shard_id, "parked", "parked messages 1")

    def put(self, row: bytes, layer: str, parked: bytes) -> int:
        """Returns the least attempt that a new letter may have."""
        settled, entries = self._read(row)
        self._table.stamp()
        self._table.rows.put(row, msgspec.msgpack.encode((settled, [*entries, (layer, parked)])))
        return settled + 1

    def take(self, row: bytes, attempt: int) -> Entries:
        if entries := self._read(row)[1]:
            self._table.rows.put(row, msgspec.msgpack.encode((attempt, [])))
        return entries

    def _read(self, row: bytes) -> tuple[int, Entries]:
        found = self._table.rows.get(row)
        return (0, []) if found is None else _decode(found)
