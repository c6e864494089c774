"""Arrow to JSON lines, split by partition. Values take the form that Client.publish gives them."""

import secrets
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gazette.errors import InvalidInput
from gazette.message.partitions import Partitions
from gazette.spark.columns.json_decoding import check_column_types


def check_columns(schema: pa.Schema, key: str | None, uuid_field: str) -> None:
    check_column_types(schema)
    for name in schema.names:
        if name.lower() == uuid_field.lower():
            raise InvalidInput(f"column {name} would hide each message's own UUID; rename it")
        if schema.names.count(name) > 1:
            raise InvalidInput(f"two columns are named {name}; rename one")
    if key is None:
        return
    for name in key_columns(key, schema.names):
        if name not in schema.names:
            known = ", ".join(schema.names)
            raise InvalidInput(f"the key {name!r} is not among the columns: {known}")
        if not _fits_a_key(kind := schema.field(name).type):
            raise InvalidInput(
                f"the key {name!r} is a {kind}; cast it to a string, binary or integer, a date, "
                "or a struct of those"
            )


def key_columns(key: str, columns: list[str]) -> list[str]:
    return [key] if key in columns else [name.strip() for name in key.split(",")]


def _fits_a_key(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind) or pa.types.is_list(kind):
        return all(_fits_a_key(kind.field(i).type) for i in range(kind.num_fields))
    tests = ("is_string", "is_binary", "is_integer", "is_date", "is_timestamp")
    return any(getattr(pa.types, test)(kind) for test in tests)


def _as_key(value: Any) -> Any:
    """Structs and arrays are what a tuple is in Spark."""
    if isinstance(value, dict | list):
        return tuple(map(_as_key, value.values() if isinstance(value, dict) else value))
    return value


class JsonEncoder:
    def __init__(self, columns: list[str], partitions: Partitions[Any], key: str | None) -> None:
        # A column's name can be any text, so the fields have names of their own.
        names = {f"field_{i}": column for i, column in enumerate(columns)}
        self._row = msgspec.defstruct("Row", list(names), rename=names, gc=False)
        self._encoder = msgspec.json.Encoder()
        self._partitions = partitions
        self._key = key

    def encode(self, batch: pa.RecordBatch) -> Iterator[tuple[str, bytes]]:
        """Each journal with its lines, which keep their order."""
        for name, column in zip(batch.schema.names, batch.columns, strict=True):
            _check_finite(name, column)
        indexes = self._partition_of_each_row(batch)
        batch = batch.take(np.argsort(indexes, kind="stable"))
        rows = list(map(self._row, *map(_python_values, batch.columns)))
        begin = 0
        for index, count in enumerate(np.bincount(indexes).tolist()):
            if count:
                lines = self._encoder.encode_lines(rows[begin : begin + count])
                yield self._partitions.journals[index], lines
                begin += count

    def _partition_of_each_row(self, batch: pa.RecordBatch) -> NDArray[np.intp]:
        if self._key is None:
            count = len(self._partitions.journals)
            first = secrets.randbelow(count)
            return np.arange(first, first + batch.num_rows, dtype=np.intp) % count
        parts = []
        for name in key_columns(self._key, batch.schema.names):
            if (column := batch.column(name)).null_count:
                raise InvalidInput(f"the key {name!r} is null in a row; filter or fill such rows")
            values = column.to_pylist()
            parts.append(list(map(_as_key, values)) if column.type.num_fields else values)
        keys = parts[0] if len(parts) == 1 else list(zip(*parts, strict=True))
        return np.array(self._partitions.indexes_for_keys(keys), np.intp)


def _python_values(column: pa.Array) -> list[Any]:
    values: list[Any]
    if _holds_map(column.type):  # Asking for dicts slows every other type down.
        values = column.to_pylist(maps_as_pydicts="strict")
    else:
        values = column.to_pylist()
    return values


def _holds_map(kind: pa.DataType) -> bool:
    children = (kind.field(i).type for i in range(kind.num_fields))
    return pa.types.is_map(kind) or any(map(_holds_map, children))


def _check_finite(name: str, values: pa.Array) -> None:
    """JSON has no NaN or infinity, and the encoder would write null in their place."""
    if pa.types.is_floating(values.type):
        if pc.any(pc.invert(pc.is_finite(values))).as_py():
            raise InvalidInput(f"column {name} has a NaN or an infinity, which JSON cannot hold")
    elif pa.types.is_struct(values.type):
        for child in values.flatten():
            _check_finite(name, child)
    elif pa.types.is_map(values.type):
        _check_finite(name, values.items)
    elif pa.types.is_list(values.type):
        _check_finite(name, values.flatten())
