"""Starts and ends this broker's replicas as its assignments come and go."""

import asyncio
import contextlib
from collections.abc import Iterable

from gazette.allocator.membership import Membership
from gazette.allocator.state import Assignment
from gazette.broker.epochs.leftovers import Leftovers
from gazette.broker.replica import JournalReplica
from gazette.broker.replication.pipeline import FINISH_SECONDS
from gazette.broker.resolver import LocalJournal, Resolver
from gazette.broker.spool.files import SpoolFiles
from gazette.broker.upkeep import keep_listing, keep_pulsing
from gazette.errors import Unavailable
from gazette.protocol import broker_pb2 as pb


class Hosting:
    def __init__(
        self,
        resolver: Resolver,
        membership: Membership[pb.JournalSpec, pb.Route],
        leftovers: Leftovers,
        tasks: asyncio.TaskGroup,
    ) -> None:
        self._resolver = resolver
        self._view = resolver.view
        self._journals = resolver.local_journals
        self._membership = membership
        self._leftovers = leftovers
        self._persister = leftovers.persister
        self._storage = leftovers.persister.storage
        self._folder = leftovers.folder
        self._tasks = tasks
        self._upkeep: dict[str, list[asyncio.Task[None]]] = {}
        self._placements: dict[str, object] = {}  # Each replica's, when it last acted on one.
        self._ending: set[asyncio.Task[None]] = set()
        self._replicas: set[JournalReplica] = set()  # Those that are retiring too.
        self._is_closed = False
        self._loads, self._revision = self._view.loads, self._view.revision  # At the last change.
        membership.observe(self._on_change)
        resolver.epochs.observe(self._on_epoch)

    async def close(self) -> None:
        self._is_closed = True
        for journal in list(self._journals):
            self._end(journal)
        self._resolver.forget_resolutions()
        await asyncio.gather(*self._ending)

    def abandon(self) -> None:
        """Stop at once, as the task group is being cancelled."""
        self._is_closed = True
        for local in self._journals.values():
            if local.pipeline:
                local.pipeline.abort(Unavailable("the broker is stopping"))
        self._journals.clear()
        self._resolver.forget_resolutions()

    def salvage(self) -> None:
        """After abandon(), pass on what the replicas hold."""
        while self._replicas:
            self._leftovers.add(self._replicas.pop().close())

    def _on_epoch(self, journal: str) -> None:
        if (local := self._journals.get(journal)) and local.pipeline and not local.term:
            local.replica.notify()
            if local.awaited:
                local.replica.pulse_wanted.set()

    def _on_change(self, journals: Iterable[str]) -> None:
        if self._is_closed:
            return
        assigned = self._membership.local_assignments()
        for journal in journals:
            item, local = self._view.items.get(journal), self._journals.get(journal)
            created = item.create_revision if item else 0
            is_ours = journal in assigned and not self._may_have_left(assigned[journal])
            if local and (local.replica.created != created or not is_ours):
                self._end(journal)
            elif local:
                self._reroute(local, is_primary=not assigned[journal].slot)
            else:
                self._persister.hurry(journal)
            if item and journal in assigned and journal not in self._journals:
                self._start(journal, created)
        self._loads, self._revision = self._view.loads, self._view.revision
        self._resolver.forget_resolutions()

    def _may_have_left(self, assignment: Assignment[pb.Route]) -> bool:
        """And come back unseen. The journal may have used its replica's last offsets again."""
        is_new = assignment.create_revision > self._revision and not assignment.value.members
        return is_new and self._view.loads != self._loads

    def _start(self, journal: str, created: int) -> None:
        files = self._folder.files_of(created) if self._folder else SpoolFiles()
        replica = JournalReplica(journal, created, files, self._persister)
        self._replicas.add(replica)
        self._journals[journal] = LocalJournal(replica)
        self._placements[journal] = self._placement(journal)
        listing = keep_listing(self._resolver, self._storage, self._persister.describer, replica)
        self._upkeep[journal] = [
            self._tasks.create_task(listing),
            self._tasks.create_task(keep_pulsing(self._resolver, replica)),
        ]

    def _placement(self, journal: str) -> object:
        """Changes with the spec and the route, but not when the primary announces that route."""
        held = [(each.key, each.create_revision) for each in self._view.assignments_of(journal)]
        return self._view.loads, self._view.items[journal].mod_revision, held

    def _is_announced(self, journal: str) -> bool:
        assignments = self._view.assignments_of(journal)
        return self._view.scheme.is_consistent(assignments[0], assignments)

    def _reroute(self, local: LocalJournal, *, is_primary: bool) -> None:
        journal = local.replica.journal
        has_moved = self._placements[journal] != (placement := self._placement(journal))
        self._placements[journal] = placement
        self._persister.hurry(journal)
        if has_moved:
            local.replica.listing_wanted.set()  # The spec may name other stores now.
        if is_primary and (has_moved or not (local.term and self._is_announced(journal))):
            local.replica.pulse_wanted.set()
        if (pipeline := local.pipeline) is None:
            return
        if local.term is None:
            local.replica.notify()  # It may be waiting to record its route.
        members = self._view.members
        if gone := [m for m in pipeline.route.members if (m.zone, m.suffix) not in members]:
            pipeline.abort(Unavailable(f"broker {gone[0].suffix} has left the cluster"))
        elif not is_primary:
            pipeline.finish()

    def _end(self, journal: str) -> None:
        local = self._journals.pop(journal)
        del self._placements[journal]
        for task in self._upkeep.pop(journal):
            task.cancel()
        if local.pipeline:
            local.pipeline.finish()  # At once: another primary may be handing out offsets.
        task = self._tasks.create_task(self._retire(local))
        self._ending.add(task)
        task.add_done_callback(self._ending.discard)

    async def _retire(self, local: LocalJournal) -> None:
        replica = local.replica
        if local.pipeline:
            await local.pipeline.close()
        # Let the primary end its stream, rather than fail the appends that are in it.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(FINISH_SECONDS):
                while replica.has_writer:
                    await replica.next_change()
        self._replicas.discard(replica)
        self._leftovers.add(replica.close())
