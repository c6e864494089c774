"""Values of a declared type as bytes, for whatever may be a message."""

import dataclasses
import logging
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from enum import Enum
from itertools import repeat
from types import GenericAlias
from typing import Any, get_origin

import msgspec
from msgspec.inspect import AnyType, DictType, type_info
from msgspec.structs import astuple

from gazette.errors import DataError
from gazette.layers.flat import Check, type_check
from gazette.message.names import with_all_names
from gazette.message.topic import Topic
from gazette.message.values import (
    IMMUTABLE,
    UNFIT,
    copy_struct,
    from_builtin,
    pack_value,
    refusal,
    to_builtin,
    unpack_value,
)

_log = logging.getLogger(__name__)

# Opens a value that its type's own coding would have changed. No JSON or msgpack starts so.
_EXACT = b"\xc1"
_MAX_SIGNATURES = 16
_NOT_FINITE = re.compile(r"[=\[( -](nan|inf)[,)\]}]")


class Packing:
    """With msgpack, as in a RocksDBStore. JSON suits messages: it keeps a datetime's offset."""

    def __init__(self, kind: Any, what: str, *, as_json: bool = False) -> None:
        self._what = what
        codec: Any = msgspec.json if as_json else msgspec.msgpack
        self._encode: Callable[[object], bytes] = codec.Encoder(enc_hook=to_builtin).encode
        self._decode = codec.Decoder(with_all_names(kind), dec_hook=self._from_builtin).decode
        self._class = get_origin(kind) or kind
        self._as_json = as_json
        parts = list(_parts_of(type_info(kind), set()))
        self._has_post_init = any(hasattr(getattr(p, "cls", None), "__post_init__") for p in parts)
        self._has_hooks = as_json and self._has_post_init
        self._has_any_keys = any(type(getattr(p, "key_type", None)) is AnyType for p in parts)
        self._compares = as_json or self._has_post_init
        self._compares |= any(isinstance(part, AnyType | DictType) for part in parts)
        self._has_warned = False

    def snapshot(self, value: object) -> tuple[bytes, Any]:
        """The bytes, and a copy read from them. Refuses now what could not be read back later."""
        try:
            packed = self._encode(value)
            copy = self._decode(packed)
            if not (self._compares or self._has_hooks) or copy == value:
                return packed, copy
            if not self._alters(value) and self._will_do(value, copy):
                return packed, copy
        except UNFIT as error:
            fits = not isinstance(self._class, type) or isinstance(value, self._class)
            if not (fits and self._alters(value)):
                raise refusal(self._what, error) from None
        try:
            packed = pack_value(value)
            return _EXACT + packed, unpack_value(packed)
        except UNFIT as error:
            raise refusal(self._what, error) from None

    def pack(self, value: object) -> bytes:
        return self.snapshot(value)[0]

    def unpack(self, packed: bytes) -> Any:
        try:
            return unpack_value(packed[1:]) if packed[:1] == _EXACT else self._decode(packed)
        except UNFIT as error:
            raise DataError(
                f"the store holds something else as {self._what}: {error}; "
                "give new fields a default, or start afresh under a new name"
            ) from None

    def _alters(self, value: object) -> bool:
        """Reading runs validators and hooks a second time, and JSON has no NaN or infinity."""
        if self._has_hooks:
            return True
        return self._as_json and _NOT_FINITE.search(repr(value)) is not None

    def _will_do(self, value: object, copy: object) -> bool:
        """Programs may rely on a field that a hook derives, or on reading a date back as text."""
        if self._has_post_init:
            again = self._decode(packed := self._encode(copy))
            if again != copy and self._encode(again) != packed:  # Each commit would change it.
                return False
        if self._has_warned and not self._has_any_keys:
            return True
        changes = list(_changes(value, copy))
        if self._has_any_keys and any(is_key for is_key, _, _ in changes):
            return False  # The same key would get a second entry, and one of them would be lost.
        if changes and not self._has_warned:
            self._has_warned, (_, was, now) = True, changes[0]
            _log.warning(
                "in %s, something of type %s comes back as %s once it is stored, which can make "
                "results wrong; declare its type in full, as in list[tuple[str, Decimal]]",
                *(self._what, type(was).__name__, type(now).__name__),
            )
        return True

    def _from_builtin(self, kind: Any, plain: Any) -> Any:
        self._has_hooks |= hasattr(kind, "model_validate_json")
        return from_builtin(kind, plain)


class MessagePacking(Packing):
    """A message is *kept* as bytes or, if none of its fields can change in place, as a copy.

    That skips the round trip, so it is only for fields of such types as have come through one.
    """

    def __init__(self, topic: Topic[Any], what: str) -> None:
        super().__init__(topic.type, what, as_json=True)
        self._of_dicts = topic.shape.classes == (dict,)
        self.copy: Callable[[Any], Any] = dict.copy if self._of_dicts else copy_struct
        many: Any = GenericAlias(list, topic.type)
        self._decode_all = msgspec.json.Decoder(many, dec_hook=self._from_builtin).decode
        self._flat: list[list[object]] = []
        self._checks: dict[type, Check] = {}  # For the first of those of each struct.

    def keep(self, message: Any) -> tuple[Any, Any]:
        """What to keep, and None or a copy to give away. Refuses what could not be stored."""
        if (check := self._checks.get(kind := type(message))) is not None and check(message):
            return copy_struct(message), None
        if (signature := self._signature(message)) in self._flat:
            return self.copy(message), None
        packed, copy = self.snapshot(message)
        fields: Any = dict.values if self._of_dicts else astuple
        if (
            signature
            and not self._has_hooks
            and len(self._flat) < _MAX_SIGNATURES
            and all(isinstance(one, Enum) or type(one) in IMMUTABLE for one in fields(message))
            and packed[:1] != _EXACT
            and signature == self._signature(copy)
        ):
            self._flat.append(signature)
            if not self._of_dicts and kind not in self._checks:
                self._checks[kind] = type_check(kind, [{type(one)} for one in astuple(message)])
        return packed, copy

    def thaw(self, kept: Any) -> Any:
        """A copy to give away."""
        return self.unpack(kept) if type(kept) is bytes else self.copy(kept)

    def freeze(self, kept: Any) -> bytes:
        if type(kept) is bytes:
            return kept
        try:
            if self._decode(packed := self._encode(kept)) == kept:
                return packed
        except UNFIT:
            pass
        return _EXACT + pack_value(kept)

    def revive(self, packed: bytes) -> tuple[Any, Any]:
        """As `keep`, of what was frozen."""
        message = self.unpack(packed)
        return (message, None) if self._signature(message) in self._flat else (packed, message)

    def freeze_all(self, kept: list[Any]) -> bytes | list[bytes]:
        """One JSON array, if that reads back unchanged."""
        if bytes not in set(map(type, kept)):
            with suppress(*UNFIT):
                if self._decode_all(packed := self._encode(kept)) == kept:
                    return packed
        return list(map(self.freeze, kept))

    def revive_all(self, frozen: bytes | list[bytes]) -> tuple[Iterable[Any], Iterable[Any]]:
        """All that is to be kept, and all the copies."""
        if isinstance(frozen, bytes):
            with suppress(*UNFIT):
                messages = self._decode_all(frozen)
                # All were flat. One of each class shows whether that class has changed since.
                samples = dict(zip(map(type, messages), messages, strict=True)).values()
                if all(self._signature(sample) in self._flat for sample in samples):
                    return messages, repeat(None)
            frozen = list(map(bytes, msgspec.json.decode(frozen, type=list[msgspec.Raw])))
        kept, spares = zip(*map(self.revive, frozen), strict=True)
        return kept, spares

    def _signature(self, message: Any) -> list[object] | None:
        if self._of_dicts:
            return [*message, *map(type, message.values())] if type(message) is dict else None
        if isinstance(message, msgspec.Struct):
            return [type(message), *map(type, astuple(message))]
        return None


def _parts_of(info: object, seen: set[int]) -> Iterator[object]:
    """A type that msgspec has described, and every type inside it."""
    if isinstance(info, tuple):
        for part in info:
            yield from _parts_of(part, seen)
    elif isinstance(info, msgspec.Struct) and id(info) not in seen:
        seen.add(id(info))
        yield info
        yield from _parts_of(astuple(info), seen)


def _changes(value: Any, copy: Any) -> Iterator[tuple[bool, Any, Any]]:
    """Each part that the copy has only in a plainer type, and whether that is a dict's key."""
    pairs: Iterable[tuple[Any, Any]] = ()
    if value == copy:
        return
    if isinstance(value, dict) and isinstance(copy, dict):
        lost = [key for key in value if key not in copy and not isinstance(key, str)]
        yield from ((True, key, "") for key in lost)  # As text, or with parts that are.
        pairs = ((value[key], copy[key]) for key in value if key in copy)
    elif type(value) is not type(copy):
        if isinstance(copy, str | list | dict):
            yield False, value, copy
    elif isinstance(value, set | frozenset):
        pairs = zip(value - copy, copy - value, strict=False)
    elif isinstance(value, list | tuple):
        pairs = zip(value, copy, strict=False)
    elif isinstance(value, msgspec.Struct):
        pairs = zip(astuple(value), astuple(copy), strict=True)
    elif dataclasses.is_dataclass(value):
        pairs = ((getattr(value, f.name), getattr(copy, f.name)) for f in dataclasses.fields(value))
    for part, other in pairs:
        yield from _changes(part, other)
