"""The columns that a topic's recorded schema stands for, as `schemas.py` gives for its type."""

import pyarrow as pa

from gazette.message.record.document import Schema
from gazette.message.record.schemas import any_of, choices, fields_of, kind_of

_SCALARS: dict[str, pa.DataType] = {
    "boolean": pa.bool_(),
    "integer": pa.int64(),
    "number": pa.float64(),
    "byte": pa.binary(),
    "date": pa.date32(),
    "decimal": pa.decimal128(38, 18),
}


def recorded_schema(schema: Schema) -> pa.Schema:
    return pa.schema({name: _arrow_type(field) for name, field in fields_of(schema).items()})


def _arrow_type(schema: Schema) -> pa.DataType:
    """What no column type fits is a string of its JSON."""
    members = [choice for choice in choices(schema) if kind_of(choice) != "null"]
    if members and all(member.get("properties") for member in members):
        return pa.struct(recorded_schema(any_of(members)))
    kinds = {_of_choice(member) for member in members}
    if kinds == {pa.int64(), pa.float64()}:
        return pa.float64()
    return kinds.pop() if len(kinds) == 1 else pa.string()


def _of_choice(choice: Schema) -> pa.DataType:
    kind = kind_of(choice)
    if kind == "date-time":
        return pa.timestamp("us", None if choice.get("x-zone") is False else "UTC")
    if kind == "array" and "prefixItems" not in choice:
        return pa.list_(_arrow_type(choice["items"]))
    if "additionalProperties" in choice:
        is_numbered = kind_of(choice.get("propertyNames", {})) == "integer"
        values = _arrow_type(choice["additionalProperties"])
        return pa.map_(pa.int64() if is_numbered else pa.string(), values)
    return _SCALARS.get(kind, pa.string())
