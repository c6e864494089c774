"""The names of a type's fields at every depth, by which a stored value is read back. No I/O.

A decoder skips a field that it does not know, and fills in a default for one that is absent. So
nothing but these names can tell that a field has been renamed.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, get_args

import msgspec
from msgspec import inspect

from gazette.store.encoding import UNVALIDATED

Fields = Mapping[str, Sequence[str]]
"""Of the record at each path, such as `.visits[]`. The value itself has the empty path."""


def fields_of(kind: Any) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for path, name in _of_annotation(kind, "", ()):
        if name not in found.setdefault(path, []):
            found[path].append(name)
    return found


def lost_field(before: Fields, now: Fields) -> str | None:
    lost = (f"{path}.{n}" for path in before for n in before[path] if n not in now.get(path, ()))
    return next((name.lstrip(".") for name in lost), None)


def unknown_field(plain: Any, fields: Fields, path: str = "") -> str | None:
    """One that a value of dicts and lists has, and that decoding would drop."""
    if isinstance(plain, dict) and path in fields:
        if "*" not in (known := fields[path]):
            for name in plain.keys() - {UNVALIDATED, *known}:
                return f"{path}.{name}".lstrip(".")
        parts = [(f"{path}.{name}", value) for name, value in plain.items()]
    elif isinstance(plain, dict | list):
        values = plain.values() if isinstance(plain, dict) else plain
        parts = [(f"{path}[]", value) for value in values]
    else:
        return None
    return next(filter(None, (unknown_field(value, fields, at) for at, value in parts)), None)


def _of_annotation(kind: Any, path: str, within: tuple[Any, ...]) -> Iterator[tuple[str, str]]:
    try:
        info = inspect.type_info(kind)
    except TypeError:  # Only Pydantic can decode it, as with a union of its models.
        is_union = "Union" in type(kind).__name__
        for part in get_args(kind):
            yield from _of_annotation(part, path if is_union else f"{path}[]", within)
    else:
        yield from _of_info(info, path, within)


def _of_info(info: Any, path: str, within: tuple[Any, ...]) -> Iterator[tuple[str, str]]:
    if (kind := getattr(info, "cls", None)) is not None:
        if kind in within:
            return
        within = (*within, kind)
    if kind is not None and hasattr(kind, "model_construct"):
        if kind.model_config.get("extra") == "allow":
            yield path, "*"
        for name, model_field in kind.model_fields.items():
            yield path, name
            yield from _of_annotation(model_field.annotation, f"{path}.{name}", within)
    elif hasattr(info, "fields"):
        by_place = isinstance(info, inspect.NamedTupleType) or getattr(info, "array_like", False)
        if tag := getattr(info, "tag_field", None):
            yield path, tag
        for place, field in enumerate(info.fields):
            name = f"{field.encode_name} (in place {place})" if by_place else field.encode_name
            yield path, name
            yield from _of_info(field.type, f"{path}.{name}", within)
    else:
        is_wrapper = isinstance(info, inspect.UnionType | inspect.Metadata)
        for part in msgspec.structs.astuple(info):
            for inner in part if isinstance(part, tuple) else (part,):
                if isinstance(inner, inspect.Type):
                    yield from _of_info(inner, path if is_wrapper else f"{path}[]", within)
