"""Which CSV columns a message type has, and how each spells its values."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, get_type_hints

import msgspec

from gazette.errors import InvalidInput
from gazette.message.framing.shapes import Shape

_INTEGER = re.compile(r"([+-]?[0-9]{1,40})(?:\.0*)?")
_DECIMAL = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,2})?")
_BOOLEANS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}
_NOT_FINITE = {
    sign + text: value if sign != "-" or text == "nan" else -value
    for sign in ("", "+", "-")
    for text, value in (("nan", math.nan), ("inf", math.inf), ("infinity", math.inf))
}

ABSENT = msgspec.UNSET


@dataclass(frozen=True)
class Column:
    """Text stands in its cell as it is. Any other value, a list for one, stands as JSON."""

    name: str
    is_text: bool
    is_boolean: bool
    is_integer: bool
    is_float: bool
    if_empty: Any  # None, "" or ABSENT, which leaves the field to its default.
    default: Any

    def format(self, value: Any) -> str | None:
        if value is None or self.is_text:
            return value  # type: ignore[no-any-return]
        return msgspec.json.encode(value).decode()

    def parse(self, cell: str | None) -> Any:
        """The value for JSON. A cell that makes no sense stays text, for the type to refuse."""
        if self.is_text:
            return self.if_empty if cell is None else cell
        if not (cell := (cell or "").strip()):
            return self.if_empty
        if self.is_boolean:
            return _BOOLEANS.get(cell.lower(), cell)
        if self.is_integer and (match := _INTEGER.fullmatch(cell)):
            return int(match[1])
        try:
            return msgspec.json.decode(cell)
        except (msgspec.DecodeError, RecursionError):
            if self.is_float and cell.lower() in _NOT_FINITE:
                return _NOT_FINITE[cell.lower()]
            return float(cell) if _DECIMAL.fullmatch(cell) else cell


def columns_of(shape: Shape, message_type: Any, schema: dict[str, Any]) -> list[Column]:
    """From the type's JSON schema, in the order in which the fields are declared."""
    definitions = schema.get("$defs", {})
    kinds = list(_alternatives(schema, definitions))
    if len(kinds) != 1 or not kinds[0].get("properties"):
        raise InvalidInput(
            f"CSV needs one class whose fields name the columns, which {shape.name} is not; "
            "for dicts, declare a TypedDict"
        )
    fields = kinds[0]["properties"]
    names = get_type_hints(message_type) if shape.classes == (dict,) else fields
    return [
        column_of(name, fields[name], definitions) for name in names if name in shape.encoded_names
    ]


def column_of(name: str, field: dict[str, Any], definitions: dict[str, Any]) -> Column:
    kinds = list(_alternatives(field, definitions))
    types = {_type_of(kind) for kind in kinds}
    is_text, is_boolean, is_integer = (
        types - {"null"} == {t} for t in ("string", "boolean", "integer")
    )
    is_float = types - {"null", "integer"} == {"number"}
    is_free_text = is_text and (
        kinds[0].get("format") == "byte" or not {"enum", "const", "format"} & kinds[0].keys()
    )
    if_empty = None if types & {"null", "any"} else "" if is_free_text else ABSENT
    return Column(name, is_text, is_boolean, is_integer, is_float, if_empty, field.get("default"))


def _type_of(kind: dict[str, Any]) -> str:
    if "enum" in kind and all(isinstance(value, str) for value in kind["enum"]):
        return "string"
    return str(kind.get("type", "enum" if "enum" in kind else "any"))


def _alternatives(schema: dict[str, Any], definitions: dict[str, Any]) -> Iterator[dict[str, Any]]:
    if "$ref" in schema:
        yield from _alternatives(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    elif "anyOf" in schema:
        for choice in schema["anyOf"]:
            yield from _alternatives(choice, definitions)
    else:
        yield schema
