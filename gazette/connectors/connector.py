"""What sources and sinks share: a name, a copy for each primary, secrets, and how errors count."""

import asyncio
import concurrent.futures
import copy
import inspect
import logging
import re
import traceback
from collections.abc import Awaitable, Callable
from functools import cached_property
from typing import Any, ClassVar, Self
from urllib.parse import quote, quote_plus

from gazette.consumer.application import Application, check_application
from gazette.consumer.callbacks import check_callable
from gazette.consumer.handlers.loop import process_loop
from gazette.consumer.loading import Packaged
from gazette.consumer.replica.failures import may_pass
from gazette.consumer.shard import Shard
from gazette.errors import GazetteError, InvalidInput, Unavailable

_log = logging.getLogger(__name__)

_HIDDEN = "***"
# What is secret by its place, whether or not it was given to `hide`.
_CREDENTIALS = re.compile(
    r"(?<=://)[^/\s]*(?=@)|(?<=[?&])[\w.-]*(?:key|token|secret|password|signature)=[^&\s'\"]+",
    re.IGNORECASE,
)


class Connector(Packaged):
    """An instance says what to run. Each primary shard works on a shallow copy of it.

    Users' subclasses share its attributes, so private ones avoid such likely names as `_call`.
    """

    shard: Shard
    """The shard that this copy serves."""
    shard_index: int
    """Its number, from 0."""

    _hooks: ClassVar[tuple[str, ...]]
    _hidden_texts: tuple[str, ...] = ()
    _awaited: concurrent.futures.Future[Any] | None = None

    def __init__(self, name: str, *, standbys: int, dead_letters: bool) -> None:
        self.name = name
        self.standbys = standbys
        self.dead_letters = dead_letters
        for hook in self._hooks:
            check_callable(getattr(self, hook), f"{type(self).__name__}.{hook}")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({getattr(self, 'name', '')!r})"

    def hide(self, *secrets: str | bytes | None) -> None:
        """Keep these out of the errors that reach logs, statuses and dead letters."""
        texts = [s.decode("latin-1") if isinstance(s, bytes) else str(s) for s in secrets if s]
        forms = {form for t in texts for form in (t, repr(t)[1:-1], quote(t, ""), quote_plus(t))}
        self._hidden_texts = tuple(sorted({*self._hidden_texts, *forms}, key=len, reverse=True))

    def _define(self) -> tuple[type[Application[Any, Any]], dict[str, Any]]:
        """The base of its application's class, and that class's own settings."""
        raise NotImplementedError

    @cached_property
    def _application(self) -> type[Application[Any, Any]]:
        if "standbys" not in vars(self):
            raise InvalidInput(f"{type(self).__name__}.__init__ must call super().__init__")
        base, own = self._define()
        own |= {"name": self.name, "standbys": self.standbys, "dead_letters": self.dead_letters}
        application = type(type(self).__name__, (base,), own | {"_connector": self})
        check_application(application)
        return application

    def _copy_for(self, shard: Shard) -> Self:
        own = copy.copy(self)
        number = shard.id.rpartition("-")[2]
        if not number.isdecimal():
            raise InvalidInput(f"the id of a connector's shard must end in its number: {shard.id}")
        own.shard, own.shard_index = shard, int(number)
        return own

    def _scrub(self, text: str) -> str:
        for secret in self._hidden_texts:
            text = text.replace(secret, _HIDDEN)
        return _CREDENTIALS.sub(_HIDDEN, text)

    def _run_hook(self, hook: Callable[..., Any], *arguments: object) -> Any:
        """Plain or async. It raises Unavailable if the outside is away, and never a secret."""
        try:
            result = hook(*arguments)
            if inspect.isawaitable(result):
                work = result if asyncio.iscoroutine(result) else _finish(result)
                self._awaited = asyncio.run_coroutine_threadsafe(work, process_loop().loop)
                return self._awaited.result()
            return result
        except Exception as error:
            failure = self._told(error)
            if failure is error:
                raise
        raise failure from None

    def _close_quietly(self, close: Callable[[], object]) -> None:
        try:
            self._run_hook(close)
        except Exception as error:  # It must not hide the failure that led here.
            _log.warning("shard %s: close failed: %s", self.shard.id, error)

    def _told(self, error: Exception) -> Exception:
        if isinstance(error, GazetteError | MemoryError):
            return self._without_secrets(error)
        if may_pass(error):
            return Unavailable(self._scrub(f"{type(error).__name__}: {error}".strip()))
        return self._without_secrets(error)

    def _without_secrets(self, error: Exception) -> Exception:
        whole = "".join(traceback.format_exception(error))
        if (scrubbed := self._scrub(whole)) == whole:
            return error
        for kind in GazetteError.__subclasses__():
            if isinstance(error, kind) and kind.__module__ == GazetteError.__module__:
                return kind(self._scrub(str(error)))
        return GazetteError(scrubbed)


async def _finish(awaitable: Awaitable[Any]) -> Any:
    return await awaitable
