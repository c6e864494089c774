"""Values, and the form that they take in memory.

A *cell* is a value's msgpack bytes, or None for no value. A number or bool may stand for its own
bytes: it is immutable and comes back from msgpack exactly, so no reader can tell.
"""

from contextlib import suppress
from dataclasses import is_dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from typing import Any
from uuid import UUID

import msgspec

from gazette.errors import DataError, InvalidInput
from gazette.store.encoding import decode_untyped, decoder_of
from gazette.store.encoding import encode as encode

Cell = bytes | int | float | None

SELF_STANDING = frozenset({int, float, bool})
_LONGEST_NUMBER = 9

PLAIN_DEFAULTS = frozenset({type(None), object, bool, int, float, str, bytes, list, dict, tuple})
"""A default of these types says nothing more of a value than msgpack does."""

_decode = msgspec.msgpack.Decoder().decode


def cell_of_value(key: object, value: object) -> Cell:
    try:
        encoded = encode(value)
    except (TypeError, ValueError, OverflowError, RecursionError, msgspec.EncodeError) as error:
        raise InvalidInput(
            f"the value for store key {key!r} cannot be encoded as msgpack: {error}"
        ) from error
    return value if type(value) in SELF_STANDING else encoded  # type: ignore[return-value]


def cell_of_stored(stored: bytes | None) -> Cell:
    if stored is None or len(stored) > _LONGEST_NUMBER:
        return stored
    try:
        value: int | float = _decode(stored)
    except (ValueError, TypeError, msgspec.DecodeError):
        return stored
    # Raw bytes may spell a number in a longer way, and must be given back as they were.
    return value if type(value) in SELF_STANDING and encode(value) == stored else stored


def raw_of(cell: bytes | int | float) -> bytes:
    return cell if isinstance(cell, bytes) else encode(cell)


def value_of(key: object, cell: bytes | int | float, as_type: Any) -> Any:
    if as_type is None and not isinstance(cell, bytes):
        return cell
    packed = cell if type(cell) is bytes else raw_of(cell)
    try:
        if as_type is not None:
            return decoder_of(as_type).decode(packed)
        return decode_untyped(packed) if 0xDB in packed else _decode(packed)
    except msgspec.ValidationError as error:
        raise DataError(f"the value of store key {key!r} has another type: {error}") from error
    except (ValueError, TypeError, msgspec.DecodeError) as error:
        raise DataError(
            f"the value of store key {key!r} is not msgpack ({error}); read it with get_raw"
        ) from error


def value_like(key: object, cell: bytes | int | float, default: Any) -> Any:
    """As the default's type, if msgpack would have turned that into another and the value fits."""
    if (kind := _telling_type(default.__class__)) is not None:
        with suppress(DataError):
            return value_of(key, cell, kind)
    return value_of(key, cell, None)


@lru_cache(maxsize=256)
def _telling_type(kind: Any) -> Any:
    is_scalar = issubclass(kind, Decimal | UUID | date | time | timedelta | Enum)
    is_record = issubclass(kind, msgspec.Struct) or is_dataclass(kind)
    return kind if is_scalar or is_record or hasattr(kind, "model_construct") else None
