"""Uploads completed spools, retrying for as long as it takes."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from gazette.broker.scheme import JournalView
from gazette.broker.spool_files import SpoolFile
from gazette.errors import GazetteError
from gazette.fragment.names import Fragment
from gazette.fragment.stores import Stores, write_fragment

log = logging.getLogger(__name__)

UPLOADS_AT_ONCE = 4
LONGEST_RETRY_SECONDS = 60.0


@dataclass(frozen=True)
class CompletedSpool:
    fragment: Fragment
    file: SpoolFile
    created: int  # The spec's create revision.
    syncing: asyncio.Future[None] | None
    on_persisted: Callable[[], None]


class Persister:
    def __init__(self, view: JournalView, stores: Stores, *, spools_survive: bool) -> None:
        self._view = view
        self._stores = stores
        self._spools_survive = spools_survive
        self._uploaders = ThreadPoolExecutor(UPLOADS_AT_ONCE, "gazette-upload")
        self._tasks: set[asyncio.Task[None]] = set()
        self._draining = asyncio.Event()

    def add(self, spool: CompletedSpool, delay: float = 0) -> None:
        task = asyncio.create_task(self._persist(spool, delay))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def drain(self) -> None:
        """Persist everything now. Waits out a failing store unless the spools survive an exit."""
        self._draining.set()
        while self._tasks:
            await asyncio.gather(*self._tasks)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await asyncio.to_thread(self._uploaders.shutdown)

    async def _persist(self, spool: CompletedSpool, delay: float) -> None:
        # A store that got ahead of the synced record would demand a reset-head after a crash.
        if spool.syncing is not None:
            await asyncio.shield(spool.syncing)
        if delay:
            await self._pause(delay)
        retry = 0.1
        while True:
            is_last_chance = self._draining.is_set()
            try:
                if await self._upload(spool) or is_last_chance:
                    return
            except (GazetteError, OSError) as error:
                log.warning("cannot persist %s yet: %s", spool.fragment.path, error)
                if is_last_chance and self._spools_survive:
                    return
            await (asyncio.sleep(1) if is_last_chance else self._pause(retry))
            retry = min(retry * 2, LONGEST_RETRY_SECONDS)

    async def _upload(self, spool: CompletedSpool) -> bool:
        """False if the journal has no store at present."""
        fragment, file = spool.fragment, spool.file
        item = self._view.items.get(fragment.journal)
        run = asyncio.get_running_loop().run_in_executor
        # A journal created since under the same name may be reusing these offsets.
        if item is None or item.create_revision != spool.created:
            log.info("dropping %s, as its journal was deleted", fragment.path)
        elif stores := item.spec.fragment.stores:
            store, content = self._stores.get(stores[0]), file.chunks(fragment.length)
            await run(self._uploaders, write_fragment, store, fragment, content)
            spool.on_persisted()
        else:
            return False
        await run(self._uploaders, file.discard)
        return True

    async def _pause(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._draining.wait()
