"""Checks JSON against a recorded schema, by way of msgspec types that stand for it."""

import functools
import operator
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from types import GenericAlias
from typing import Annotated, Any, Literal
from uuid import UUID

import msgspec

from gazette.message.record.document import Schema
from gazette.message.record.schemas import CLOSED, LAX, LIMITS, TAG, choices, kind_of, title_of

INVALID = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)

_SCALARS: dict[str, Any] = {
    "null": None,
    "boolean": bool,
    "integer": int,
    "number": float,
    "string": str,
    "date-time": datetime,
    "date": date,
    "time": time,
    "duration": timedelta,
    "uuid": UUID,
    "decimal": Decimal,
    "byte": bytes,
}


class Validator:
    """Decodes each record to a struct. A field that it lacks is UNSET. Raises one of INVALID.

    Unless it is `strict`, it lets a Pydantic model's "5" pass for 5, and a little more than that.
    """

    def __init__(self, schema: Schema, *, strict: bool = False) -> None:
        self.title = title_of(schema)
        self._choices = choices(schema)
        if len(self._choices) > 1:  # A class alone does without its tag, but a union does not.
            self._choices = [
                choice | {"required": [*choice["required"], choice.get(TAG)]}
                for choice in self._choices
            ]
        self._decoders = [
            msgspec.json.Decoder(struct_of(choice), strict=strict or not choice.get(LAX))
            for choice in self._choices
        ]

    def decode(self, line: bytes) -> Any:
        errors = []
        for decoder in self._decoders:
            try:
                return decoder.decode(line)
            except msgspec.ValidationError as error:
                errors.append(error)
        if len(errors) == 1:
            raise errors[0]
        titles = [choice["title"] for choice in self._choices]
        raise msgspec.ValidationError("; ".join(map("as {}: {}".format, titles, errors)))

    def decode_lines(self, lines: bytes) -> list[Any]:
        if len(self._decoders) == 1:
            return self._decoders[0].decode_lines(lines)
        return [self.decode(line) for line in lines.splitlines()]


def struct_of(choice: Schema, *, forbid_unknown: bool = False, tag: str | None = None) -> Any:
    """A field's name can be any text, so attributes go by `attribute_of`."""
    fields: list[Any] = [
        (
            attribute_of(name),
            type_of(field),
            *([] if name in choice["required"] else [msgspec.UNSET]),
        )
        for name, field in choice["properties"].items()
        if name != tag
    ]
    return msgspec.defstruct(
        choice["title"],
        fields,
        rename={attribute_of(name): name for name in choice["properties"]},
        kw_only=True,
        gc=False,
        forbid_unknown_fields=forbid_unknown or CLOSED in choice,
        tag_field=tag,
        tag=tag and choice["properties"][tag]["default"],
    )


def attribute_of(name: str) -> str:
    return f"field_{name.encode().hex()}"


def type_of(schema: Schema) -> Any:
    members = [_type_of_choice(choice) for choice in choices(schema)]
    if len(members) == 1:
        return members[0]
    try:
        union = functools.reduce(operator.or_, members)
        msgspec.json.Decoder(union)
    except TypeError:  # msgspec tells the members of a union apart only by their JSON types.
        return Any
    return union


def _type_of_choice(choice: Schema) -> Any:
    kind = kind_of(choice)
    if "properties" in choice:
        return struct_of(choice, tag=choice.get(TAG))
    if "prefixItems" in choice:
        return GenericAlias(tuple, tuple(map(type_of, choice["prefixItems"])))
    if "enum" in choice:
        return Literal[tuple(choice["enum"])]
    limits = {name: choice[keyword] for name, keyword in LIMITS.items() if keyword in choice}
    limits |= {"tz": choice["x-zone"]} if "x-zone" in choice else {}
    plain = _SCALARS.get(kind, Any)
    if kind == "object":
        parts = (choice.get(each, {}) for each in ("propertyNames", "additionalProperties"))
        plain = GenericAlias(dict, tuple(map(type_of, parts)))
    elif kind == "array":
        plain = GenericAlias(list, type_of(choice["items"]))
    try:
        limited: Any = Annotated[plain, msgspec.Meta(**limits)] if limits else plain
        msgspec.json.Decoder(limited)
    except (TypeError, ValueError):  # Pydantic allows more, such as a fraction to bound an int.
        return plain
    return limited


def key_getter(names: tuple[str, ...], fields: dict[str, Schema]) -> Callable[[Any], Any]:
    """The key of a struct of `struct_of`, or of a dict. Raises KeyError if a part is missing."""
    defaults = {
        name: msgspec.convert(fields[name]["default"], type_of(fields[name]))
        for name in names
        if fields.get(name, {}).get("default") is not None
    }

    def part(record: Any, name: str) -> Any:
        if isinstance(record, dict):
            value = record.get(name, msgspec.UNSET)
        else:
            value = getattr(record, attribute_of(name), msgspec.UNSET)
        return defaults[name] if value is msgspec.UNSET else as_tuples(value)

    if len(names) == 1:
        return lambda record: part(record, names[0])
    return lambda record: tuple(part(record, name) for name in names)


def as_tuples(value: Any) -> Any:
    return tuple(map(as_tuples, value)) if isinstance(value, list) else value
