"""The keys and values of a `State`, or of a RocksDB store's own, as rows."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from gazette.consumer.ownership.division import Division
from gazette.consumer.ownership.keys import spelt
from gazette.consumer.tables import VersionedTable
from gazette.consumer.timers.layer import Sources, table_name
from gazette.errors import DataError, InvalidInput
from gazette.layers.state import State
from gazette.message.keys import AnyKey, key_bytes, typed_key
from gazette.spark.state.values import column_type, converter
from gazette.store.contract import Store
from gazette.store.undo import UndoLog

_ROWS = 4096
_UNFIT = (pa.ArrowException, ArithmeticError, AttributeError, TypeError, ValueError)


@dataclass(frozen=True)
class Keys:
    state: State[Any] | None
    """Without one, the store's own keys in `family`."""
    family: str
    prefix: AnyKey | None
    key_type: Any
    value_type: Any
    """Without one, values are their JSON."""

    def columns(self) -> pa.Schema:
        key = column_type(self.key_type or str)
        return pa.schema({"key": key, "value": column_type(self.value_type or str)})

    def batches(self, store: Store, division: Division) -> Iterator[pa.RecordBatch]:
        columns = self.columns()
        to_key = converter(columns.field("key").type)
        to_value = converter(columns.field("value").type, is_json=self.value_type is None)

        def batch_of(entries: list[tuple[bytes, Any]]) -> pa.RecordBatch:
            try:
                keys = [to_key(self._typed(key)) for key, _ in entries]
                values = [to_value(value) for _, value in entries]
                return pa.record_batch([keys, values], schema=columns)
            except _UNFIT as error:
                for entry in entries if len(entries) > 1 else ():
                    batch_of([entry])
                raise DataError(
                    f"the key {spelt(entries[0][0])!r} or its value fits no column: {error}"
                ) from None

        entries = self._of_state(store, division) if self.state else self._of_store(store)
        while page := list(itertools.islice(entries, _ROWS)):
            yield batch_of(page)

    def _typed(self, key: bytes) -> Any:
        if self.key_type is not None:
            return typed_key(key, self.key_type)
        if isinstance(text := spelt(key), bytes):
            raise ValueError("it is not UTF-8; give key_type=bytes")
        return text

    def _of_state(self, store: Store, division: Division) -> Iterator[tuple[bytes, Any]]:
        state, shard = self.state, division.keys.shard_id
        assert state is not None and state._layout is not None
        name = table_name(state.name)
        stored = VersionedTable(store, shard, name, state._layout, state._older_layouts).rows
        is_known = state._has_topics_keys(division.topics)
        own, _ = division.divide(name, stored, state._key_of_row, repr(state), is_known=is_known)
        values = state._open(own, Sources({}, None, lambda _: False, shard, UndoLog(), None))
        for key, cell in values.scan(b"" if self.prefix is None else key_bytes(self.prefix)):
            yield key, state._read(spelt(key), cell)

    def _of_store(self, store: Any) -> Iterator[tuple[bytes, Any]]:
        if not hasattr(store, "family_names"):
            raise InvalidInput(f"it has a {_kind_of(store)}, and so no keys of its own to read")
        if self.family not in (families := ["default", *store.family_names]):
            raise InvalidInput(f"it has no family {self.family!r}, only {', '.join(families)}")
        prefix = b"" if self.prefix is None else key_bytes(self.prefix)
        yield from store.family(self.family).scan(prefix, type=self.value_type)


def _kind_of(store: Store) -> str:
    return type(store).__name__.replace("Copy", "Store")
