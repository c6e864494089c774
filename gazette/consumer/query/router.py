"""Takes a query to the primary of each shard that must answer it."""

import asyncio
import contextlib
import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from gazette.consumer.admin.catalog import ShardCatalog
from gazette.consumer.query.client import QueryClient
from gazette.consumer.query.definition import Query
from gazette.consumer.replica.replicas import Replicas
from gazette.consumer.runtime import Runtime
from gazette.consumer.setup.scheme import ShardAssignment, primary_of
from gazette.consumer.setup.selectors import Selectors
from gazette.errors import InvalidInput, NotFound, QueryFailed, Unauthorized, Unavailable
from gazette.message.position import Position
from gazette.protocol.consumer_pb2 import ReplicaStatus
from gazette.protocol.validation import strip_meta
from gazette.rpc.tokens import Claims

_log = logging.getLogger(__name__)

_RETRY_SECONDS = 0.02


@dataclass(frozen=True)
class Question:
    query: Query
    texts: Mapping[str, str]
    """The parameters as they were sent, for forwarding."""
    arguments: Mapping[str, object]
    after: Position
    timeout: float
    claims: Claims


class QueryRouter:
    def __init__(
        self,
        runtime: Runtime,
        replicas: Replicas,
        catalog: ShardCatalog,
        peers: QueryClient,
        selectors: Selectors,
    ) -> None:
        self._runtime = runtime
        self._selectors = selectors
        self._view = runtime.view
        self._replicas = replicas
        self._catalog = catalog
        self._me = (catalog.me.zone, catalog.me.suffix)
        self._peers = peers
        self._has_warned = False

    async def answer(self, question: Question) -> bytes:
        """The JSON result of the key's shard or, without a key, a list of every shard's."""
        await self._check_position(question)
        if (key := question.query.key) is not None:
            shard_id = self._shard_for(question.arguments[key])
            self._check_visible(shard_id, question)
            return await self._ask_shard(shard_id, question)
        shard_ids = sorted(self._view.items)
        # A list that silently lacked some shards would give wrong totals.
        for shard_id in shard_ids:
            self._check_visible(shard_id, question)
        asks = [asyncio.create_task(self._ask_shard(id, question)) for id in shard_ids]
        try:
            return b"[" + b",".join(await asyncio.gather(*asks)) + b"]"
        finally:
            for ask in asks:
                ask.cancel()

    async def answer_here(self, shard_id: str, question: Question) -> bytes:
        """Never forwards, so a query makes one hop at most."""
        self._check_visible(shard_id, question)
        replica = self._replicas.get(shard_id)
        if replica is None or replica.transactions is None:
            raise Unavailable(f"shard {shard_id} has not yet started on {self._me[1]}")
        after = {
            source.journal: question.after[strip_meta(source.journal)]
            for source in self._view.items[shard_id].spec.sources
            if strip_meta(source.journal) in question.after
        }
        try:
            async with asyncio.timeout(question.timeout):
                return await replica.transactions.queries.ask(
                    question.query, question.arguments, after
                )
        except TimeoutError:
            raise self._late(shard_id, question) from None

    async def _check_position(self, question: Question) -> None:
        """A position that no shard can wait for would give a stale answer at once."""
        if not question.after:
            return
        if unread := self._unread(question.after):
            name = self._runtime.wiring.application.name
            awaited = await self._selectors.joining(unread)
            if not awaited and len(unread) == len(question.after):
                raise InvalidInput(
                    f"{name} cannot wait for {min(unread)}, as none of its shards reads that. If "
                    "another application stands between them, query that one with this position, "
                    "and then use a position of the topic that it publishes to"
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
        specs = (item.spec for item in self._view.items.values())
        return set(journals).difference(
            strip_meta(s.journal) for spec in specs for s in spec.sources
        )

    def _check_visible(self, shard_id: str, question: Question) -> None:
        if shard_id in self._view.items and not self._catalog.visible(shard_id, question.claims):
            raise Unauthorized("the token does not cover every shard that this query needs")

    def _shard_for(self, key: object) -> str:
        journal = self._selectors.journal_for_key(key)
        readers = [
            id
            for id, item in self._view.items.items()
            if any(strip_meta(source.journal) == journal for source in item.spec.sources)
        ]
        if not readers:
            raise NotFound(f"no shard reads {journal}, the journal of the key {key!r}")
        return min(readers)

    async def _ask_shard(self, shard_id: str, question: Question) -> bytes:
        """Rides out a fail-over: a query changes nothing, so it may be asked again."""
        try:
            async with asyncio.timeout(question.timeout):
                while True:
                    with contextlib.suppress(Unavailable):
                        return await self._ask_primary(shard_id, question)
                    await asyncio.sleep(_RETRY_SECONDS)
        except TimeoutError:
            raise self._late(shard_id, question) from None

    async def _ask_primary(self, shard_id: str, question: Question) -> bytes:
        if (item := self._view.items.get(shard_id)) and item.spec.disable:
            raise QueryFailed(f"shard {shard_id} is disabled; enable it in its spec")
        primary = primary_of(self._view, shard_id)
        if primary is None or (primary.zone, primary.suffix) not in self._view.members:
            raise Unavailable(f"shard {shard_id} has no primary")
        if primary.value.code == ReplicaStatus.FAILED:
            raise QueryFailed(f"shard {shard_id} has failed: {'; '.join(primary.value.errors)}")
        if (primary.zone, primary.suffix) == self._me:
            return await self.answer_here(shard_id, question)

        endpoint = self._view.members[primary.zone, primary.suffix].endpoint
        asking = asyncio.create_task(
            self._peers.ask_shard(
                endpoint, shard_id, question.query.name, question.texts, question.after
            )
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
