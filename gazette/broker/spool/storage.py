"""The broker's use of blob stores: off the loop, and with a note of which are failing."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from gazette.broker import metrics
from gazette.errors import GazetteError, Unavailable
from gazette.fragment import health
from gazette.fragment.blobs import BlobStore
from gazette.fragment.stores import Stores
from gazette.fragment.urls import service_of, shown_url

log = logging.getLogger(__name__)

CALLS_AT_ONCE = 4  # Of each kind on each bucket, so that one that hangs holds up no other.
CHECK_SECONDS = 60.0

_Result = TypeVar("_Result")


class Storage:
    def __init__(self, file_root: Path | None, *, file_only: bool = False) -> None:
        self._stores = Stores(file_root)
        self._file_only = file_only
        self._threads = ThreadPoolExecutor(64, "gazette-store")
        self._turns: dict[tuple[str, str], asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(CALLS_AT_ONCE)
        )
        self._errors: dict[tuple[str, str], str] = {}  # Of the latest call of each kind.

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def open(self, url: str, *, keep: bool = True) -> BlobStore:
        """Blocks the first time, to load the store's library."""
        return self._stores.get("file:///" if self._file_only else url, keep=keep)

    async def run(self, work: Callable[[], _Result]) -> _Result:
        return await asyncio.get_running_loop().run_in_executor(self._threads, work)

    async def call(self, kind: str, url: str, work: Callable[[BlobStore], _Result]) -> _Result:
        """Do a "list" or a "write", and note how it went."""
        async with self._turns[kind, service_of(url)]:
            try:
                result = await self.run(lambda: work(self.open(url)))
            except (GazetteError, OSError) as error:
                self._errors[kind, url] = str(error)
                raise
            except Exception as error:  # A store's library must not end the attempts to persist.
                log.exception("store %s failed", shown_url(url))
                self._errors[kind, url] = repr(error)
                raise Unavailable(f"store {shown_url(url)}: {error!r}") from error
        self._errors[kind, url] = ""
        return result

    def write_error(self, url: str) -> str:
        return self._errors.get(("write", url), "")

    async def check(self, url: str, delete_prefix: str | None) -> str:
        """Try the store now. Returns what is wrong with it, if anything."""

        def probe() -> None:
            # Callers may name any number of stores, and each has a client with its connections.
            health.check_store(store := self.open(url, keep=False))
            if delete_prefix is not None:
                health.check_delete(store, delete_prefix)

        try:
            async with asyncio.timeout(CHECK_SECONDS), self._turns["check", ""]:
                await self.run(probe)
            cause = ""
        except TimeoutError:
            cause = f"store {shown_url(url)} did not pass its check within {CHECK_SECONDS:g} s"
        except (GazetteError, OSError) as error:
            cause = str(error)
        if ("list", url) in self._errors:  # Callers cannot add labels without limit.
            outcome = "error" if cause else "success"
            metrics.HEALTH_CHECKS.labels(metrics.store_label(url), outcome).inc()
        return cause

    def samples(self, in_use: set[str]) -> Iterator[metrics.Sample]:
        failing = {url for (_, url), error in list(self._errors.items()) if error}
        for label in {metrics.store_label(url) for url in in_use}:
            is_failing = any(metrics.store_label(url) == label for url in failing & in_use)
            yield "gazette_store_failing", (label,), is_failing
