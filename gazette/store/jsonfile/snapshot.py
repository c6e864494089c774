"""Undoes changes to a state in place, as the application may hold on to any part of it."""

import dataclasses
from collections.abc import Collection
from typing import Any

_PLAIN = frozenset({str, int, float, bool, type(None)})
_ABSENT = object()


class Snapshot:
    """A shallow copy of each object in a state that can change."""

    def __init__(self, state: Any) -> None:
        self._copies: dict[int, tuple[Any, Any]] = {}
        waiting = [state]
        while waiting:
            if id(part := waiting.pop()) not in self._copies:
                inner = self._copy(part)
                if not _PLAIN.issuperset(map(type, inner)):
                    waiting += [each for each in inner if type(each) not in _PLAIN]

    def put_back(self) -> None:
        for part, copy in self._copies.values():
            if isinstance(part, dict | set):
                part.clear()
                part.update(copy)
            elif isinstance(part, list | bytearray):
                part[:] = copy
            else:
                for name, value in copy.items():
                    if getattr(part, name, _ABSENT) is not value:  # So never in a frozen one.
                        delattr(part, name) if value is _ABSENT else setattr(part, name, value)

    def _copy(self, part: Any) -> Collection[Any]:
        """Returns what the part holds. These are all the containers that a state may have."""
        if isinstance(part, tuple | frozenset):
            return part
        if isinstance(part, list | set | bytearray):
            self._copies[id(part)] = part, (items := list(part))
            return items
        if hasattr(part, "model_construct"):  # Setting a Pydantic model's field may validate it.
            return [vars(part), part.model_extra]
        if isinstance(part, dict):
            fields = dict(part)
        else:
            fields = {name: getattr(part, name, _ABSENT) for name in _field_names(part)}
        self._copies[id(part)] = part, fields
        return fields.values()


def _field_names(part: Any) -> Collection[str]:
    if dataclasses.is_dataclass(part):
        return [field.name for field in dataclasses.fields(part)]
    of_attrs = [field.name for field in getattr(part, "__attrs_attrs__", ())]
    return getattr(part, "__struct_fields__", of_attrs)
