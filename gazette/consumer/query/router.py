"""Takes a query to the primary of each shard that must answer it."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from dataclasses import dataclass, replace

from gazette.consumer.admin.catalog import ShardCatalog
from gazette.consumer.lookups import aliases_of, with_selectors_now
from gazette.consumer.query.chain import Chain, Stage, sources_of
from gazette.consumer.query.client import QueryClient
from gazette.consumer.query.definition import Query
from gazette.consumer.replica.replicas import Replicas
from gazette.consumer.runtime import Runtime
from gazette.consumer.setup.ranges import range_of
from gazette.consumer.setup.scheme import ShardAssignment, primary_of
from gazette.consumer.setup.selectors import Selectors
from gazette.errors import InvalidInput, NotFound, QueryFailed, Unauthorized, Unavailable
from gazette.message.position import Position
from gazette.message.ranges import KeyRange
from gazette.protocol.consumer_pb2 import ReplicaStatus
from gazette.protocol.validation import strip_meta
from gazette.rpc.tokens import Claims

_log = logging.getLogger(__name__)

_RETRY_SECONDS = 0.02
_LEAST_SECONDS = 0.1


@dataclass(frozen=True)
class Question:
    query: Query
    texts: Mapping[str, str]
    """The parameters as they were sent, for forwarding."""
    arguments: Mapping[str, object]
    after: Position
    timeout: float
    claims: Claims


class _HasSplit(Exception):
    """A shard no longer has the keys for which it was chosen."""


class QueryRouter:
    def __init__(
        self,
        runtime: Runtime,
        replicas: Replicas,
        catalog: ShardCatalog,
        peers: QueryClient,
        selectors: Selectors,
        chain: Chain,
    ) -> None:
        self._chain = chain
        self._runtime = runtime
        self._selectors = selectors
        self._view = runtime.view
        self._replicas = replicas
        self._catalog = catalog
        self._me = (catalog.me.zone, catalog.me.suffix)
        self._peers = peers
        self._lookups = runtime.wiring.lookups
        self._has_warned = False

    async def answer(self, question: Question) -> bytes:
        """The JSON result of the key's shard or, without a key, a list of every shard's."""
        stages: list[Stage] = []
        if question.after:
            await self._list_lookups(question)
            async with _waiting(question, self._why_no_chain):
                stages = await self._chain.stages_before(self._sources(self._view.items))
            await self._check_position(question, {j for stage in stages for j in stage.sources})
        if any(not stage.sources.isdisjoint(question.after) for stage in stages):
            question = await self._follow(question, stages, [*self._choose(question)])
        while True:
            with contextlib.suppress(_HasSplit):
                return await self._ask_chosen(question)

    def _choose(self, question: Question) -> dict[str, KeyRange]:
        """Each answers only while it has just that range, so no key counts twice or not at all."""
        key, items = question.query.key, self._view.items
        shard_ids = sorted(items) if key is None else [self._shard_for(question.arguments[key])]
        # A list that silently lacked some shards would give wrong totals.
        for shard_id in shard_ids:
            self._check_visible(shard_id, question)
        return {id: range_of(items[id].spec) for id in shard_ids}

    async def _ask_chosen(self, question: Question) -> bytes:
        calls = [self._ask_shard(id, question, keys) for id, keys in self._choose(question).items()]
        if question.query.key is not None:
            return await calls[0]
        asks = [asyncio.create_task(call) for call in calls]
        try:
            return b"[" + b",".join(await asyncio.gather(*asks)) + b"]"
        finally:
            for ask in asks:
                ask.cancel()

    async def answer_for(self, shard_id: str, question: Question) -> bytes:
        """The result of one shard, wherever its primary is."""
        if self._catalog.visible(shard_id, question.claims) is None:
            raise NotFound(f"there is no shard {shard_id!r}")
        return await self._ask_shard(shard_id, question)

    async def answer_here(
        self, shard_id: str, question: Question, keys: KeyRange | None = None
    ) -> bytes:
        """Never forwards, so a query makes one hop at most."""
        self._check_visible(shard_id, question)
        await self._list_lookups(question)
        replica = self._replicas.get(shard_id)
        if replica is None or replica.primary is None or replica.transactions is None:
            raise Unavailable(f"shard {shard_id} has not yet started on {self._me[1]}")
        _check_keys(shard_id, replica.primary.key_range, question, keys)
        aliases = {j for j in aliases_of(self._lookups) if strip_meta(j) in question.after}
        if unread := aliases - replica.transactions.progress.read_through.keys():
            raise Unavailable(f"shard {shard_id} does not read {min(unread)} yet")
        journals = [*aliases, *(each.journal for each in self._view.items[shard_id].spec.sources)]
        after = {
            j: question.after[strip_meta(j)] for j in journals if strip_meta(j) in question.after
        }
        try:
            async with asyncio.timeout(question.timeout):
                return await replica.transactions.queries.ask(
                    question.query, question.arguments, after
                )
        except TimeoutError:
            raise self._late(shard_id, question) from None

    async def _list_lookups(self, question: Question) -> None:
        """The position may name a journal that has only just joined the selector of one."""
        if self._lookups and self._unread(question.after):
            async with _waiting(question, lambda: "the brokers do not list their journals"):
                self._lookups = await with_selectors_now(self._runtime.client, self._lookups)

    async def _follow(
        self, question: Question, stages: list[Stage], shard_ids: list[str]
    ) -> Question:
        """The same question, after all that its position has led to."""
        waits: dict[str, str] = {}
        no_heads = "the brokers have not said where its journals end"
        began = time.monotonic()
        async with _waiting(question, lambda: min(waits.values(), default=no_heads)):
            after = await self._chain.follow(
                question.after,
                stages,
                self._sources(shard_ids),
                waits,
                # Our own shards can wait for such a position, whatever else has stopped.
                is_optional=not self._unread(question.after),
            )
        left = max(question.timeout - (time.monotonic() - began), _LEAST_SECONDS)
        return replace(question, after=after, timeout=min(round(left, 1), question.timeout))

    def _why_no_chain(self) -> str:
        absent = self._chain.neighbours.absent_companions
        return f"{absent[0]} has not started yet" if absent else "etcd does not answer"

    async def _check_position(self, question: Question, upstream: set[str]) -> None:
        """A position that no shard can wait for would give a stale answer at once."""
        if unread := self._unread(question.after) - upstream:
            name = self._runtime.wiring.application.name
            awaited = await self._selectors.joining(unread)
            if not awaited and len(unread) == len(question.after):
                raise InvalidInput(
                    f"{name} cannot wait for {min(unread)}, as none of its shards reads that, nor "
                    "does any application that publishes to its sources. If one should, start it"
                )
            # Beside a journal that it does read, the rest may be meant for other applications.
            if (ignored := unread - awaited) and not self._has_warned:
                self._has_warned = True
                _log.warning(
                    "queries do not wait for %s, which %s does not read", min(ignored), name
                )
            try:
                async with asyncio.timeout(question.timeout):
                    while self._unread(awaited):
                        await self._view.next_change()
            except TimeoutError:
                raise Unavailable(f"no shard of {name} reads {min(awaited)} yet") from None

    def _unread(self, journals: Iterable[str]) -> set[str]:
        return set(journals) - self._sources(self._view.items)

    def _sources(self, shard_ids: Iterable[str]) -> set[str]:
        """The journals for which those shards can wait."""
        return sources_of(self._view, shard_ids) | {*map(strip_meta, aliases_of(self._lookups))}

    def _check_visible(self, shard_id: str, question: Question) -> None:
        if shard_id in self._view.items and not self._catalog.visible(shard_id, question.claims):
            raise Unauthorized("the token does not cover every shard that this query needs")

    def _shard_for(self, key: object) -> str:
        journal = self._selectors.journal_for_key(key)
        readers = {
            id: range_of(item.spec)
            for id, item in self._view.items.items()
            if any(strip_meta(source.journal) == journal for source in item.spec.sources)
        }
        if not readers:
            raise NotFound(f"no shard reads {journal}, the journal of the key {key!r}")
        if not (owners := [id for id, keys in readers.items() if keys.is_whole or keys.owns(key)]):
            raise NotFound(f"no shard of {journal} has the key {key!r} in its range")
        return min(owners)

    async def _ask_shard(
        self, shard_id: str, question: Question, keys: KeyRange | None = None
    ) -> bytes:
        """Rides out a fail-over: a query changes nothing, so it may be asked again."""
        try:
            async with asyncio.timeout(question.timeout):
                while True:
                    with contextlib.suppress(Unavailable):
                        return await self._ask_primary(shard_id, question, keys)
                    await asyncio.sleep(_RETRY_SECONDS)
        except TimeoutError:
            raise self._late(shard_id, question) from None

    async def _ask_primary(self, shard_id: str, question: Question, keys: KeyRange | None) -> bytes:
        if (item := self._view.items.get(shard_id)) and item.spec.disable:
            raise QueryFailed(f"shard {shard_id} is disabled; enable it in its spec")
        if item and keys is not None and range_of(item.spec) != keys:
            raise _HasSplit
        primary = primary_of(self._view, shard_id)
        if primary is None or (primary.zone, primary.suffix) not in self._view.members:
            raise Unavailable(f"shard {shard_id} has no primary")
        if primary.value.code == ReplicaStatus.FAILED:
            raise QueryFailed(f"shard {shard_id} has failed: {'; '.join(primary.value.errors)}")
        if (primary.zone, primary.suffix) == self._me:
            return await self.answer_here(shard_id, question, keys)

        endpoint = self._view.members[primary.zone, primary.suffix].endpoint
        # Only its own journals, as the heads of a wide topic would not fit in a URL.
        own = self._sources([shard_id])
        after = Position({j: offset for j, offset in question.after.items() if j in own})
        asking = asyncio.create_task(
            self._peers.ask_shard(endpoint, shard_id, question.query, question.texts, after, keys)
        )
        # A frozen primary never answers, but it does get replaced.
        replaced = asyncio.create_task(self._until_replaced(primary))
        try:
            await asyncio.wait([asking, replaced], return_when=asyncio.FIRST_COMPLETED)
            if not asking.done():
                raise Unavailable("its primary changed")
            return asking.result()
        finally:
            asking.cancel()
            replaced.cancel()

    async def _until_replaced(self, primary: ShardAssignment) -> None:
        while (now := primary_of(self._view, primary.item_id)) and (
            now.create_revision == primary.create_revision
        ):
            await self._view.next_change()

    def _late(self, shard_id: str, question: Question) -> Unavailable:
        why = self._why_slow(shard_id, question)
        return Unavailable(f"shard {shard_id} gave no answer within {question.timeout:g}s: {why}")

    def _why_slow(self, shard_id: str, question: Question) -> str:
        primary = primary_of(self._view, shard_id)
        if primary is None:
            return "it has no primary; start a consumer"
        if primary.value.note:
            return primary.value.note
        if primary.value.code != ReplicaStatus.PRIMARY:
            return f"it is still recovering on {primary.suffix}"
        behind = f" or has not consumed up to {question.after}" if question.after else ""
        return f"its primary {primary.suffix} is busy, out of reach{behind}"


def _check_keys(shard_id: str, held: KeyRange, question: Question, keys: KeyRange | None) -> None:
    if keys is not None and keys != held:
        raise Unavailable(f"shard {shard_id} has the keys {held}, not {keys}: it has just split")
    name = question.query.key
    if not (name is None or held.is_whole or held.owns(question.arguments[name])):
        raise InvalidInput(
            f"shard {shard_id} has been split, and the key {question.arguments[name]!r} is "
            "another's; ask a consumer of this release, and leave out _shard"
        )


@contextlib.asynccontextmanager
async def _waiting(question: Question, why: Callable[[], str]) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(question.timeout):
            yield
    except TimeoutError:
        raise Unavailable(f"there was no answer within {question.timeout:g}s: {why()}") from None
