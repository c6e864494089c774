"""Makes `Totals.total` know that it was taken from `Totals`, so that it can name its application.

A plain function cannot: two applications that inherit one query would share the very same object.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from gazette.consumer.query.definition import query_of

_OWNER = "__gazette_owner__"


def track_owners(application: type) -> None:
    for base in application.__mro__:
        for name, member in list(vars(base).items()):
            if inspect.isfunction(member) and query_of(member):
                setattr(base, name, _QueryMethod(member))


def owner_of(method: object) -> type | None:
    """The class from which the query was taken."""
    return getattr(method, _OWNER, None)


class _QueryMethod:
    """An ordinary method to an instance. Each class gets a function of its own."""

    def __init__(self, method: Callable[..., Any]) -> None:
        vars(self).update(vars(method))
        self._method = method
        self._functions: dict[type, Callable[..., Any]] = {}

    def __get__(self, instance: object, owner: type) -> Callable[..., Any]:
        if instance is not None:
            return self._method.__get__(instance, owner)  # type: ignore[no-any-return]
        if owner not in self._functions:
            self._functions.setdefault(owner, self._function_for(owner))
        return self._functions[owner]

    def _function_for(self, owner: type) -> Callable[..., Any]:
        @functools.wraps(self._method)
        def function(*arguments: Any, **keywords: Any) -> Any:
            return self._method(*arguments, **keywords)

        # Pickle finds a function again by these.
        function.__module__ = owner.__module__
        function.__qualname__ = f"{owner.__qualname__}.{function.__name__}"
        setattr(function, _OWNER, owner)
        return function
