"""Follows a position down the applications that feed this one.

Once a shard has committed its input up to a position, and written that commit's ACKs, all that
came of the input lies before the heads of its outputs. Those heads are the next stage's position.
"""

import asyncio
import logging
from collections.abc import Coroutine, Iterable, Mapping, Set
from dataclasses import dataclass
from typing import Any, TypeVar

import grpc

from gazette.consumer.losses.record import Accepted
from gazette.consumer.query.neighbours import Neighbours
from gazette.consumer.runtime import Runtime
from gazette.consumer.setup.scheme import ShardView, primary_of
from gazette.consumer.tasks import first_cause
from gazette.errors import QueryFailed, Unauthorized, Unavailable
from gazette.fragment.resets import MOST_UNRECORDED, is_reset_gap
from gazette.journal.statuses import UncertainHead
from gazette.message.position import Position
from gazette.protocol import consumer_pb2 as cpb
from gazette.protocol.consumer_pb2_grpc import ShardStub
from gazette.protocol.validation import strip_meta
from gazette.rpc.channels import ChannelPool, describe_rpc_error, from_rpc_error
from gazette.rpc.tokens import Capability

_log = logging.getLogger(__name__)

T = TypeVar("T")

_RETRY_SECONDS = 0.02
_ATTEMPT_SECONDS = 2.0  # A frozen primary never answers, but it does get replaced.
_FAR_PAST = MOST_UNRECORDED // 2  # Only a reset of a head takes a shard so far past a position.


@dataclass(frozen=True)
class Stage:
    name: str
    view: ShardView
    sources: Set[str]
    outputs: Set[str]


def sources_of(view: ShardView, shard_ids: Iterable[str]) -> set[str]:
    specs = (view.items[id].spec for id in shard_ids if id in view.items)
    return {strip_meta(source.journal) for spec in specs for source in spec.sources}


class Chain:
    def __init__(self, runtime: Runtime, neighbours: Neighbours, peers: ChannelPool) -> None:
        self.neighbours = neighbours
        self._client = runtime.client
        self._security = runtime.config.security
        self._peers = peers
        self._passed_over: set[str] = set()

    async def stages_before(self, journals: Set[str]) -> list[Stage]:
        """All that feed the journals. Except in a cycle, each comes after those that feed it."""
        unvisited, stages = dict(await self.neighbours.outputs()), list[Stage]()

        async def visit(fed: Set[str]) -> None:
            for name, outputs in sorted(unvisited.items()):
                if name in unvisited and not outputs.isdisjoint(fed):
                    del unvisited[name]
                    view = await self.neighbours.view_of(name)
                    await visit(sources := sources_of(view, view.items))
                    stages.append(Stage(name, view, sources, outputs))

        await visit(journals)
        return stages

    async def follow(
        self,
        position: Position,
        stages: list[Stage],
        wanted: Set[str],
        waits: dict[str, str],
        *,
        is_optional: bool,
    ) -> Position:
        """Add to it the `wanted` journals' offsets. `waits` says why each shard keeps us waiting.

        If `is_optional`, an application that nobody runs is passed over.
        """
        left = list(stages)
        while stage := next((each for each in left if not each.sources.isdisjoint(position)), None):
            left.remove(stage)
            if is_optional and self._is_stopped(stage):
                continue
            awaited: set[str] = set()
            # A shard that has split meanwhile has answered for only half of its keys.
            while ids := [id for id in stage.view.items if id not in awaited]:
                await _all(self._await_shard(stage, id, position, waits) for id in ids)
                awaited.update(ids)
            needed = set(wanted).union(*(later.sources for later in left))
            journals = sorted(stage.outputs & needed)
            heads = await _all(self._head(journal) for journal in journals)
            position |= dict(zip(journals, heads, strict=True))
        return position

    async def _head(self, journal: str) -> int:
        try:
            return await self._client.head(journal, whole=True)
        except UncertainHead as error:  # Its stored end may lie before the awaited outputs.
            raise Unavailable(str(error)) from None

    def _is_stopped(self, stage: Stage) -> bool:
        if stage.view.members or stage.name in self.neighbours.companions:
            return False
        if stage.name not in self._passed_over:
            self._passed_over.add(stage.name)
            _log.warning("queries do not wait for %s while it has no consumer", stage.name)
        return True

    async def _await_shard(
        self, stage: Stage, shard_id: str, position: Position, waits: dict[str, str]
    ) -> None:
        view, where = stage.view, f"shard {shard_id}, which the position must pass first,"
        while item := view.items.get(shard_id):
            journals = (source.journal for source in item.spec.sources)
            offsets = {j: position[strip_meta(j)] for j in journals if strip_meta(j) in position}
            if not offsets:
                break
            primary = primary_of(view, shard_id)
            if item.spec.disable:
                raise QueryFailed(f"{where} is disabled; enable it, or delete it if it is retired")
            if primary and primary.value.code == cpb.ReplicaStatus.FAILED:
                raise QueryFailed(f"{where} has failed; see the status of {stage.name}")
            if primary and (member := view.members.get((primary.zone, primary.suffix))):
                waits[shard_id] = f"{where} has not consumed that far"
                try:
                    response = await self._stat(member.endpoint, shard_id, offsets)
                except grpc.RpcError as error:
                    if isinstance(refusal := from_rpc_error(error, where), Unauthorized):
                        raise QueryFailed(
                            f"{where} refuses our token; give the consumers of {stage.name} and "
                            f"{self.neighbours.name} an auth key in common"
                        ) from refusal
                    if error.code() != grpc.StatusCode.DEADLINE_EXCEEDED:
                        waits[shard_id] = f"{where} is out of reach: {describe_rpc_error(error)}"
                        await asyncio.sleep(_ATTEMPT_SECONDS / 10)
                else:
                    if response.status == cpb.OK:
                        await _refuse_lost(view, shard_id, offsets, response.read_through)
                        await view.wait_for(response.header.etcd.revision)
                        break
            else:
                waits[shard_id] = (
                    f"{where} has no primary; start a consumer of {stage.name} or, if it is "
                    f"retired, run `gazctl apps delete {stage.name}`"
                )
            await asyncio.sleep(_RETRY_SECONDS)
        waits.pop(shard_id, None)

    async def _stat(
        self, endpoint: str, shard_id: str, offsets: Mapping[str, int]
    ) -> cpb.StatResponse:
        call = ShardStub(self._peers.get(endpoint)).Stat(
            cpb.StatRequest(shard=shard_id, read_through=offsets),
            metadata=self._security.metadata(Capability.READ),
            timeout=_ATTEMPT_SECONDS,
        )
        try:
            return await call
        finally:
            call.cancel()


async def _refuse_lost(
    view: ShardView, shard_id: str, offsets: Mapping[str, int], reached: Mapping[str, int]
) -> None:
    for journal, offset in offsets.items():
        if reached.get(journal, 0) - offset > _FAR_PAST:
            gaps = (await Accepted.load(view, shard_id)).of(journal)
            if any(begin < offset < end and is_reset_gap(begin, end) for begin, end in gaps):
                raise QueryFailed(
                    f"the message before offset {offset} of {journal} was lost in a reset of its "
                    f"head, and {shard_id} may not have consumed it; ask without that position"
                )


async def _all(work: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(each) for each in work]
    except ExceptionGroup as failures:
        raise first_cause(failures) from None
    return [task.result() for task in tasks]
