"""Quick checks of a struct whose fields are scalars, which spare it a round trip through bytes."""

import keyword
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
from msgspec import inspect

Check = Callable[[Any], bool]

# These equal a field's description only if it has no constraints.
_SCALARS: list[tuple[inspect.Type, type]] = [
    (inspect.NoneType(), type(None)),
    (inspect.BoolType(), bool),
    (inspect.IntType(), int),
    (inspect.FloatType(), float),
    (inspect.StrType(), str),
    (inspect.BytesType(), bytes),
]


def never(value: object) -> bool:
    return False


def type_check(kind: type[msgspec.Struct], types: Sequence[set[type]]) -> Check:
    """Whether a value is of exactly that class, and each field exactly one of its types.

    It is compiled, as a dataclass's methods are, since a loop takes three times as long.
    """
    names: dict[str, object] = {"kind": kind}
    tests = ["type(value) is kind"]
    for number, (field, allowed) in enumerate(zip(kind.__struct_fields__, types, strict=True)):
        if not (field.isascii() and field.isidentifier()) or keyword.iskeyword(field):
            return never
        is_one = len(allowed) == 1
        names[f"t{number}"] = next(iter(allowed)) if is_one else allowed
        tests.append(f"type(value.{field}) {'is' if is_one else 'in'} t{number}")
    check: Check = eval(f"lambda value: {' and '.join(tests)}", names)
    return check


def exactness_check(kind: Any) -> Check:
    """Passes only values that msgpack, if it takes them, is sure to give back as that type."""
    if any(kind is scalar for _, scalar in _SCALARS):
        return lambda value: type(value) is kind
    if not isinstance(kind, msgspec.StructMeta) or hasattr(kind, "__post_init__"):
        return never
    try:
        info: Any = inspect.type_info(kind)
    except TypeError:  # Only Pydantic can describe one of its fields.
        return never
    types = [_scalars_in(field.type) for field in info.fields]
    return type_check(info.cls, types) if all(types) else never


def _scalars_in(info: inspect.Type) -> set[type]:
    """None of a union that has any other member, which could take a scalar's bytes for its own."""
    members = info.types if isinstance(info, inspect.UnionType) else (info,)
    found = {scalar for plain, scalar in _SCALARS if plain in members}
    return found if len(found) == len(members) else set()
