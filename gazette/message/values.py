"""Keys and values of no declared type, as msgpack that says what each is and gives it back exactly.

A class is stored by name, and looked up only among those already loaded: reading imports nothing.
"""

import base64
import dataclasses
import functools
import sys
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

import msgspec
import numpy as np
from google.protobuf.message import Message as Protobuf
from msgspec.msgpack import Ext

from gazette.errors import DataError, InvalidInput
from gazette.message.keys import key_bytes
from gazette.message.names import with_all_names
from gazette.message.scalars import plain_scalar, typed_scalar

UNFIT = (TypeError, ValueError, OverflowError, RecursionError, msgspec.MsgspecError)

pack = msgspec.msgpack.Encoder().encode
unpack = msgspec.msgpack.Decoder().decode
copy_struct: Callable[[Any], Any] = msgspec.Struct.__copy__  # type: ignore[attr-defined]

# A type's place here is its extension code in stored rows, so only ever append.
_EXTENSIONS: list[tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = [
    (tuple, list, tuple),
    (set, list, set),
    (frozenset, list, frozenset),
    (dict, lambda items: [list(pair) for pair in items.items()], dict),
    (int, hex, lambda text: int(text, 16)),
    (str, lambda t: t.encode(errors="surrogatepass"), lambda b: b.decode(errors="surrogatepass")),
    (Decimal, str, Decimal),
    (UUID, lambda uuid: uuid.bytes, lambda octets: UUID(bytes=octets)),
    (datetime, datetime.isoformat, datetime.fromisoformat),
    (date, date.isoformat, date.fromisoformat),
    (time, time.isoformat, time.fromisoformat),
    (timedelta, lambda d: [d.days, d.seconds, d.microseconds], lambda parts: timedelta(*parts)),
]
_OBJECT = 64
# By the first byte of a key in msgpack: the size of the rest, or that of its length and type code.
_FIXED = {0xCC + n: 1 << n % 4 for n in range(8)} | {0xD4 + n: 1 + (1 << n) for n in range(5)}
_SIZED = {
    first + n: (1 << n, extra)
    for first, extra in ((0xC4, 0), (0xC7, 1), (0xD9, 0))
    for n in range(3)
}
_SHORT = 4  # So few items are faster to go through than to survey.
_CODE_OF = {kind: code for code, (kind, _, _) in enumerate(_EXTENSIONS)}
_NATIVE = frozenset({type(None), bool, float, bytes})
IMMUTABLE = _NATIVE | _CODE_OF.keys() - {tuple, set, frozenset, dict}
_classes: dict[str, Any] = {}


def checked_key(key: object) -> Any:
    """The one form of a key, so that keys are equal exactly if their packed forms are."""
    if type(key) is tuple:
        return tuple([part if type(part) in (str, int) else checked_key(part) for part in key])
    if isinstance(key, str | bytes | int) and not isinstance(key, bool):
        return key if type(key) in (str, bytes, int) else unpack(pack(_base_of(key)))
    if isinstance(key, np.generic | datetime) and type(key) is not datetime:
        return checked_key(plain_scalar(key))
    if isinstance(key, datetime) and key.utcoffset() is not None:
        return key.astimezone(UTC)
    if isinstance(key, tuple):
        return checked_key(tuple(key))
    if not isinstance(key, UUID | date | Enum):
        key_bytes(key)  # Refuses what no topic would take.
    return copy_of(key)


def key_text(key: object) -> str:
    """The same for keys that a topic takes for the same, such as 7 and "7"."""
    if type(key) is str or type(key) is int:
        return str(key)
    return key_bytes(key).decode(errors="surrogateescape")


def pack_value(value: object) -> bytes:
    """No result is the start of another, so a packed key can open a row's name."""
    if (type(value) is int and value.bit_length() < 64) or (type(value) is str and value.isascii()):
        return pack(value)
    return pack(_plain(value))


def leading_key(packed: bytes) -> bytes:
    """The `key_bytes` of the packed key with which these bytes begin."""
    first = packed[0]
    if first in _SIZED:
        width, extra = _SIZED[first]
        size = width + extra + int.from_bytes(packed[1 : 1 + width])
    else:
        size = first - 0xA0 if 0xA0 <= first < 0xC0 else _FIXED.get(first, 0)
    return text_bytes(unpack_value(packed[: 1 + size]))


def text_bytes(key: object) -> bytes:
    """As `key_bytes`, but also takes `key_text` back, and text that no topic would take."""
    if not isinstance(key, str):
        return key_bytes(key)
    try:
        return key.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        return key.encode(errors="surrogatepass")


def copy_of(value: Any) -> Any:
    """What storing and reading would give. Raises one of UNFIT if it cannot be stored."""
    if type(value) in IMMUTABLE:
        return value
    if isinstance(value, msgspec.Struct):
        if IMMUTABLE.issuperset(map(type, msgspec.structs.astuple(value))):
            return copy_struct(value)
        if (typed := _typed(value)) is not None:
            return typed[1]
    return unpack_value(pack_value(value))


def to_builtin(value: Any) -> Any:
    """msgspec's hook for writing what a declared type may hold."""
    if isinstance(value, Protobuf):
        return value.SerializeToString()
    if hasattr(value, "model_dump_json"):
        return value.model_dump_json(by_alias=True, round_trip=True)
    return plain_scalar(value)


def from_builtin(kind: Any, plain: Any) -> Any:
    if isinstance(kind, type) and issubclass(kind, Protobuf):
        return kind.FromString(base64.b64decode(plain) if isinstance(plain, str) else plain)
    if hasattr(kind, "model_validate_json"):
        return kind.model_validate_json(plain)
    return typed_scalar(kind, plain)


def _base_of(key: str | bytes | int) -> object:
    if isinstance(key, Enum):
        return key.value
    return str.__str__(key) if isinstance(key, str) else key[:] if isinstance(key, bytes) else +key


def _plain(value: Any) -> Any:
    kind = type(value)
    if (
        (kind is int and -(1 << 63) <= value < 1 << 64)
        or kind in _NATIVE
        or (kind is str and (value.isascii() or _is_unicode(value)))
    ):
        return value
    if kind is list:
        if len(value) > _SHORT and set(map(type, value)) <= _NATIVE:
            return value
        return [one if type(one) is int and one.bit_length() < 64 else _plain(one) for one in value]
    if (code := _CODE_OF.get(kind)) is not None:
        return Ext(code, pack_value(_EXTENSIONS[code][1](value)))
    if isinstance(value, np.generic | datetime | timedelta):
        return _plain(plain_scalar(value))
    name = f"{kind.__module__}:{kind.__qualname__}"
    _classes[name] = kind
    return Ext(_OBJECT, pack_value([name, _state_of(value)]))


def _is_unicode(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def _state_of(value: Any) -> Any:
    """JSON as bytes if the class reads that back unchanged, and otherwise its fields."""
    if isinstance(value, Enum):
        return [value.value]
    if (typed := _typed(value)) is not None:
        return typed[0]
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.asdict(value)
    if hasattr(value, "model_construct"):
        return vars(value) | (value.model_extra or {})
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    raise TypeError(f"objects of type {type(value).__name__} are not supported")


def _typed(value: object) -> tuple[bytes, Any] | None:
    try:
        packed = _encode_json(value)
        copy = _decoder(type(value)).decode(packed)  # type: ignore[arg-type]
        return (packed, copy) if copy == value else None
    except UNFIT:
        return None


@functools.lru_cache(maxsize=256)
def _decoder(kind: Any) -> "msgspec.json.Decoder[Any]":
    return msgspec.json.Decoder(with_all_names(kind), dec_hook=from_builtin)


def _from_extension(code: int, data: memoryview) -> Any:
    if code != _OBJECT:
        return _EXTENSIONS[code][2](unpack_value(data))
    name, state = unpack_value(data)
    kind = _classes.get(name) or _find_class(name)
    if isinstance(state, bytes):
        return _decoder(kind).decode(state)
    if issubclass(kind, Enum):
        return kind(*state)
    # Constructors give new fields their defaults. They also run hooks, which have run once already.
    if issubclass(kind, msgspec.Struct):
        found = kind(**state)
        for field, value in state.items():
            msgspec.structs.force_setattr(found, field, value)
        return found
    if hasattr(kind, "model_construct"):
        found = kind.model_construct(**state)
        vars(found).update({field: state[field] for field in vars(found).keys() & state.keys()})
        return found
    found = object.__new__(kind)
    for field in dataclasses.fields(kind):
        object.__setattr__(found, field.name, state.get(field.name, field.default))
    return found


def _find_class(name: str) -> Any:
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, part, None)
    if not isinstance(found, type):
        raise DataError(
            f"a layer holds a value of the class {name}, which no longer exists; keep it "
            "importable under that name, at the top of its module, until the value has left"
        )
    return found


def refusal(what: str, error: Exception) -> InvalidInput:
    return InvalidInput(f"cannot keep this as {what}: {error}")


_encode_json = msgspec.json.Encoder(enc_hook=to_builtin).encode
unpack_value: Callable[[bytes | memoryview], Any] = msgspec.msgpack.Decoder(
    ext_hook=_from_extension
).decode
