"""What a consumer shows on its status page."""

import asyncio
from collections.abc import Sequence

from gazette.consumer import metrics
from gazette.consumer.admin.catalog import ShardCatalog
from gazette.consumer.admin.service import ShardService
from gazette.consumer.runtime import Runtime
from gazette.consumer.setup.scheme import recovery_log_of
from gazette.errors import GazetteError
from gazette.protocol import consumer_pb2 as cpb
from gazette.protocol.validation import strip_meta
from gazette.rpc.tokens import Claims
from gazette.status.journals import ANSWER_SECONDS
from gazette.status.site import ReplicaRow, Series, ShardRow


class ConsumerSite:
    def __init__(self, runtime: Runtime, catalog: ShardCatalog, service: ShardService) -> None:
        self.title = f"{runtime.wiring.application.name} on {catalog.me.suffix}"
        self.view = runtime.view
        self.client = runtime.client
        self._outputs = [j for topic in runtime.wiring.outputs.values() for j in topic.journals]
        self._catalog = catalog
        self._service = service

    def journal_names(self, claims: Claims) -> list[str]:
        specs = [spec for id in self.view.items if (spec := self._catalog.visible(id, claims))]
        sources = {strip_meta(source.journal) for spec in specs for source in spec.sources}
        logs = set(filter(None, map(recovery_log_of, specs)))
        return [*sorted(sources.union(self._outputs if specs else ())), *sorted(logs)]

    def may_read(self, journal: str, claims: Claims) -> bool:
        # We read with our own credentials, and an output holds every shard's messages.
        covers_all = all(self._catalog.visible(id, claims) for id in self.view.items)
        return covers_all and journal in self.journal_names(claims)

    def shard_ids(self, claims: Claims) -> list[str]:
        visible = [id for id in self.view.items if self._catalog.visible(id, claims)]
        return sorted(visible, key=lambda id: (not self._has_failed(id), id))

    async def describe_shards(self, ids: Sequence[str], claims: Claims) -> list[ShardRow]:
        lags = await asyncio.gather(*(self._lag(id, claims) for id in ids))
        return [self._describe(id, lag) for id, lag in zip(ids, lags, strict=True)]

    def series(self, shown: Sequence[ShardRow]) -> list[Series]:
        consumed = sum(
            sample.value
            for family in metrics.MESSAGES.collect()
            for sample in family.samples
            if sample.name.endswith("_total")
        )
        lag = sum(shard.lag or 0 for shard in shown)
        return [
            Series("Messages consumed here", "counter", "messages", consumed),
            Series("Lag of the running shards below", "gauge", "bytes", lag),
        ]

    def _has_failed(self, shard_id: str) -> bool:
        return any(each.value.errors for each in self.view.assignments_of(shard_id))

    def _describe(self, shard_id: str, lag: int | None) -> ShardRow:
        shard = ShardRow(shard_id, None, [], lag, [], [])
        for assignment in self.view.assignments_of(shard_id):
            status = assignment.value
            code = cpb.ReplicaStatus.Code.Name(status.code)
            replica = ReplicaRow(assignment.suffix, code, status.log_lag)
            if assignment.slot == 0:
                shard.primary = replica
            else:
                shard.standbys.append(replica)
            shard.errors += status.errors
            shard.notes += [status.note] if status.note else []
        return shard

    async def _lag(self, shard_id: str, claims: Claims) -> int | None:
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                stat = await self._service.stat(cpb.StatRequest(shard=shard_id), claims)
                offsets = stat.read_through.items()
                lags = [max(0, await self.client.head(j) - offset) for j, offset in offsets]
        except (GazetteError, TimeoutError):
            return None
        return sum(lags) if stat.status == cpb.OK else None
