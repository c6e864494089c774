"""Holds large uploads back for the moment in which journals change brokers.

A change of route completes every spool that it touches. Compressing and storing them all at once
would slow the few steps for which those journals' appends are waiting.
"""

import asyncio
import math
import time

from gazette.broker.scheme import JournalView

LARGE_BYTES = 4 << 20
QUIET_SECONDS = 0.2
LONGEST_SECONDS = 1.0  # A spool may be the last copy of its bytes.


class UploadDelay:
    def __init__(self, view: JournalView) -> None:
        self._changed_at = -math.inf
        view.observe(self._on_change)

    async def before_upload(self, size: int) -> None:
        latest = time.monotonic() + (LONGEST_SECONDS if size >= LARGE_BYTES else 0)
        while (left := min(self._changed_at + QUIET_SECONDS, latest) - time.monotonic()) > 0:
            await asyncio.sleep(left)

    def _on_change(self, journals: set[str]) -> None:
        self._changed_at = time.monotonic()
