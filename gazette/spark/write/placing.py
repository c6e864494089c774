"""The partition of each row: the one that Client.publish picks for the same message."""

import contextlib
import secrets
from collections.abc import Collection, Sequence
from typing import Any

import msgspec
import pyarrow as pa

from gazette.errors import InvalidInput
from gazette.message.record.document import Schema
from gazette.message.record.schemas import SPELT_FREELY, kinds_of
from gazette.message.record.validation import type_of
from gazette.spark.columns.names import respellings


def key_columns(key: str, columns: Sequence[str]) -> list[str]:
    is_one = key.lower() in map(str.lower, columns)
    names = [key] if is_one else [name.strip() for name in key.split(",")]
    spelt = respellings(names, columns)
    return [spelt.get(name, name) for name in names]


def check_key(key: Sequence[str], columns: pa.Schema, defaulted: Collection[str]) -> None:
    for name in key:
        if name in columns.names:
            if not _fits_a_key(kind := columns.field(name).type):
                raise InvalidInput(
                    f"the key {name!r} is a {kind}; cast it to a string, binary or integer, "
                    "a date, or a struct of those"
                )
        elif name not in defaulted:
            known = ", ".join(columns.names)
            raise InvalidInput(f"the key {name!r} is not among the columns: {known}")


def keys_of(
    batch: pa.RecordBatch, key: Sequence[str], fields: dict[str, Schema], *, is_given: bool
) -> list[Any]:
    parts = [_part(batch, name, fields.get(name, {})) for name in key]
    keys = parts[0] if len(parts) == 1 else list(zip(*parts, strict=True))
    for name, part in zip(key, parts, strict=True):
        if name in batch.schema.names and batch.column(name).null_count:
            if is_given:
                raise InvalidInput(f"the key {name!r} is null in a row; filter or fill such rows")
            # If the type allows that, the row has no key, so no partition is wrong for it.
            pairs = zip(part, keys, strict=True)
            keys = [secrets.token_bytes(8) if value is None else each for value, each in pairs]
    return keys


def _part(batch: pa.RecordBatch, name: str, field: Schema) -> list[Any]:
    if name not in batch.schema.names:
        return [_as_key(msgspec.convert(field["default"], type_of(field)))] * batch.num_rows
    column = batch.column(name)
    values: list[Any] = column.to_pylist()
    if pa.types.is_string(column.type) and kinds_of(field) & SPELT_FREELY:
        with contextlib.suppress(msgspec.ValidationError):  # The type's own check names it.
            return msgspec.convert(values, list[type_of(field) | None])  # type: ignore[misc,no-any-return]
    return list(map(_as_key, values)) if column.type.num_fields else values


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
