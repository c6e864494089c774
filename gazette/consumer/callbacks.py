"""Sees to it that the body of a hook or callback runs, which a mere call does not ensure."""

import functools
import inspect
from collections.abc import Callable, Coroutine
from contextvars import ContextVar
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any, TypeVar, cast

from gazette.consumer.transaction import lend
from gazette.errors import InvalidInput

F = TypeVar("F")

awaiter: ContextVar[Callable[[Coroutine[Any, Any, Any], str], object] | None]
awaiter = ContextVar("awaiter", default=None)
"""Runs a coroutine to its end. Set on a shard's thread, which can wait for the handlers' loop."""


class Misuse(InvalidInput):
    """The code is at fault, so no message is set aside for it."""


class NeverRan(Misuse):
    """The call returned without running the function's body."""


def is_async(function: object) -> bool:
    """Does not look through decorators, as one may well run what it wraps."""
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


def lending(handler: F) -> F:
    """For one that is called with a `txn` first. A plain one, or None, comes back as it is."""
    if not (callable(handler) and is_async(handler)):
        return handler
    return cast(F, functools.update_wrapper(functools.partial(lend, handler), handler, updated=()))


def check_callable(function: object, what: str) -> None:
    """For what may be plain or async."""
    for each in (function, type(function).__call__):
        if inspect.isgeneratorfunction(each) or inspect.isasyncgenfunction(each):
            raise _generator(f"{what} is a generator")


def check_plain(function: object, what: str) -> None:
    """For what is called in the middle of something that cannot wait."""
    check_callable(function, what)
    if is_async(function):
        raise _coroutine(f"{what} is an async def")


def check_ran(result: object, what: str) -> None:
    """Runs a coroutine where that is possible, and otherwise refuses. None needs no check."""
    if isinstance(result, CoroutineType):
        if inspect.getcoroutinestate(result) == inspect.CORO_CREATED:
            if (finish := awaiter.get()) is None:
                result.close()
                raise _coroutine(f"{what} returned a coroutine")
            check_ran(finish(result, what), what)
    elif isinstance(result, AsyncGeneratorType) or (
        isinstance(result, GeneratorType)
        and inspect.getgeneratorstate(result) == inspect.GEN_CREATED
    ):
        raise _generator(f"{what} returned a generator")


def run_hook(application: object, name: str, *arguments: object) -> None:
    if (result := lending(getattr(application, name))(*arguments)) is not None:
        check_ran(result, name)


def caller_of(application: type, name: str) -> str | None:
    """Another method that uses this one."""
    for base in application.__mro__:
        for other, value in vars(base).items():
            if other != name and inspect.isfunction(value) and _mentions(value, name):
                return other
    return None


def _mentions(function: object, name: str) -> bool:
    """Also beneath a decorator, and in a lambda or a nested function."""
    code = getattr(function, "__code__", function)
    if not inspect.iscode(code):
        return False
    inner = (*code.co_consts, getattr(function, "__wrapped__", None))
    return name in code.co_names or any(_mentions(each, name) for each in inner)


def _generator(finding: str) -> NeverRan:
    return NeverRan(f"{finding}, whose body would never run; call txn.publish in place of yield")


def _coroutine(finding: str) -> NeverRan:
    return NeverRan(
        f"{finding}, whose body would never run, as its caller cannot await it; "
        "write a plain function, or await it in the handler"
    )
