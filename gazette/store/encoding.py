"""Stored values as msgpack, with the types that msgspec alone would refuse or change."""

import dataclasses
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from typing import Any

import msgspec
from google.protobuf.message import DecodeError
from google.protobuf.message import Message as Protobuf

from gazette.message.names import with_all_names
from gazette.message.scalars import plain_scalar, typed_scalar

UNFIT = (TypeError, ValueError, OverflowError, RecursionError, msgspec.MsgspecError)

# A Decimal is its text, under the header for long strings, which msgspec gives to no string this
# short. So any reader sees the string that it always was, and ours can tell the two apart.
DECIMAL_MARK = b"\xdb\0\0"
# A key among the fields of a Pydantic model that are not to be validated again.
UNVALIDATED = "\0"

_decode = msgspec.msgpack.Decoder().decode
_split = msgspec.msgpack.Decoder(dict[Any, msgspec.Raw] | list[msgspec.Raw]).decode


def to_plain(value: Any) -> Any:
    """msgspec's hook for writing."""
    return _dump_model(value) if hasattr(value, "model_construct") else plain_scalar(value)


def from_plain(kind: Any, plain: Any) -> Any:
    """msgspec's hook for reading."""
    if hasattr(kind, "model_construct"):
        return _load_model(kind, plain)
    if isinstance(kind, type) and issubclass(kind, Protobuf):
        try:
            return kind.FromString(plain)
        except DecodeError as error:
            raise ValueError(str(error)) from None
    return typed_scalar(kind, plain)


@lru_cache(maxsize=256)
def decoder_of(kind: Any) -> "msgspec.msgpack.Decoder[Any]":
    return msgspec.msgpack.Decoder(with_all_names(kind), dec_hook=from_plain)


def decode_untyped(packed: bytes) -> Any:
    """As dicts, lists and scalars, with each Decimal as itself."""
    value = _decode(packed)
    if 0xDB not in packed or DECIMAL_MARK not in packed:  # The first test is much the quicker.
        return value
    if packed.startswith(DECIMAL_MARK):
        with suppress(ArithmeticError):
            return Decimal(value)
    if not isinstance(value, dict | list):
        return value
    parts = _split(packed)
    if isinstance(parts, dict):
        return {key: decode_untyped(bytes(part)) for key, part in parts.items()}
    return [decode_untyped(bytes(part)) for part in parts]


def are_alike(copy: Any, value: Any) -> bool:
    """Equal, where NaN equals NaN, and objects that do not define equality go by their fields."""
    if copy == value:
        return True
    if isinstance(copy, float | Decimal):
        return bool(copy != copy and value != value)
    if type(copy) is not type(value):
        return False
    ours, theirs = _parts_of(copy), _parts_of(value)
    if ours is None or theirs is None or ours.keys() != theirs.keys():
        return False
    return all(are_alike(part, theirs[name]) for name, part in ours.items())


def _parts_of(value: Any) -> dict[Any, Any] | None:
    if isinstance(value, dict):
        return value
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.asdict(value)
    if hasattr(value, "model_construct"):
        return dict(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return {a.name: getattr(value, a.name) for a in getattr(value, "__attrs_attrs__", ())} or None


def _dump_model(model: Any) -> dict[str, Any]:
    """Its own dump, unless validators or excluded fields would give another model back."""
    kind = type(model)
    with suppress(*UNFIT):
        plain: dict[str, Any] = model.model_dump(
            mode="json", by_alias=False, round_trip=True, warnings=False, fallback=plain_scalar
        )
        if are_alike(_load_model(kind, plain), model):
            return plain
    plain = dict(model) | {UNVALIDATED: True}
    if not are_alike(_load_model(kind, decode_untyped(encode(plain))), model):
        raise TypeError(f"this {kind.__name__} would not be read back as it is")
    return plain


def _load_model(kind: Any, plain: Any) -> Any:
    if not (isinstance(plain, dict) and plain.pop(UNVALIDATED, False)):
        return kind.model_validate_json(msgspec.json.encode(plain), by_alias=False, by_name=True)
    model = kind.model_construct()
    for name, field in kind.model_fields.items():
        if name in plain:
            value = msgspec.convert(plain.pop(name), field.annotation, dec_hook=from_plain)
            vars(model)[name] = value
            model.model_fields_set.add(name)
        elif field.is_required():
            raise ValueError(f"Object missing required field `{name}`")
    if model.model_extra is not None:
        model.model_extra.update(plain)
    return model


def _marked(number: Decimal) -> msgspec.Raw:
    text = str(number).encode()
    return msgspec.Raw(DECIMAL_MARK[:1] + len(text).to_bytes(4) + text)


def _to_packable(value: Any) -> Any:
    return value.SerializeToString() if isinstance(value, Protobuf) else to_plain(value)


encode = msgspec.msgpack.Encoder(enc_hook=_to_packable, decimal_format=_marked).encode
