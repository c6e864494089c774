"""A pool, a client or a model that all the shards of a process use."""

import asyncio
import contextlib
import inspect
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import Any, Generic, Self, TypeVar, overload

from gazette.errors import InvalidInput

T = TypeVar("T")


class Shared(Generic[T]):
    """A class attribute that each shard's instance reads as what `open()` gave.

    It is opened for the first primary in the process, on the loop of the async handlers. If it is a
    context manager, plain or async, it is entered, and then left when the last primary has stopped.
    """

    @overload
    def __init__(self, open: Callable[[], AbstractAsyncContextManager[T]]) -> None: ...
    @overload
    def __init__(self, open: Callable[[], AbstractContextManager[T]]) -> None: ...
    @overload
    def __init__(self, open: Callable[[], Awaitable[T]]) -> None: ...
    @overload
    def __init__(self, open: Callable[[], T]) -> None: ...
    def __init__(self, open: Callable[[], Any]) -> None:
        if not callable(open):
            raise InvalidInput(f"Shared needs a function that opens the thing, not {open!r}")
        self._open = open

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type) -> T: ...
    def __get__(self, instance: object, owner: type) -> Any:
        if instance is None:
            return self
        raise InvalidInput(
            "a Shared attribute is open only from open_store onwards, not in __init__"
        )


class _Opened:
    def __init__(self) -> None:
        self.lock = asyncio.Lock()
        self.users = 0
        self.value: object = None
        self.closing = contextlib.AsyncExitStack()


_opened: dict[tuple[Shared[Any], asyncio.AbstractEventLoop], _Opened] = {}


def shared_of(application: object) -> dict[str, Shared[Any]]:
    """By attribute. One that the instance has replaced, as a test's factory may, is left out."""
    found = {name: inspect.getattr_static(application, name, None) for name in dir(application)}
    return {name: value for name, value in found.items() if isinstance(value, Shared)}


async def acquire(shared: Shared[Any]) -> object:
    entry = _opened.setdefault((shared, asyncio.get_running_loop()), _Opened())
    async with entry.lock:
        if not entry.users:
            value = shared._open()
            if inspect.iscoroutine(value):
                value = await value
            if isinstance(value, AbstractAsyncContextManager):
                value = await entry.closing.enter_async_context(value)
            elif isinstance(value, AbstractContextManager):
                value = entry.closing.enter_context(value)
            elif inspect.isawaitable(value):
                value = await value
            entry.value = value
        entry.users += 1
        return entry.value


async def release(shared: Shared[Any]) -> None:
    entry = _opened[shared, asyncio.get_running_loop()]
    async with entry.lock:
        entry.users -= 1
        if not entry.users:
            entry.value = None
            await entry.closing.aclose()
