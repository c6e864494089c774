"""Keys as bytes. These pick a key's partition and name it in a store, so they never change.

A key is its text, so 7 and "7" are one key, as are a UUID and the string that JSON has for it.
"""

import re
from contextlib import suppress
from datetime import UTC, date, datetime
from enum import Enum
from typing import Any, get_args, get_origin
from uuid import UUID

import msgspec
import numpy as np

from gazette.errors import DataError, InvalidInput
from gazette.message.scalars import plain_scalar

AnyKey = str | bytes | int | UUID | date | Enum | tuple[Any, ...] | np.integer[Any]

_ESCAPED = re.compile(b"\1([\1\2])")


def key_bytes(value: object) -> bytes:
    if isinstance(value, str):
        try:
            return value.encode()
        except UnicodeEncodeError as error:
            raise InvalidInput(f"the key {value!r} is not Unicode text: {error.reason}") from None
    if isinstance(value, bytes):
        return value
    if isinstance(value, int) and not isinstance(value, bool):
        return b"%d" % value
    if isinstance(value, tuple):
        # Each part ends with a zero byte and holds none, so a shorter tuple is a prefix.
        parts = (key_bytes(part).replace(b"\1", b"\1\2").replace(b"\0", b"\1\1") for part in value)
        return b"".join([part + b"\0" for part in parts])
    if isinstance(value, UUID):
        return str(value).encode()
    if isinstance(value, Enum):
        return key_bytes(value.value)
    if isinstance(value, datetime | np.generic):
        try:
            value = plain_scalar(value)
        except TypeError as error:
            raise InvalidInput(f"{value!r} cannot be a key: {error}") from None
        if not isinstance(value, datetime):
            return key_bytes(value)
        if value.utcoffset() is not None:
            return value.astimezone(UTC).isoformat().replace("+00:00", "Z").encode()
    if isinstance(value, date):
        return value.isoformat().encode()
    raise InvalidInput(
        "a key must be str, bytes or int, a UUID, a date, an enum or a tuple of those, "
        f"not {type(value).__name__}"
    )


def typed_key(encoded: bytes, kind: Any) -> Any:
    """The key of that type whose bytes these are."""
    with suppress(ValueError, TypeError, msgspec.DecodeError):
        key = msgspec.convert(_as_text(encoded, kind), kind, strict=False)
        if key_bytes(key) == encoded:
            return key
    raise DataError(f"the key {encoded!r} is not of the key_type {kind!r}")


def _as_text(encoded: bytes, kind: Any) -> Any:
    if kind is bytes:
        return encoded
    if hasattr(kind, "_fields"):
        kinds = tuple(kind.__annotations__.get(name, str) for name in kind._fields)
    elif (get_origin(kind) or kind) is tuple:
        kinds = get_args(kind) or (str, ...)
    else:
        return encoded.decode()
    parts = [_ESCAPED.sub(lambda m: bytes([m[1][0] - 1]), p) for p in encoded.split(b"\0")[:-1]]
    if kinds[-1] is ...:
        kinds = kinds[:1] * len(parts)
    return [_as_text(part, each) for part, each in zip(parts, kinds, strict=True)]
