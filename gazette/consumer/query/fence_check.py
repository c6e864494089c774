"""Keeps a primary that has been replaced, and has not yet heard so, from answering queries."""

import asyncio
import logging
import math
import time

from gazette.recoverylog.writer import LogWriter

_log = logging.getLogger(__name__)

# One check serves this long, which spares a busy shard an append for each query.
FRESH_SECONDS = 0.1
# Queries outlast an outage of the brokers, in which nobody can take the log either.
PATIENCE_SECONDS = 1.0


class FenceCheck:
    """A successor takes the recovery log's fence before it commits anything."""

    def __init__(self, log: LogWriter) -> None:
        self._log = log
        self._held_at = -math.inf
        self._is_overdue = False
        self._wanted, self._ended = asyncio.Event(), asyncio.Event()

    async def run(self) -> None:
        """Raises Fenced once the log is another's."""
        while True:
            await self._wanted.wait()
            self._wanted.clear()
            asked_at, barrier = time.monotonic(), self._log.barrier(fresh=True)
            if (await asyncio.wait([barrier], timeout=PATIENCE_SECONDS))[1]:
                _log.warning(
                    "recovery log %s does not answer; until it does, queries are answered from "
                    "state that is stale if another primary has taken over",
                    self._log.name,
                )
                self.give_up()
            await barrier
            self._held_at, self._is_overdue = asked_at, False
            self._wake()

    async def confirm(self) -> None:
        since = time.monotonic() - FRESH_SECONDS
        while self._held_at < since and not self._is_overdue:
            self._wanted.set()
            await self._ended.wait()

    def give_up(self) -> None:
        self._is_overdue = True
        self._wake()

    def _wake(self) -> None:
        self._ended.set()
        self._ended.clear()
