"""The Avro type that stands for a JSON Schema, and how values pass between the two."""

import re
from collections.abc import Callable
from datetime import date, datetime
from typing import Any, NamedTuple

import msgspec

from gazette.message.record.document import Schema
from gazette.message.record.schemas import choices, kind_of

Convert = Callable[[Any], Any]

NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
JSON_TEXT = {"type": "string", "logicalType": "json"}
PRIMITIVES = {type(None): "null", bool: "boolean", int: "long", float: "double", str: "string"}

_DAY = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
_TIME = rf"{_DAY}T[0-9]{{2}}:[0-9]{{2}}:[0-9]{{2}}(?:\.[0-9]{{6}})?"
_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
# By logical type: the type beneath it, the text that it gives back unchanged, and its class.
_LOGICAL: dict[str, tuple[str, str, type]] = {
    "date": ("int", _DAY, date),
    "timestamp-micros": ("long", f"{_TIME}Z", datetime),
    "local-timestamp-micros": ("long", _TIME, datetime),
    "uuid": ("string", _UUID, str),
}
_CLASSES: dict[str, type] = {
    "null": type(None),
    "boolean": bool,
    "integer": int,
    "number": float,
    "string": str,
    "array": list,
    "object": dict,
}
_MAX_DEPTH = 100


class Misfit(ValueError):
    """The type would not give the value back as it is."""


class Form(NamedTuple):
    avro: Any
    prepare: Convert
    """From a value of JSON to what fastavro takes. Raises Misfit."""


_AS_JSON = Form(JSON_TEXT, lambda value: msgspec.json.encode(value).decode())


def form_of(schema: Schema, taken: set[str]) -> Form:
    """`taken` has the names of the records so far, as Avro defines none twice."""
    kinds = choices(schema)
    classes = [_CLASSES.get(kind.get("type", "")) for kind in kinds]
    if None in classes or len(set(classes)) < len(classes) or classes == [type(None)]:
        return _AS_JSON
    # Beside another type, a logical one could not be told from the type beneath it.
    is_alone = len(set(classes) - {type(None)}) == 1
    forms = [_form_of_choice(kind, taken, is_alone) for kind in kinds]
    if _AS_JSON in forms:
        return _AS_JSON
    # A union takes the first type that fits, so whole numbers must come before floats.
    members = {cls: forms[classes.index(cls)] for cls in _CLASSES.values() if cls in classes}
    ways = {cls: form.prepare for cls, form in members.items()}
    if float in ways:
        ways.setdefault(int, _as_float)

    def prepare(value: Any) -> Any:
        if (way := ways.get(type(value))) is None:
            raise Misfit
        return way(value)

    types = [form.avro for form in members.values()]
    return Form(types if len(types) > 1 else types[0], prepare)


def record_name(schema: Schema, taken: set[str]) -> str:
    title = schema.get("title", "")
    name = title = title if NAME.fullmatch(title) and not title.islower() else "Record"
    while name in taken:
        name = f"{title}{len(taken)}" if name == title else f"{name}_"
    taken.add(name)
    return name


def _form_of_choice(choice: Schema, taken: set[str], is_alone: bool) -> Form:
    kind = kind_of(choice)
    if "properties" in choice:
        return _record_form(choice, taken)
    if kind == "array":
        items = form_of(choice["items"], taken)
        return Form({"type": "array", "items": items.avro}, lambda v: list(map(items.prepare, v)))
    if kind == "object":
        values = form_of(choice.get("additionalProperties", {}), taken)
        return Form(
            {"type": "map", "values": values.avro},
            lambda pairs: {name: values.prepare(value) for name, value in pairs.items()},
        )
    if kind == "date-time":
        kind = "local-timestamp-micros" if choice.get("x-zone") is False else "timestamp-micros"
    if is_alone and kind == "byte":
        return Form("bytes", _parser(r"[A-Za-z0-9+/=]*", bytes))
    if is_alone and kind in _LOGICAL:
        beneath, pattern, cls = _LOGICAL[kind]
        return Form({"type": beneath, "logicalType": kind}, _parser(pattern, cls))
    return Form(PRIMITIVES[_CLASSES[choice["type"]]], as_long if kind == "integer" else _same)


def _record_form(choice: Schema, taken: set[str]) -> Form:
    if not choice["properties"] or not all(map(NAME.fullmatch, choice["properties"])):
        return _AS_JSON
    name = record_name(choice, taken)
    forms = {field: form_of(schema, taken) for field, schema in choice["properties"].items()}

    def prepare(values: dict[str, Any]) -> dict[str, Any]:
        if values.keys() != forms.keys():
            raise Misfit
        return {field: form.prepare(values[field]) for field, form in forms.items()}

    fields = [{"name": field, "type": form.avro} for field, form in forms.items()]
    return Form({"type": "record", "name": name, "fields": fields}, prepare)


def _parser(pattern: str, cls: type) -> Convert:
    matches = re.compile(pattern).fullmatch

    def parse(text: str) -> Any:
        try:
            if matches(text):
                return msgspec.convert(text, cls)
        except msgspec.ValidationError:
            pass
        raise Misfit

    return parse


def as_long(value: int) -> int:
    if not -(1 << 63) <= value < 1 << 63:
        raise Misfit
    return value


def _as_float(value: int) -> float:
    if abs(value) > 1 << 53:
        raise Misfit
    return float(value)


def _same(value: Any) -> Any:
    return value


def reviver(avro: Any, depth: int = 0) -> Convert | None:
    """From what fastavro reads to what JSON takes, or None if they are the same.

    Raises ValueError for a type that form_of() never gives. That bars a type within itself, and
    values of no bytes, of which a short message could claim billions.
    """
    if depth > _MAX_DEPTH:
        raise ValueError("its types are nested too deeply")
    match avro:
        case "boolean" | "long" | "double" | "string" | "bytes":
            return None
        case {"type": "string", "logicalType": "json"}:
            return lambda text: msgspec.json.decode(text, type=msgspec.Raw)
        case {"type": beneath, "logicalType": str(kind)}:
            if _LOGICAL.get(kind, (None,))[0] == beneath and beneath:
                return None
        case {"type": "array", "items": items}:
            item = reviver(items, depth + 1)
            return item and (lambda values: list(map(item, values)))
        case {"type": "map", "values": values}:
            each = reviver(values, depth + 1)
            return each and (lambda pairs: {name: each(v) for name, v in pairs.items()})
        case {"type": "record", "fields": list(fields)} if fields or not depth:
            return _record_reviver(fields, depth)
        case [_, *_] if JSON_TEXT not in avro:
            return _union_reviver([member for member in avro if member != "null"], depth)
    raise ValueError(f"the type {str(avro)[:80]} is none that this framing uses")


def _record_reviver(fields: list[Any], depth: int) -> Convert | None:
    ways = {
        field["name"]: way
        for field in fields
        if (depth or field["type"] != "null") and (way := reviver(field["type"], depth + 1))
    }
    if not ways:
        return None
    return lambda values: values | {name: way(values[name]) for name, way in ways.items()}


def _union_reviver(members: list[Any], depth: int) -> Convert | None:
    ways: dict[type, Convert | None] = {}
    for member in members:
        way = reviver(member, depth + 1)
        if not isinstance(member, str) and "logicalType" not in member:
            if (cls := list if member["type"] == "array" else dict) in ways:
                raise ValueError("a union has two types whose values look alike")
            ways[cls] = way
    if not any(ways.values()):
        return None
    return lambda value: (ways.get(type(value)) or _same)(value)
