"""Typed values as bytes, for whatever may be a message."""

import base64
from collections.abc import Callable
from typing import Any

import msgspec
from google.protobuf.message import Message as Protobuf

from gazette.errors import DataError, InvalidInput

_UNFIT = (TypeError, ValueError, OverflowError, RecursionError, msgspec.MsgspecError)


def _to_plain(value: Any) -> Any:
    if isinstance(value, Protobuf):
        return value.SerializeToString()
    if hasattr(value, "model_dump_json"):
        return value.model_dump_json(by_alias=True, round_trip=True)
    raise TypeError(f"objects of type {type(value).__name__} are not supported")


def _from_plain(kind: Any, plain: Any) -> Any:
    if isinstance(kind, type) and issubclass(kind, Protobuf):
        return kind.FromString(base64.b64decode(plain) if isinstance(plain, str) else plain)
    if hasattr(kind, "model_validate_json"):
        return kind.model_validate_json(plain)
    raise TypeError(f"objects of type {kind!r} are not supported")


pack = msgspec.msgpack.Encoder().encode
unpack = msgspec.msgpack.Decoder().decode


class Packing:
    """With msgpack, as in a RocksDBStore. JSON suits messages: it keeps a datetime's offset."""

    def __init__(self, kind: Any, what: str, *, as_json: bool = False) -> None:
        self._what = what
        codec: Any = msgspec.json if as_json else msgspec.msgpack
        self._encode: Callable[[object], bytes] = codec.Encoder(enc_hook=_to_plain).encode
        self._decode = codec.Decoder(kind, dec_hook=_from_plain).decode

    def pack(self, value: object) -> bytes:
        """Refuses now what could not be read back later."""
        try:
            packed = self._encode(value)
            self._decode(packed)
        except _UNFIT as error:
            raise InvalidInput(f"cannot keep this as {self._what}: {error}") from None
        return packed

    def unpack(self, packed: bytes) -> Any:
        try:
            return self._decode(packed)
        except _UNFIT as error:
            raise DataError(
                f"the store holds something else as {self._what}: {error}; "
                "give new fields a default, or start afresh under a new name"
            ) from None
