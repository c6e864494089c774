"""A member's own key, through which it joins, answers its witnesses, and says that it exits."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from typing import Generic

from gazette.allocator.standing import Standing, with_standing
from gazette.allocator.state import Member, S, V
from gazette.allocator.view import ClusterView
from gazette.errors import Unavailable
from gazette.etcd.operations import CreateRevisionIs, Get, ModRevisionIs, Op, Put
from gazette.protocol import broker_pb2 as pb

log = logging.getLogger(__name__)

EXEMPT_LEASES = 30
RETRY_SECONDS = 0.25
REMINDER_SECONDS = 10.0
_ANSWER_RETRY_SECONDS = 0.05


class Presence(Generic[S, V]):
    def __init__(self, view: ClusterView[S, V], process: pb.ProcessSpec, limit: int) -> None:
        self.key = view.member_key(process.id.zone, process.id.suffix)
        self.abandoned_lease = 0  # The last one that we gave up and failed to revoke.
        self._view = view
        self._process = process
        self._limit = limit
        self._exempt_until = 0.0

    async def announce(self, lease: int) -> int:
        """Create the key, and return its revision."""
        etcd, key, remind_at = self._view.etcd, self.key, 0.0
        create: list[Op] = [Put(key, self._value(exiting=False), lease), Get(key)]
        while True:
            try:
                (found,) = (await etcd.txn([CreateRevisionIs(key, 0)], create, [Get(key)])).values
                # The key may be from an earlier attempt whose reply was lost.
                if found and found.lease == lease:
                    return found.mod_revision
                if found and found.lease == self.abandoned_lease != 0:
                    await etcd.revoke(found.lease)
                    continue
                obstacle = "another process has that id; waiting for it to exit or expire"
            except Unavailable as error:
                obstacle = str(error)
            if time.monotonic() >= remind_at:
                log.warning("%s cannot join yet: %s", key, obstacle)
                remind_at = time.monotonic() + REMINDER_SECONDS
            await asyncio.sleep(RETRY_SECONDS)

    async def mark_exiting(self, member: Member) -> None:
        ours = CreateRevisionIs(member.key, member.create_revision)
        mark = Put(member.key, self._value(exiting=True), keep_lease=True)
        try:
            await self._view.wait_for((await self._view.etcd.txn([ours], [mark])).revision)
        except Unavailable as error:
            log.warning("%s cannot announce its exit yet: %s", self.key, error)
            await asyncio.sleep(RETRY_SECONDS)

    def exempt(self, lease_seconds: float) -> None:
        """A member that was evicted alive is left alone for a long while, so it cannot flap."""
        self._exempt_until = time.monotonic() + EXEMPT_LEASES * lease_seconds

    async def keep(self, own_member: Callable[[], Member | None]) -> None:
        """Answer each question, and end an exemption that has run its time. Until cancelled."""
        view = self._view
        while True:
            member, standing = own_member(), self._standing()
            if member is None or member.standing == standing:
                left = self._exempt_until - time.monotonic()
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(left if standing == Standing.EXEMPT else None):
                        await view.next_change()
                continue
            unchanged = ModRevisionIs(member.key, member.mod_revision)
            answer = Put(member.key, self._value(exiting=member.exiting), keep_lease=True)
            try:
                await view.wait_for((await view.etcd.txn([unchanged], [answer])).revision)
            except Unavailable:
                await asyncio.sleep(_ANSWER_RETRY_SECONDS)

    def _value(self, *, exiting: bool) -> bytes:
        spec = self._view.scheme.encode_member(self._process, self._limit, exiting)
        return with_standing(spec, self._standing())

    def _standing(self) -> Standing:
        return Standing.EXEMPT if time.monotonic() < self._exempt_until else Standing.WATCHED
