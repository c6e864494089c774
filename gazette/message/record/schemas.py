"""The JSON Schema of a message type, with no references and few keywords.

The libraries' own generators differ from one another, and msgspec's does not tell a time from
text. What cannot be described, such as a type within itself, is `{}`, which takes anything.
"""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from types import UnionType
from typing import Annotated, Any, NamedTuple, Union, get_args, get_origin

import msgspec
from msgspec import inspect

from gazette.message.record.document import Schema

# Marks the schema of a Pydantic model, which reads "5" as 5.
LAX = "x-lax"
# Marks a schema, and its fields, whose types were taken from the first cells of a file.
INFERRED = "x-inferred"
# Marks a class that refuses the fields that it does not have.
CLOSED = "x-closed"
# Names the field by which a union tells this class from the others.
TAG = "x-tag"
# Each of these has many texts for one value, and only one of them is its key.
SPELT_FREELY = {"uuid", "date-time", "byte"}
# msgspec's and Pydantic's names for constraints, and JSON Schema's.
LIMITS = {
    "ge": "minimum",
    "gt": "exclusiveMinimum",
    "le": "maximum",
    "lt": "exclusiveMaximum",
    "min_length": "minLength",
    "max_length": "maxLength",
}
_FORMATS: dict[type, str] = {
    inspect.DateTimeType: "date-time",
    inspect.DateType: "date",
    inspect.TimeType: "time",
    inspect.TimeDeltaType: "duration",
    inspect.UUIDType: "uuid",
    inspect.DecimalType: "decimal",
    inspect.BytesType: "byte",
    inspect.ByteArrayType: "byte",
}
_TYPES: dict[type, str] = {
    inspect.NoneType: "null",
    inspect.BoolType: "boolean",
    inspect.IntType: "integer",
    inspect.FloatType: "number",
    inspect.StrType: "string",
}
_ZONE_BY_CLASS = {"AwareDatetime": True, "NaiveDatetime": False}  # Of Pydantic.
# Classes that refer to one another have more paths among them than could be listed.
_MAX_CLASSES = 500


class _Within(NamedTuple):
    classes: tuple[type, ...]
    described: Iterator[int]  # Counts them, across the whole schema.
    calls_factories: bool

    def enter(self, kind: type) -> "_Within | None":
        if kind in self.classes or next(self.described) >= _MAX_CLASSES:
            return None
        return self._replace(classes=(*self.classes, kind))


def schema_of(message_type: Any, *, call_factories: bool = False) -> Schema | None:
    """None for a type that names no fields. `call_factories` finds such defaults as `[]` too."""
    schema = _of_annotation(message_type, _Within((), itertools.count(), call_factories))
    return schema if all("properties" in each for each in choices(schema)) else None


def choices(schema: Schema) -> list[Schema]:
    return schema.get("anyOf") or [schema]


def any_of(schemas: Iterable[Schema]) -> Schema:
    distinct: list[Schema] = []
    for each in (choice for schema in schemas for choice in choices(schema)):
        if each not in distinct:
            distinct.append(each)
    if not all(map(kind_of, distinct)):
        return {}
    return distinct[0] if len(distinct) == 1 else {"anyOf": distinct}


def kind_of(choice: Schema) -> str:
    """Its format or else its type, or "" if it takes anything."""
    return str(choice.get("format") or choice.get("type", ""))


def kinds_of(schema: Schema) -> set[str]:
    return {kind_of(choice) for choice in choices(schema)}


def fields_of(schema: Schema | None) -> dict[str, Schema]:
    """Every field that a message may have."""
    fields: dict[str, Schema] = {}
    for choice in choices(schema or {}):
        for name, field in choice.get("properties", {}).items():
            fields[name] = any_of([fields[name], field]) if name in fields else field
    return fields


def required_of(schema: Schema | None) -> set[str]:
    """The fields that every message has."""
    return set.intersection(*(set(each.get("required", ())) for each in choices(schema or {})))


def folded(name: str) -> str:
    """Equal for `User ID`, `userId` and `user_id`."""
    return re.sub(r"[\s_-]", "", name).casefold()


def title_of(schema: Schema) -> str:
    return " | ".join(choice.get("title", "message") for choice in choices(schema))


def written_names(message_type: Any, attribute: str) -> set[str]:
    """What an attribute is called in a journal. The members of a union may differ."""
    if fields := getattr(message_type, "__pydantic_fields__", None):
        return {fields[attribute].serialization_alias or attribute}
    info = inspect.type_info(message_type)
    members = info.types if isinstance(info, inspect.UnionType) else (info,)
    found = (field for member in members for field in getattr(member, "fields", ()))
    return {field.encode_name for field in found if field.name == attribute} or {attribute}


def _of_annotation(annotation: Any, within: _Within) -> Schema:
    if hasattr(annotation, "__pydantic_fields__"):
        return _of_model(annotation, within)
    try:
        return _of_info(inspect.type_info(annotation), within)
    except (TypeError, NameError):  # Pydantic has types that msgspec lacks.
        return {}


def _of_info(info: inspect.Type, within: _Within) -> Schema:
    if isinstance(info, inspect.Metadata):
        return _of_info(info.type, within)
    if type(info) in _TYPES:
        return {"type": _TYPES[type(info)]} | _limits(info)
    if type(info) in _FORMATS:
        zone = getattr(info, "tz", None)
        schema: Schema = {"type": "string", "format": _FORMATS[type(info)]}
        return schema if zone is None else schema | {"x-zone": zone}
    if isinstance(info, inspect.EnumType):
        # A flag, or an enum with a fallback, takes other values too.
        is_open = info.cls._missing_.__qualname__ != "Enum._missing_"
        return _of_values([member.value for member in info.cls], is_open)
    if isinstance(info, inspect.LiteralType):
        return _of_values(info.values)
    if isinstance(info, inspect.UnionType):
        return any_of(_of_info(member, within) for member in info.types)
    if isinstance(info, inspect.CollectionType):
        return {"type": "array", "items": _of_info(info.item_type, within)} | _limits(info)
    if isinstance(info, inspect.DictType):
        schema = {"type": "object", "additionalProperties": _of_info(info.value_type, within)}
        names = _of_info(info.key_type, within)
        if names.get("type") in ("string", "integer") and kind_of(names) != "byte":
            schema["propertyNames"] = names
        return schema | _limits(info)
    if isinstance(info, inspect.TupleType):
        members = [_of_info(each, within) for each in info.item_types]
        return {"type": "array", "items": {}, "prefixItems": members}
    if isinstance(info, inspect.NamedTupleType) or getattr(info, "array_like", False):
        return {"type": "array", "items": {}}
    if isinstance(info, inspect.StructType | inspect.DataclassType | inspect.TypedDictType):
        return _of_class(info, inner) if (inner := within.enter(info.cls)) else {}
    if isinstance(info, inspect.CustomType) and hasattr(info.cls, "__pydantic_fields__"):
        return _of_model(info.cls, within)
    if isinstance(info, inspect.CustomType) and info.cls.__name__ in _ZONE_BY_CLASS:
        return {
            "type": "string",
            "format": "date-time",
            "x-zone": _ZONE_BY_CLASS[info.cls.__name__],
        }
    return {}


def _of_class(
    info: inspect.StructType | inspect.DataclassType | inspect.TypedDictType, within: _Within
) -> Schema:
    properties = {}
    marks: Schema = {CLOSED: True} if getattr(info, "forbid_unknown_fields", False) else {}
    if isinstance(info, inspect.StructType) and info.tag_field:
        marks[TAG] = info.tag_field
        properties[info.tag_field] = _of_values([info.tag]) | {"default": info.tag}
    for field in info.fields:
        default = {} if field.default is msgspec.NODEFAULT else _default(field.default)
        if field.default_factory is not msgspec.NODEFAULT and within.calls_factories:
            default = _made_default(field.default_factory)
        properties[field.encode_name] = _of_info(field.type, within) | default
    required = [field.encode_name for field in info.fields if field.required]
    title = getattr(info.cls, "__name__", "message")
    return {
        "type": "object",
        "title": title,
        "properties": properties,
        "required": required,
    } | marks


def _of_model(model: Any, within: _Within) -> Schema:
    if getattr(model, "__pydantic_root_model__", False) or not (inner := within.enter(model)):
        return {}
    hooks = model.__pydantic_decorators__
    # What these accept and write is for their own code to say.
    reshaped = bool(hooks.model_serializers) or any(
        hook.info.mode != "after" for hook in hooks.model_validators.values()
    )
    validators = [hook for hook in hooks.field_validators.values() if hook.info.mode != "after"]
    hooked = {n for h in (*validators, *hooks.field_serializers.values()) for n in h.info.fields}
    config = getattr(model, "model_config", {})
    properties, required = {}, []
    for attribute, field in model.__pydantic_fields__.items():
        name = field.serialization_alias or attribute
        has_hook = reshaped or hooked & {attribute, "*"}
        schema = {} if has_hook else _of_field(field.annotation, field.metadata, inner)
        if field.default_factory and within.calls_factories:
            schema |= _made_default(field.default_factory)
        elif not field.is_required():
            default = field.default
            if isinstance(default, bytes) and config.get("ser_json_bytes") != "base64":
                default = default.decode(errors="replace")
            schema |= {} if field.default_factory else _default(default)
        elif not reshaped:
            required.append(name)
        properties[name] = schema
    described = {"title": model.__name__, "properties": properties, "required": required}
    is_closed = not reshaped and config.get("extra") == "forbid"
    return {"type": "object", **described, LAX: True} | ({CLOSED: True} if is_closed else {})


def _of_field(annotation: Any, metadata: list[Any], within: _Within) -> Schema:
    """Of a Pydantic model, whose constraints and hooks may lie within a union."""
    if get_origin(annotation) is Annotated:
        plain, *more = get_args(annotation)
        return _of_field(plain, [*metadata, *more], within)
    if any(hasattr(each, "func") and type(each).__name__ != "AfterValidator" for each in metadata):
        return {}
    if get_origin(annotation) in (Union, UnionType):
        return any_of(_of_field(each, metadata, within) for each in get_args(annotation))
    schema = _of_annotation(annotation, within)
    if "byte" in kinds_of(schema):  # Pydantic writes bytes as text, and not in base64.
        return {}
    for each in metadata if kind_of(schema) in ("integer", "number", "string", "array") else ():
        schema |= _limits(each)
    return schema


def _of_values(values: Iterable[Any], is_open: bool = False) -> Schema:
    groups: dict[str, list[Any]] = {}
    for value in values:
        if type(value) not in (str, int):
            return {}
        groups.setdefault("string" if type(value) is str else "integer", []).append(value)
    return any_of({"type": k} if is_open else {"type": k, "enum": v} for k, v in groups.items())


def _limits(source: object) -> Schema:
    found = {keyword: getattr(source, name, None) for name, keyword in LIMITS.items()}
    return {keyword: value for keyword, value in found.items() if type(value) in (int, float)}


def _default(value: Any) -> Schema:
    try:
        return {"default": msgspec.json.decode(msgspec.json.encode(value, enc_hook=_dumped))}
    except (TypeError, ValueError):
        return {}


def _dumped(model: Any) -> Any:
    if not hasattr(model, "model_dump"):
        raise TypeError(f"objects of type {type(model).__name__} are not supported")
    return model.model_dump(mode="json", by_alias=True)


def _made_default(factory: Callable[..., Any]) -> Schema:
    """None if each call gives another, as `uuid4` does."""
    try:
        first, second = factory(), factory()
    except TypeError:  # Pydantic's may ask for the other fields.
        return {}
    return _default(first) if first == second and not isinstance(first, datetime) else {}
