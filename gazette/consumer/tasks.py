"""What asyncio's task groups leave to their users."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Coroutine
from typing import Any


@contextlib.asynccontextmanager
async def running(*coroutines: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """Run them beside the block. Their failure ends it, and its end cancels them."""
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(coroutine) for coroutine in coroutines]
        yield
        for task in tasks:
            task.cancel()


async def uninterrupted(clean_up: Coroutine[Any, Any, None], seconds: float) -> None:
    """Wait up to `seconds` for it to finish, and only then honour a cancellation."""
    task = asyncio.create_task(clean_up)
    deadline = time.monotonic() + seconds
    cancellation = None
    while not task.done() and (left := deadline - time.monotonic()) > 0:
        try:
            await asyncio.wait([task], timeout=left)
        except asyncio.CancelledError as error:
            cancellation = error
    if cancellation:
        raise cancellation
    if task.done():
        task.result()


def first_cause(error: BaseException) -> BaseException:
    """Task groups wrap the failure that ended them."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
