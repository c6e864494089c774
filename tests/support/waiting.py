"""Waits on conditions. The deadline only turns a hang into a failure."""

import asyncio
import inspect
import time

DEADLINE = 60.0
POLL = 0.02


def wait_until(condition, what="the condition", timeout=DEADLINE):
    """Return the first truthy result of condition()."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(POLL)
    return result


async def eventually(condition, what="the condition", timeout=DEADLINE):
    """As wait_until, on the event loop. The condition may be a coroutine function."""
    deadline = time.monotonic() + timeout
    while True:
        result = condition()
        if inspect.isawaitable(result):
            result = await result
        if result:
            return result
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        await asyncio.sleep(POLL)
