"""The columns that a message type stands for. All are nullable, as old messages may lack one."""

from typing import Any

import pyarrow as pa
from msgspec import inspect

from gazette.errors import InvalidInput

_SCALARS: dict[type, pa.DataType] = {
    inspect.BoolType: pa.bool_(),
    inspect.IntType: pa.int64(),
    inspect.FloatType: pa.float64(),
    inspect.BytesType: pa.binary(),
    inspect.ByteArrayType: pa.binary(),
    inspect.DateType: pa.date32(),
    inspect.DecimalType: pa.decimal128(38, 18),
}


def type_schema(message_type: Any) -> pa.Schema:
    kind = _arrow_type(_describe(message_type), ())
    if not pa.types.is_struct(kind):
        raise InvalidInput(f"{message_type!r} declares no fields; give a schema, or infer one")
    return pa.schema(list(kind))


def _describe(annotation: Any) -> inspect.Type:
    try:
        return inspect.type_info(annotation)
    except (TypeError, NameError) as error:
        raise InvalidInput(f"cannot derive a schema from {annotation!r}: {error}") from None


def _arrow_type(info: inspect.Type, within: tuple[type, ...]) -> pa.DataType:
    """What no column type fits, such as Any or a type within itself, is a string of its JSON."""
    if isinstance(info, inspect.Metadata):
        return _arrow_type(info.type, within)
    if isinstance(info, inspect.DateTimeType):
        return pa.timestamp("us", None if info.tz is False else "UTC")
    if isinstance(info, inspect.BytesType | inspect.ByteArrayType) and within:
        config = next((c.model_config for c in within[::-1] if hasattr(c, "model_config")), None)
        if config is not None and config.get("ser_json_bytes") != "base64":
            return pa.string()  # Pydantic writes them as text.
    if isinstance(info, inspect.EnumType):
        return _of_values([member.value for member in info.cls])
    if isinstance(info, inspect.LiteralType):
        return _of_values(list(info.values))
    if isinstance(info, inspect.CollectionType):
        return pa.list_(_arrow_type(info.item_type, within))
    if isinstance(info, inspect.DictType):
        key = pa.int64() if isinstance(info.key_type, inspect.IntType) else pa.string()
        return pa.map_(key, _arrow_type(info.value_type, within))
    if isinstance(info, inspect.UnionType):
        members = [each for each in info.types if not isinstance(each, inspect.NoneType)]
        return _either([_arrow_type(member, within) for member in members])
    if (cls := getattr(info, "cls", None)) and cls not in within and (fields := _fields(info)):
        return pa.struct({name: _arrow_type(each, (*within, cls)) for name, each in fields.items()})
    return _SCALARS.get(type(info), pa.string())


def _fields(info: inspect.Type) -> dict[str, inspect.Type]:
    """By the names that they have in a journal."""
    if isinstance(info, inspect.CustomType):  # Perhaps a Pydantic model.
        declared = getattr(info.cls, "model_fields", {})
        return {
            field.serialization_alias or name: _describe(field.annotation)
            for name, field in declared.items()
        }
    if not isinstance(info, inspect.StructType | inspect.DataclassType | inspect.TypedDictType):
        return {}
    fields = {field.encode_name: field.type for field in info.fields}
    if isinstance(info, inspect.StructType):
        if info.array_like:
            return {}
        if info.tag_field:
            return {info.tag_field: _describe(type(info.tag))} | fields
    return fields


def _of_values(values: list[Any]) -> pa.DataType:
    return pa.int64() if all(type(value) is int for value in values) else pa.string()


def _either(kinds: list[pa.DataType]) -> pa.DataType:
    if len(set(kinds)) == 1:
        return kinds[0]
    if set(kinds) == {pa.int64(), pa.float64()}:
        return pa.float64()
    if not all(map(pa.types.is_struct, kinds)):
        return pa.string()
    fields: dict[str, list[pa.DataType]] = {}
    for field in (field for kind in kinds for field in kind):
        fields.setdefault(field.name, []).append(field.type)
    return pa.struct({name: _either(each) for name, each in fields.items()})
