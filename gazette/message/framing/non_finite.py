"""Refuses NaN and infinity in a message. JSON has neither, and encoders write null for them."""

import math
import re
from typing import Any

import msgspec
from msgspec import inspect

from gazette.message.scalars import plain_scalar

# A msgpack float whose exponent is all ones. Other bytes seldom look the same.
_SUSPECT = re.compile(rb"\xcb[\x7f\xff][\xf0-\xff]")
_pack = msgspec.msgpack.Encoder(enc_hook=plain_scalar).encode


def check_finite(message: Any) -> None:
    """Raises ValueError, which names the field."""
    try:
        if not _SUSPECT.search(_pack(message)):
            return
    except (TypeError, OverflowError):  # It holds something that only JSON can.
        pass
    _search(msgspec.to_builtins(message, enc_hook=_opaque), "$")


def may_hide_in(info: Any, seen: dict[int, Any] | None = None) -> bool:
    """Whether a type has a place that takes both floats and null, so that decoding won't tell."""
    if isinstance(info, inspect.AnyType | inspect.RawType):
        return True
    if isinstance(info, inspect.UnionType) and info.includes_none:
        members = (m.type if isinstance(m, inspect.Metadata) else m for m in info.types)
        if any(isinstance(m, inspect.FloatType | inspect.CustomType) for m in members):
            return True
    seen = {} if seen is None else seen  # Shared, or classes that refer to one another take ages.
    if id(info) in seen or not isinstance(info, msgspec.Struct | tuple):
        return False
    parts = info if isinstance(info, tuple) else msgspec.structs.astuple(info)
    seen[id(info)] = info
    return any(may_hide_in(part, seen) for part in parts)


def _opaque(value: Any) -> Any:
    try:
        return plain_scalar(value)
    except TypeError:
        return None


def _search(plain: Any, path: str) -> None:
    if isinstance(plain, float) and not math.isfinite(plain):
        raise ValueError(f"JSON cannot hold {plain}; use None for a missing value - at `{path}`")
    if isinstance(plain, dict):
        for name, value in plain.items():
            _search(value, f"{path}.{name}")
    elif isinstance(plain, list | tuple):
        for index, value in enumerate(plain):
            _search(value, f"{path}[{index}]")
