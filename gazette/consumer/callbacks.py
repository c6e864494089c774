"""Refuses hooks and callbacks whose body a call would not run: async ones, and generators."""

import inspect
from types import AsyncGeneratorType, CoroutineType, GeneratorType

from gazette.errors import InvalidInput


class NeverRan(InvalidInput):
    """The code is at fault, so no message is set aside for it."""


def check_plain(function: object, what: str) -> None:
    """Does not look through decorators, as one may well run what it wraps."""
    for each in (function, type(function).__call__):
        if inspect.iscoroutinefunction(each) or inspect.isasyncgenfunction(each):
            raise _refusal(f"{what} is an async def")
        if inspect.isgeneratorfunction(each):
            raise _refusal(f"{what} is a generator")


def check_ran(result: object, what: str) -> None:
    """Catches what a decorator or a lambda hid from `check_plain`. None needs no check."""
    if isinstance(result, CoroutineType):
        if inspect.getcoroutinestate(result) == inspect.CORO_CREATED:
            result.close()
            raise _refusal(f"{what} returned a coroutine")
    elif isinstance(result, AsyncGeneratorType) or (
        isinstance(result, GeneratorType)
        and inspect.getgeneratorstate(result) == inspect.GEN_CREATED
    ):
        raise _refusal(f"{what} returned a generator")


def run_hook(application: object, name: str, *arguments: object) -> None:
    if (result := getattr(application, name)(*arguments)) is not None:
        check_ran(result, name)


def _refusal(finding: str) -> NeverRan:
    return NeverRan(
        f"{finding}, whose body would never run; write a plain function that calls txn.publish "
        "for its outputs, and asyncio.run for anything that must be awaited"
    )
