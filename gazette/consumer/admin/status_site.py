"""What a consumer shows on its status page."""

import asyncio
import contextlib
import re
import shlex
from collections.abc import Callable, Mapping, Sequence

from gazette.consumer import metrics
from gazette.consumer.admin.catalog import ShardCatalog
from gazette.consumer.admin.inventory import Installed, topics_in
from gazette.consumer.admin.survey import Survey
from gazette.consumer.dead_letters.delivery import MOST_COUNTED
from gazette.consumer.dead_letters.records import DeadLetter
from gazette.consumer.query.neighbours import Neighbours
from gazette.consumer.replica.health import Health
from gazette.consumer.runtime import Runtime
from gazette.consumer.setup.ranges import range_of
from gazette.consumer.setup.scheme import ShardView, primary_of, recovery_log_of
from gazette.consumer.splitting.admission import progress_of
from gazette.consumer.splitting.requests import request_of
from gazette.errors import GazetteError
from gazette.protocol import consumer_pb2 as cpb
from gazette.protocol.validation import strip_meta
from gazette.rpc.tokens import Claims
from gazette.status.journals import ANSWER_SECONDS
from gazette.status.site import Place, ReplicaRow, Report, Series, ShardRow, Stage

_HEADS_AT_ONCE = 32


class ConsumerSite:
    def __init__(
        self,
        runtime: Runtime,
        catalog: ShardCatalog,
        survey: Survey,
        neighbours: Neighbours,
        absence: Callable[[], str],
    ) -> None:
        self.title = f"{runtime.wiring.application.name} on {catalog.me.suffix}"
        self.view = runtime.view
        self.client = runtime.client
        self.absence = absence
        self._outputs = runtime.output_journals
        self._catalog = catalog
        self._survey = survey
        self._neighbours = neighbours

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
        return sorted(visible, key=lambda id: (not _has_failed(self.view, id), id))

    async def report(self, shown: Sequence[str], claims: Claims) -> Report:
        if self.absence():  # The view may be old, so nothing in it is shown as true.
            rows = [ShardRow(id, None, [], None, None, [], []) for id in shown]
            return Report(rows, _series(self.view, dict.fromkeys(self.shard_ids(claims)), {}))
        others = asyncio.ensure_future(self._other_stages(claims))
        try:
            health = await self._survey.of(self.view)
            lags = await self._lags(self.shard_ids(claims), shown, health)
            own = Installed(self._neighbours.name, self.view, set(self._outputs))
            stages = [*self._stage(own, health, claims), *await others]
        finally:
            others.cancel()
        stages.sort(key=lambda stage: stage.name)
        rows = [self._describe(id, lags.get(id), health.get(id)) for id in shown]
        return Report(rows, _series(self.view, lags, health), stages)

    def _describe(self, shard_id: str, lag: int | None, health: Health | None) -> ShardRow:
        shard = ShardRow(shard_id, None, [], lag, health.lag_seconds if health else None, [], [])
        for assignment in self.view.assignments_of(shard_id):
            status = assignment.value
            code = cpb.ReplicaStatus.Code.Name(status.code)
            replica = ReplicaRow(assignment.suffix, code, status.log_lag)
            if assignment.slot == 0:
                shard.primary = replica
                if health is None:
                    shard.notes.append(f"its primary, {assignment.suffix}, gives no figures")
            else:
                shard.standbys.append(replica)
            shard.errors += status.errors
            shard.notes += [status.note] if status.note else []
        shard.busy, item = health.busy if health else None, self.view.items.get(shard_id)
        if item and not (keys := range_of(item.spec)).is_whole:
            shard.keys = f"keys {keys} ({100 * keys.share:.3g}%)"
        if request := request_of(self.view, shard_id):
            error = request.wish.error
            shard.notes.append(
                f"its split was given up: {error}"
                if error
                else f"it is to split, and {progress_of(request)}"
            )
        if shard.errors and item:
            selector = shlex.quote(f"id={shard_id}")
            shard.remedy = (
                f"Once the cause is mended: gazctl shards unassign -l {selector} --failed"
            )
            shard.place = _place_in(shard.errors[0], [each.journal for each in item.spec.sources])
        return shard

    async def _lags(
        self, ids: Sequence[str], shown: Sequence[str], health: Mapping[str, Health]
    ) -> dict[str, int | None]:
        """A shard that is behind has not heard of all its input, so the brokers are asked."""
        lags: dict[str, int | None] = dict.fromkeys(ids)
        turns = asyncio.Semaphore(_HEADS_AT_ONCE)

        async def measure(id: str, found: Health) -> None:
            if id not in shown and not found.lag_seconds:
                lags[id] = found.lag_bytes
            elif offsets := found.read_through.items():
                with contextlib.suppress(GazetteError):
                    async with turns:
                        lags[id] = sum([max(0, await self.client.head(j) - n) for j, n in offsets])

        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(ANSWER_SECONDS):
                known = sorted(health.keys() & lags.keys(), key=lambda id: id not in shown)
                await asyncio.gather(*(measure(id, health[id]) for id in known))
        return lags

    async def _other_stages(self, claims: Claims) -> list[Stage]:
        async def ask(name: str, outputs: frozenset[str]) -> list[Stage]:
            try:
                view = await asyncio.wait_for(self._neighbours.view_of(name), ANSWER_SECONDS)
                other = Installed(name, view, outputs)
                return self._stage(other, await self._survey.of(view), claims)
            except (GazetteError, TimeoutError):  # Its own page says why.
                return []

        found = await asyncio.gather(*(ask(*each) for each in self._neighbours.known().items()))
        return [stage for stages in found for stage in stages]

    def _stage(self, app: Installed, health: Mapping[str, Health], claims: Claims) -> list[Stage]:
        """Nothing unless the claims cover every shard, or its figures would pass for the whole."""
        catalog, ids = ShardCatalog(app.view, self._catalog.me), list(app.view.items)
        if not (ids and all(catalog.visible(id, claims) for id in ids)):
            return []
        known = [health[id] for id in ids if id in health]
        letters = [each.dead_letters for each in known if each.dead_letters is not None]
        outputs = set(topics_in(app.outputs))
        stage = Stage(
            name=app.name,
            inputs=topics_in(app.inputs),
            outputs=sorted(outputs - {DeadLetter.topic(app.name).name}),
            shards=len(ids),
            failed=sum(_has_failed(app.view, id) for id in ids),
            running=sum(id in health and _is_primary(app.view, id) for id in ids),
            rate=sum(each.rate for each in known),
            lag_seconds=max(each.lag_seconds for each in known) if len(known) == len(ids) else None,
            dead_letters=sum(letters),
            has_more_letters=DeadLetter.topic(app.name).name in outputs
            and (len(letters) < len(ids) or MOST_COUNTED in letters),
        )
        return [stage]


def _series(
    view: ShardView, lags: Mapping[str, int | None], health: Mapping[str, Health]
) -> list[Series]:
    ours = set(map(view.item_key, lags))  # The process may run other applications too.
    consumed = sum(
        sample.value
        for family in metrics.MESSAGES.collect()
        for sample in family.samples
        if sample.name.endswith("_total") and sample.labels["shard"] in ours
    )
    sizes = [lag for lag in lags.values() if lag is not None]
    ages = [health[id].lag_seconds for id in lags if id in health]
    return [
        Series("Messages consumed here", "counter", "messages", consumed),
        Series("Lag of all shards", "gauge", "bytes", sum(sizes), len(lags) - len(sizes)),
        Series("Longest wait", "gauge", "seconds", max(ages, default=0), len(lags) - len(ages)),
    ]


def _has_failed(view: ShardView, shard_id: str) -> bool:
    return any(each.value.errors for each in view.assignments_of(shard_id))


def _is_primary(view: ShardView, shard_id: str) -> bool:
    primary = primary_of(view, shard_id)
    return primary is not None and primary.value.code == cpb.ReplicaStatus.PRIMARY


def _place_in(error: str, sources: Sequence[str]) -> Place | None:
    """Where an error says that its message lies. The framework's words come last in it."""
    names = "|".join(re.escape(source) for source in sources)
    found = re.findall(rf"(?<!\S)({names})(?:,| at| from) offset (\d{{1,18}})\b", error)
    return Place(strip_meta(found[-1][0]), found[-1][1]) if sources and found else None
