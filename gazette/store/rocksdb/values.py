"""Values, and the form that they take in memory.

A *cell* is a value's msgpack bytes, or None for no value. A number or bool may stand for its own
bytes: it is immutable and comes back from msgpack exactly, so no reader can tell.
"""

from functools import lru_cache
from typing import Any

import msgspec

from gazette.errors import DataError, InvalidInput
from gazette.store.rocksdb.keys import Key

Cell = bytes | int | float | None

SELF_STANDING = frozenset({int, float, bool})
_LONGEST_NUMBER = 9

encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder().decode


def cell_of_value(key: Key, value: object) -> Cell:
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


def value_of(key: Key, cell: bytes | int | float, as_type: Any) -> Any:
    if as_type is None and not isinstance(cell, bytes):
        return cell
    decode = _decode if as_type is None else _decoder(as_type).decode
    try:
        return decode(raw_of(cell))
    except msgspec.ValidationError as error:
        raise DataError(f"the value of store key {key!r} has another type: {error}") from error
    except (ValueError, TypeError, msgspec.DecodeError) as error:
        raise DataError(
            f"the value of store key {key!r} is not msgpack ({error}); read it with get_raw"
        ) from error


@lru_cache(maxsize=256)
def _decoder(as_type: Any) -> "msgspec.msgpack.Decoder[Any]":
    return msgspec.msgpack.Decoder(as_type)
