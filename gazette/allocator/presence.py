"""The value of a member's own key, through which it answers its witnesses."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from typing import Generic

from gazette.allocator.standing import Standing, with_standing
from gazette.allocator.state import Member, S, V
from gazette.allocator.view import ClusterView
from gazette.errors import Unavailable
from gazette.etcd.operations import ModRevisionIs, Put
from gazette.protocol import broker_pb2 as pb

EXEMPT_LEASES = 30
_RETRY_SECONDS = 0.05


class Presence(Generic[S, V]):
    def __init__(self, view: ClusterView[S, V], process: pb.ProcessSpec, limit: int) -> None:
        self._view = view
        self._process = process
        self._limit = limit
        self._exempt_until = 0.0

    def value(self, *, exiting: bool) -> bytes:
        spec = self._view.scheme.encode_member(self._process, self._limit, exiting)
        return with_standing(spec, self._standing())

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
            answer = Put(member.key, self.value(exiting=member.exiting), keep_lease=True)
            try:
                await view.wait_for((await view.etcd.txn([unchanged], [answer])).revision)
            except Unavailable:
                await asyncio.sleep(_RETRY_SECONDS)

    def _standing(self) -> Standing:
        return Standing.EXEMPT if time.monotonic() < self._exempt_until else Standing.WATCHED
