"""What an application opens when its shard starts, and closes when it stops."""

import asyncio
import contextlib
import inspect
import logging
from collections.abc import Callable
from typing import Any

from gazette.consumer.callbacks import caller_of, check_ran
from gazette.consumer.handlers.hooks import Hooks
from gazette.consumer.handlers.shared import acquire, release, shared_of
from gazette.consumer.shard import Shard

_log = logging.getLogger(__name__)

LIFE_HOOKS = ("on_start", "on_stop")

_STOP_SECONDS = 5.0


class Life:
    """Each thing that it starts, it puts on the `stack` to be stopped."""

    def __init__(
        self, application: Any, shard: Shard, hooks: Hooks, stack: contextlib.ExitStack
    ) -> None:
        self._on_close = stack.callback
        self._application = application
        self._shard = shard
        self._hooks = hooks

    def open_shared(self) -> None:
        for name, shared in shared_of(self._application).items():
            value = self._hooks.finish_opening(acquire(shared), f"opening {name}")
            self._on_close(self._stop, f"closing {name}", release, shared)
            setattr(self._application, name, value)

    def start(self) -> None:
        application, kind = self._application, type(self._application)
        if not why_not_a_hook(kind, "on_start"):
            started = self._hooks.finish_opening(application.on_start(self._shard), "on_start")
            check_ran(started, "on_start")
        if not why_not_a_hook(kind, "on_stop"):
            self._on_close(self._stop, "on_stop", application.on_stop, self._shard)

    def _stop(self, what: str, function: Callable[[Any], object], argument: object) -> None:
        """The shard is stopping anyway, perhaps for a failure that must not be hidden."""
        try:
            if asyncio.iscoroutine(result := function(argument)):
                result = self._hooks.finish(result, what, _STOP_SECONDS)
            check_ran(result, what)
        except Exception:
            _log.exception("shard %s: %s failed", self._shard.id, what)


def why_not_a_hook(application: type, name: str) -> str:
    """A class may have a method of that name for a purpose of its own, such as a start event."""
    if not inspect.isfunction(method := getattr(application, name, None)):
        return "it is no method"
    parameters = [each.strip("_") for each in inspect.signature(method).parameters]
    if parameters[1:] not in (["shard"], [""]):
        return "its parameters are not (self, shard)"
    return f"{other} calls it" if (other := caller_of(application, name)) else ""
