"""One process's place in a cluster: joining, leading, losing its lease, and leaving."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Generic

from gazette.allocator.handover import Handover, awaited_handover
from gazette.allocator.keeper import REVOKE_SECONDS
from gazette.allocator.leader import Leader, await_company
from gazette.allocator.lease import Lease
from gazette.allocator.presence import REMINDER_SECONDS, RETRY_SECONDS, Presence
from gazette.allocator.state import Assignment, Member, S, V, check_name_part
from gazette.allocator.succession import prepare_to_lead
from gazette.allocator.view import ClusterView, Observer
from gazette.allocator.witness import Witness
from gazette.errors import InvalidInput, NotFound, Unavailable
from gazette.protocol import broker_pb2 as pb

log = logging.getLogger(__name__)


class Membership(Generic[S, V]):
    """The caller has loaded the view, and runs view.watch() beside run().

    An assignment that moves to a lower slot is the same replica. One that moves to a higher slot
    is a primary giving way: it starts again, with an empty value, as a new replica.

    `lives_in_replicas` tells the items of which something is lost with their last replica.
    A new leader that finds too few members, all idle, waits up to `company_seconds` for others.
    The keeper reports the sightings in the folder `whereabouts` if this process dies or hangs.
    """

    def __init__(
        self,
        view: ClusterView[S, V],
        process: pb.ProcessSpec,
        limit: int,
        lease_seconds: float,
        *,
        keeper_process: bool = True,
        lives_in_replicas: Callable[[S], bool] = lambda spec: False,
        company_seconds: float = 0.0,
        whereabouts: Path | None = None,
    ) -> None:
        check_name_part(process.id.zone, "a member's zone")
        check_name_part(process.id.suffix, "a member's id")
        if lease_seconds <= 0:
            raise InvalidInput(f"the etcd lease must be longer than zero, not {lease_seconds:g} s")
        self._view = view
        self._id = (process.id.zone, process.id.suffix)
        self._presence = Presence(view, process, limit)
        self._key = self._presence.key
        self._lease_seconds = lease_seconds
        self._keeper_process = keeper_process
        self._whereabouts = str(whereabouts.absolute()) if whereabouts else ""
        self._lives_in_replicas = lives_in_replicas
        self._company_seconds = company_seconds
        self._lease: Lease | None = None
        self._joined = asyncio.Event()
        self._exiting = asyncio.Event()
        self._observers: list[Observer] = []
        self._local: tuple[object, Mapping[str, Assignment[V]]] = (None, {})
        view.observe(self._on_change)

    async def run(self) -> None:
        """Be a member, rejoining after each lost lease, until exit() has finished."""
        while not self._exiting.is_set():
            try:
                lease = await Lease.grant(self._view.etcd, self._lease_seconds)
            except Unavailable as error:
                log.warning("%s cannot join yet: %s", self._key, error)
                await asyncio.sleep(RETRY_SECONDS)
                continue
            self._lease = lease
            try:
                await self._serve(lease)
            finally:
                await self._give_up(lease)

    async def joined(self) -> None:
        """Wait until the view shows this member."""
        await self._joined.wait()

    def absence(self) -> str:
        """Why this process is no member now, so that its view may be old. Empty if it is one."""
        if self._joined.is_set() and self._lease is not None and self._lease.held:
            return ""
        return "this process has lost its lease on etcd, and does no work until it has joined again"

    def exit(self) -> None:
        """Have run() hand over whatever other members can take, and then return."""
        self._exiting.set()

    @property
    def id(self) -> tuple[str, str]:
        return self._id

    def local_assignments(self) -> Mapping[str, Assignment[V]]:
        """Ours, by item id. Empty from the moment that the lease is known or presumed lost."""
        lease = self._lease
        if lease is None or not lease.held:
            return {}
        as_of = (lease.id, self._view.changes_applied)
        if self._local[0] != as_of:
            held = self._view.assigned_to(*self._id)
            self._local = as_of, {i: a for i, a in held.items() if a.lease == lease.id}
        return self._local[1]

    def observe(self, callback: Observer) -> None:
        """As the view's, and also called with the dropped items when the lease is lost."""
        self._observers.append(callback)

    def _on_change(self, item_ids: set[str]) -> None:
        if self._lease and self._joined.is_set() and not self._own_member(self._lease):
            self._lease.lose("its key is gone from etcd")
        for observer in self._observers:
            observer(set(item_ids))

    def _own_member(self, lease: Lease) -> Member | None:
        member = self._view.members.get(self._id)
        return member if member and member.lease == lease.id else None

    async def _serve(self, lease: Lease) -> None:
        keeping = lease.keep(
            self._key, keeper_process=self._keeper_process, whereabouts=self._whereabouts
        )
        async with asyncio.TaskGroup() as group:
            tasks = [
                group.create_task(keeping),
                group.create_task(self._take_part(lease)),
                group.create_task(self._hand_over(lease)),
                group.create_task(self._bear_witness(lease)),
                group.create_task(self._presence.keep(lambda: self._own_member(lease))),
            ]
            preparing = group.create_task(prepare_to_lead(self._view, self._id))
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in (*tasks, preparing):
                task.cancel()
        if lease.why_lost:
            log.warning("%s lost its lease and drops its work: %s", self._key, lease.why_lost)
        if lease.was_cut_short:
            self._presence.exempt(lease.seconds)

    async def _give_up(self, lease: Lease) -> None:
        self._lease = None
        self._joined.clear()
        dropped = set(self._view.assigned_to(*self._id))
        try:
            for observer in self._observers:
                observer(set(dropped))
        finally:
            try:
                async with asyncio.timeout(REVOKE_SECONDS):
                    await self._view.etcd.revoke(lease.id)
            except (Unavailable, TimeoutError):
                if self._own_member(lease):
                    self._presence.abandoned_lease = lease.id

    async def _take_part(self, lease: Lease) -> None:
        try:
            await self._view.wait_for(await self._presence.announce(lease.id))
        except NotFound:
            lease.lose("etcd ended it")
            return
        while member := self._own_member(lease):
            self._joined.set()
            if self._view.leader() == member:
                log.info("%s now leads the allocation", self._key)
                if self._company_seconds:
                    await await_company(self._view, self._company_seconds)
                await Leader(self._view, member).run()
            else:
                await self._view.next_change()
        lease.lose("its key is gone from etcd")

    async def _bear_witness(self, lease: Lease) -> None:
        while not (member := self._own_member(lease)):
            await self._view.next_change()
        await Witness(self._view, member, self._lives_in_replicas).run()

    async def _hand_over(self, lease: Lease) -> None:
        await self._exiting.wait()
        began = time.monotonic()
        remind_at = began + REMINDER_SECONDS
        while member := self._own_member(lease):
            reason, item_id = awaited_handover(self._view, self._id)
            # A successor may never catch up, and replication drops when we go either way.
            if reason == Handover.NOTHING or (
                reason == Handover.SUCCESSOR and time.monotonic() > began + lease.seconds
            ):
                return
            if time.monotonic() >= remind_at:
                log.warning("%s exits once another member is ready to take %s", self._key, item_id)
                remind_at += REMINDER_SECONDS
            if not member.exiting:
                await self._presence.mark_exiting(member)
                continue
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(RETRY_SECONDS):
                    await self._view.next_change()
