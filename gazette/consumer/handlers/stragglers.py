"""The tasks that a call has started, and that are still running when it fails.

`asyncio.gather` leaves such behind. They may hold the store, so the call cannot be undone, or made
again, before they have ended.
"""

import asyncio
import contextlib
import logging
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path
from types import FrameType
from typing import Any

from gazette.consumer.txn.threads import is_standard

_log = logging.getLogger(__name__)

CANCEL_SECONDS = 2.0

_PACKAGE = Path(__file__).parents[2]

started: ContextVar[set[asyncio.Task[Any]] | None] = ContextVar("started", default=None)
"""A call that may have to be undone sets this to a new set. Its tasks inherit it."""


def create_task(loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> Any:
    """The task factory of the handlers' loop."""
    task: asyncio.Task[Any] = asyncio.Task(coroutine, loop=loop, **options)
    if (tasks := started.get()) is not None:
        tasks.add(task)
        task.add_done_callback(tasks.discard)
    return task


async def outlast(application: object, *, has_time: bool) -> None:
    """Wait for them until the call's timeout cancels this, as other calls may be awaiting them.

    Then cancel those that are in the application's code. A client's own may be serving others.
    """
    tasks = started.get() or set()
    with contextlib.suppress(asyncio.CancelledError):
        while tasks and has_time:
            await asyncio.wait(tasks)
    package = type(application).__module__.partition(".")[0]
    own = [task for task in tasks if any(_is_own(frame, package) for frame in frames_of(task))]
    for task in own:
        if not task.cancelling() and task.cancel():  # Or it is already cleaning up.
            _log.warning(
                "the handler that started %r has failed, so that is cancelled; "
                "start a task that must last in on_start",
                task,
            )
    if own:
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.wait(own, timeout=CANCEL_SECONDS)


def frames_of(task: asyncio.Task[Any]) -> Iterator[FrameType]:
    """Outermost first, and without Python's or ours."""
    coroutine: Any = task.get_coro()
    while (frame := getattr(coroutine, "cr_frame", None)) is not None:
        name = frame.f_code.co_filename
        if not (is_standard(name) or Path(name).is_relative_to(_PACKAGE)):
            yield frame
        coroutine = coroutine.cr_await


def _is_own(frame: FrameType, package: str) -> bool:
    is_installed = "-packages" in frame.f_code.co_filename
    return not is_installed or frame.f_globals.get("__name__", "").partition(".")[0] == package
