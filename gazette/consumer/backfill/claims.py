"""The keys in etcd by which a backfill holds an application's shards.

The run's key admits its tasks. Each attempt at a shard makes that shard's key anew, and may write
hints only while it stands. A consumer deletes the key before it recovers the shard, and a backfill
looks for consumers after it has made the key, so at least one of the two sees the other.
"""

from collections.abc import Iterable

import msgspec

from gazette.consumer.setup.keys import BACKFILL
from gazette.consumer.setup.scheme import ShardAssignment, ShardView
from gazette.errors import Conflict, Fenced
from gazette.etcd.operations import MAX_TXN_OPS, CreateRevisionIs, Delete, ModRevisionIs, Put
from gazette.protocol.consumer_pb2 import ReplicaStatus


class Tally(msgspec.Struct, frozen=True):
    """How far the backfill of one shard has come."""

    bytes_read: int = 0
    """The sum of its offsets, so it includes what earlier runs consumed."""
    messages: int = 0
    """Consumed by the present attempt."""
    done: bool = False


class Claims:
    """The view must be watching."""

    def __init__(self, view: ShardView) -> None:
        self._view = view
        self._etcd = view.etcd
        self._run_key = f"{view.root}/{BACKFILL}"

    async def begin_run(self) -> int:
        """Displace any earlier run, and return the number that admits this one's tasks."""
        self.refuse_consumers()
        run = await self._etcd.put(self._run_key, b"")
        await self._drop_shards(run)
        return run

    async def end_run(self, run: int) -> None:
        """Stop any task that still runs."""
        await self._drop_shards(run)
        await self._etcd.txn([ModRevisionIs(self._run_key, run)], [Delete(self._run_key)])

    async def claim(self, run: int, shard: str) -> ShardAssignment:
        """Displace any earlier attempt. The result stands in for a primary's assignment."""
        key, admitted = self._key(shard), ModRevisionIs(self._run_key, run)
        await self._etcd.txn([admitted], [Delete(key)])
        made = await self._etcd.txn(
            [admitted, CreateRevisionIs(key, 0)], [Put(key, msgspec.json.encode(Tally()))]
        )
        await self._view.wait_for(made.revision)
        self.refuse_consumers()
        if not made.succeeded:
            raise _displaced(shard)
        revision = made.revision
        return ShardAssignment(
            key, shard, "", "this backfill", 0, ReplicaStatus(), revision, revision, lease=0
        )

    async def report(self, claim: ShardAssignment, tally: Tally) -> None:
        """Raises unless the claim still stands."""
        self.refuse_consumers()
        result = await self._etcd.txn(
            [CreateRevisionIs(claim.key, claim.create_revision)],
            [Put(claim.key, msgspec.json.encode(tally))],
        )
        if not result.succeeded:
            raise _displaced(claim.item_id)

    async def tallies(self) -> list[Tally]:
        found = await self._etcd.get_prefix(self._key(""))
        return [msgspec.json.decode(entry.value, type=Tally) for entry in found]

    async def revoke(self, shard: str) -> None:
        """For a consumer. A backfill that has stalled must not replace its hints later."""
        await self._etcd.txn([], [Delete(self._key(shard))])

    def refuse_consumers(self) -> None:
        if members := sorted(member.suffix for member in self._view.members.values()):
            raise Conflict(
                f"cannot backfill {self._view.root.rpartition('/')[2]} while its consumers run "
                f"({_some(members)}); stop them, or let them catch up by themselves. One that "
                "was killed counts until its lease ends"
            )

    def _key(self, shard: str) -> str:
        return f"{self._run_key}/{shard}"

    async def _drop_shards(self, run: int) -> None:
        keys = [entry.key for entry in await self._etcd.get_prefix(self._key(""))]
        for start in range(0, len(keys), MAX_TXN_OPS):
            deletes = [Delete(key) for key in keys[start : start + MAX_TXN_OPS]]
            await self._etcd.txn([ModRevisionIs(self._run_key, run)], deletes)


def _some(names: Iterable[str]) -> str:
    first, *others = names
    return f"{first} and {len(others)} more" if others else first


def _displaced(shard: str) -> Fenced:
    return Fenced(
        f"the backfill of shard {shard} has stopped: it was cancelled, or another backfill or a "
        "consumer has taken the shard over"
    )
