"""Field names outside ASCII, which msgspec would drop without a word.

To decode a dataclass, an attrs class or a TypedDict, it compares each key with the UTF-8 that
Python has cached for the field's name. Such a name has none until something has encoded it.
"""

import contextlib
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

K = TypeVar("K")


def with_all_names(kind: K) -> K:
    """Wrap every type that is not our own in this, before a decoder is made for it."""
    with contextlib.suppress(TypeError, NameError):  # The decoder says what is wrong with it.
        _encode_names(inspect.type_info(kind), set())
    return kind


def _encode_names(part: Any, seen: set[int]) -> None:
    if isinstance(part, tuple):
        for each in part:
            _encode_names(each, seen)
    elif isinstance(part, inspect.Type | inspect.Field) and id(part) not in seen:
        seen.add(id(part))
        if isinstance(part, inspect.Field):
            msgspec.json.encode(part.name)
        _encode_names(msgspec.structs.astuple(part), seen)
