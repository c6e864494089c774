"""Starts and stops this process's replicas as its assignments change."""

import asyncio

from gazette.allocator.membership import Membership
from gazette.consumer.replica.health import Health
from gazette.consumer.replica.replica import Replica
from gazette.consumer.runtime import Runtime
from gazette.consumer.splitting.warming import Warming
from gazette.protocol.consumer_pb2 import ReplicaStatus, ShardSpec


class Replicas:
    def __init__(self, runtime: Runtime, membership: Membership[ShardSpec, ReplicaStatus]) -> None:
        self._runtime = runtime
        self._membership = membership
        self._running: dict[str, tuple[Replica, asyncio.Task[None]]] = {}
        self._tasks: asyncio.TaskGroup | None = None
        self._warming = Warming(runtime, membership.id)
        membership.observe(self._reconcile)

    def get(self, shard_id: str) -> Replica | None:
        entry = self._running.get(shard_id)
        return entry[0] if entry else None

    def health(self) -> dict[str, Health]:
        """Of the shards whose primary is here."""
        found = {id: replica.health for id, (replica, _) in self._running.items()}
        return {id: health for id, health in found.items() if health is not None}

    async def run(self) -> None:
        """Until cancelled; by then every store is closed."""
        async with asyncio.TaskGroup() as tasks:
            self._tasks = tasks
            tasks.create_task(self._warming.run())
            try:
                self._reconcile(set(self._membership.local_assignments()))
                await asyncio.Future()
            finally:
                self._tasks = None
                for replica, _ in self._running.values():
                    replica.dismissed = True

    def _reconcile(self, shard_ids: set[str]) -> None:
        if self._tasks is None:
            return
        assignments = self._membership.local_assignments()
        for shard_id in shard_ids:
            item = self._runtime.view.items.get(shard_id)
            assignment = assignments.get(shard_id)
            if shard_id in self._running:
                replica, task = self._running[shard_id]
                if item and assignment and replica.continues_as(item.spec, assignment):
                    replica.update(item.spec, assignment)
                    continue
                replica.dismissed = True
                task.cancel()
                del self._running[shard_id]
            if item and assignment:
                replica = Replica(self._runtime, item.spec, assignment, self._warming)
                task = self._tasks.create_task(replica.run(), name=f"shard {shard_id}")
                task.add_done_callback(replica.on_end)
                self._running[shard_id] = (replica, task)
