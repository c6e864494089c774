"""A lease on etcd, and how long this process may believe that it holds it."""

import asyncio
import contextlib
import logging
import time

from gazette.allocator.keeper import RENEWALS_PER_LEASE, Keeper, Orders
from gazette.errors import Unavailable
from gazette.etcd.client import EtcdClient

log = logging.getLogger(__name__)


class Lease:
    """Time counts from when a renewal was sent, so we give the lease up before etcd ends it."""

    def __init__(self, etcd: EtcdClient, id: int, seconds: float, asked_at: float) -> None:
        self.id = id
        self.seconds = seconds
        self._etcd = etcd
        self._expires_at = asked_at + seconds
        self._keeper: Keeper | None = None
        self._lost = asyncio.Event()
        self.why_lost = ""
        self.was_cut_short = False  # Whether it was taken from us while it had time left.

    @classmethod
    async def grant(cls, etcd: EtcdClient, seconds: float) -> "Lease":
        asked_at = time.monotonic()
        return cls(etcd, *await etcd.grant(seconds), asked_at)

    @property
    def held(self) -> bool:
        """Once false, always false."""
        if not self.why_lost and time.monotonic() >= self._expires_at:
            self._hear_keeper()  # It may have renewed while this process was too busy to notice.
            if time.monotonic() >= self._expires_at:
                self.lose(f"it could not be renewed within {self.seconds:g} s")
        return not self.why_lost

    def lose(self, why: str) -> None:
        if not self.why_lost:
            self.why_lost, self.was_cut_short = why, time.monotonic() < self._expires_at
        self._lost.set()

    async def keep(self, member_key: str, *, keeper_process: bool, whereabouts: str = "") -> None:
        """Renew until the lease is known or presumed lost.

        The loop renews too when there is a keeper, which covers the time it takes to start.
        """
        async with asyncio.TaskGroup() as tasks:
            renewing = [tasks.create_task(self._renew())]
            if keeper_process:
                renewing.append(tasks.create_task(self._tend_keeper(member_key, whereabouts)))
            while self.held:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(self._expires_at - time.monotonic()):
                        await self._lost.wait()
            for task in renewing:
                task.cancel()

    async def _renew(self) -> None:
        interval = self.seconds / RENEWALS_PER_LEASE
        await asyncio.sleep(interval)
        while self.held:
            sent_at = time.monotonic()
            try:
                left = await self._etcd.renew(self.id, timeout=2 * interval)
            except Unavailable as error:
                log.warning("could not renew the lease: %s", error)
                await asyncio.sleep(interval / 4)
                continue
            if not left:
                self.lose("etcd ended it")
            self._expires_at = max(self._expires_at, sent_at + left)
            await asyncio.sleep(interval)

    async def _tend_keeper(self, member_key: str, whereabouts: str) -> None:
        etcd = self._etcd
        orders = Orders(
            etcd.endpoints, etcd.security, self.id, self.seconds, member_key, whereabouts
        )
        while True:
            try:
                with Keeper(orders) as self._keeper:
                    while self._keeper.heartbeat():
                        self._hear_keeper()
                        await asyncio.sleep(min(1.0, self.seconds / RENEWALS_PER_LEASE))
                    self._hear_keeper()
                log.warning("the process that renews the lease died; starting another")
            except OSError as error:
                log.warning("cannot start the process that renews the lease: %s", error)
            finally:
                self._keeper = None
            await asyncio.sleep(self.seconds / RENEWALS_PER_LEASE)

    def _hear_keeper(self) -> None:
        if self._keeper:
            self._expires_at = max(self._expires_at, self._keeper.renewed_until())
