"""Evicts a member whose process is gone, rather than wait for its lease to run out.

A reset and then a refusal is how a dead process looks, but also a firewall. So the witness puts
the question where a member that still renews its lease must see it: in its key in etcd. The member
or its keeper answers by writing the key, and the eviction holds only if nobody has.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from typing import Generic

from gazette.allocator.standing import Standing, restate, standing_of
from gazette.allocator.state import Member, S, V
from gazette.allocator.suspicion import address_of, still_replicated, survivors, watched_by
from gazette.allocator.tripwire import tripped
from gazette.allocator.view import ClusterView
from gazette.errors import GazetteError, Unavailable
from gazette.etcd.client import EtcdClient
from gazette.etcd.operations import MAX_TXN_OPS, Check, CreateRevisionIs, Delete, Get, ModRevisionIs
from gazette.rpc.backoff import Backoff

log = logging.getLogger(__name__)

ANSWER_SECONDS = 0.25
# When etcd, or this machine, is slow to put the question, the answer will be slow too.
ANSWER_ROUND_TRIPS = 4
# Longer, as a predecessor is evicted even from its last replicas.
PREDECESSOR_ANSWER_SECONDS = 1.0
# A member that answered is left alone for a while, and each time for longer.
FIRST_REST_SECONDS, LONGEST_REST_SECONDS = 1.0, 60.0


class Witness(Generic[S, V]):
    """Watches a few others as `member`, until cancelled."""

    def __init__(
        self, view: ClusterView[S, V], member: Member, lives_in_replicas: Callable[[S], bool]
    ) -> None:
        self._view = view
        self._member = member
        self._lives_in_replicas = lives_in_replicas
        self._tasks = asyncio.TaskGroup()

    async def run(self) -> None:
        watches: dict[int, asyncio.Task[None]] = {}  # By lease, which is to say by incarnation.
        async with self._tasks:
            while True:
                changed = self._view.member_changes
                members = self._view.members.values()
                wanted = {m.lease: m for m in watched_by(self._member.id, members)}
                for lease in watches.keys() - wanted.keys():
                    watches.pop(lease).cancel()
                for lease in wanted.keys() - watches.keys():
                    watches[lease] = self._tasks.create_task(self._watch(wanted[lease]))
                while self._view.member_changes == changed:
                    await self._view.next_change()

    async def _watch(self, member: Member) -> None:
        rest = Backoff(FIRST_REST_SECONDS, LONGEST_REST_SECONDS)
        while address := address_of(member):
            await tripped(*address)
            # A task of its own, since this one is cancelled halfway through an eviction.
            await asyncio.shield(self._tasks.create_task(self._try(member)))
            await rest.wait()

    async def _try(self, suspect: Member) -> None:
        try:
            began = time.monotonic()
            if not (question := await _question(self._view.etcd, suspect)):
                return
            await self._view.wait_for(question)
            allowed = ANSWER_SECONDS + ANSWER_ROUND_TRIPS * (time.monotonic() - began)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(allowed):
                    await self._closed(suspect, question)
            # Never sent again: while etcd is away, a live member cannot answer.
            with contextlib.suppress(Unavailable):
                await self._evict_if_silent(suspect, question)
            await self._closed(suspect, question)
            if (now := self._view.members.get(suspect.id)) and now.lease == suspect.lease:
                log.info("%s answered in etcd, but %s refuses us", suspect.key, suspect.endpoint)
            else:
                # Which deletes its assignments. Whoever deleted its key may not have got this far.
                await self._view.etcd.revoke(suspect.lease)
        except GazetteError as error:
            log.warning("%s seems gone, but its lease has to run out: %s", suspect.key, error)

    def _is_open(self, suspect: Member, question: int) -> bool:
        now = self._view.members.get(suspect.id)
        return now is not None and now.mod_revision == question

    async def _closed(self, suspect: Member, question: int) -> None:
        while self._is_open(suspect, question):
            await self._view.next_change()

    async def _evict_if_silent(self, suspect: Member, question: int) -> None:
        view = self._view
        while self._is_open(suspect, question):
            planned_at, kept = view.revision, survivors(view, suspect, self._lives_in_replicas)
            if kept is None or len(kept) + 4 > MAX_TXN_OPS:
                log.warning("%s seems gone, but may hold a last replica, and stays", suspect.key)
                return
            # Two members cannot evict each other, nor two witnesses an item's last two replicas.
            checks: list[Check] = [ModRevisionIs(suspect.key, question)]
            checks += [CreateRevisionIs(m.key, m.create_revision) for m in {self._member, *kept}]
            room = MAX_TXN_OPS - len(checks)
            held = still_replicated(view, planned_at, suspect, kept, self._lives_in_replicas, room)
            if held is None:
                await view.next_change()
                continue
            if (await view.etcd.txn(checks + held, [Delete(suspect.key)])).succeeded:
                log.warning("evicted %s: its port closed, and it did not answer", suspect.key)
                return
            await view.wait_for(planned_at + 1)


async def evict_predecessor(
    etcd: EtcdClient, member: Member, meanwhile: Callable[[], None]
) -> None:
    """For a process that has taken over the member's disk, and so can speak for its replicas.

    The member is asked first: its id may be in use again, or the disk may be an image of its own.
    `meanwhile` is called once the question is put, as work begun sooner would lengthen the wait.
    """
    began = time.monotonic()
    if question := await _question(etcd, member):
        round_trips = ANSWER_ROUND_TRIPS * (time.monotonic() - began)
        meanwhile()
        await asyncio.sleep(PREDECESSOR_ANSWER_SECONDS + round_trips)
        if (await etcd.txn([ModRevisionIs(member.key, question)], [Delete(member.key)])).succeeded:
            log.warning("evicted %s: it last ran on this disk, and did not answer", member.key)
            await etcd.revoke(member.lease)


async def _question(etcd: EtcdClient, suspect: Member) -> int:
    """The revision of the question, ours or another witness's. 0 if there is none to put."""
    found = await etcd.get(suspect.key)
    for _ in range(2):
        if found is None or found.lease != suspect.lease:
            break
        if (standing := standing_of(found.value)) != Standing.WATCHED:
            return found.mod_revision if standing == Standing.QUESTIONED else 0
        checks, ops = restate(found, Standing.QUESTIONED)
        result = await etcd.txn(checks, ops, [Get(suspect.key)])
        if result.succeeded:
            return result.revision
        (found,) = result.values
    return 0
