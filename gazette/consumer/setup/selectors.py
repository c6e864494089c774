"""Follows the journals that an application's selectors match, while it runs."""

import asyncio
import contextlib
import logging
from typing import Any

from gazette.consumer.setup.dealing import record_of
from gazette.consumer.setup.provision import provision_joined
from gazette.consumer.setup.scheme import ShardView
from gazette.consumer.setup.wiring import Wiring
from gazette.errors import InvalidInput, QueryFailed, Unavailable
from gazette.journal.client import JournalClient
from gazette.message.catalog import check_framing
from gazette.message.partitions import Partitions
from gazette.message.topic import Topic
from gazette.protocol.broker_pb2 import JournalSpec, LabelSelector
from gazette.rpc.backoff import Backoff

_log = logging.getLogger(__name__)


class Selectors:
    """Every consumer runs one, and they agree through the record in etcd."""

    def __init__(self, wiring: Wiring, view: ShardView, client: JournalClient) -> None:
        self._wiring = wiring
        self._view = view
        self._client = client
        self._matches = wiring.matches
        self._served = {journal for journals in self._matches.values() for journal in journals}
        self._turn = asyncio.Lock()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for topic in self._matches:
                if topic.selector is not None:
                    tasks.create_task(self._follow(topic, topic.selector))

    async def joining(self, unread: set[str]) -> set[str]:
        """Those that are to get a shard. One may have joined just now, so a broker is asked."""
        found: set[str] = set()
        for topic in self._matches:
            if topic.selector is not None:
                found.update(each.spec.name for each in await self._client.list(topic.selector))
        places = record_of(self._view).places
        return {j for j in unread & found if j not in places or places[j].joined}

    def journal_for_key(self, key: Any) -> str:
        """Refuses a key whose messages may have gone to more than one journal."""
        first = self._wiring.sources[0]
        topic = first.topic
        if topic.selector is None:
            return first.journals[first.index_for_key(key)]
        places = {j: p for j, p in record_of(self._view).places.items() if p.source == topic.name}
        present = set(self._matches[topic])
        changed = {j for j, p in places.items() if p.joined} | (places.keys() ^ present)
        ever = first if not changed else Partitions(topic, [*places.keys() | present])
        journal = ever.journals[ever.index_for_key(key)]
        # By rendezvous, a key moves only to a journal that joins, or from one that leaves.
        if journal in changed or (changed and topic.mapping != "rendezvous"):
            raise QueryFailed(
                f"{min(changed)} has joined or left the selector {topic.name!r}, so several shards "
                f"may hold state of the key {key!r}; ask them all, by a query without key="
            )
        return journal

    async def _follow(self, topic: Topic[Any], selector: LabelSelector) -> None:
        async with contextlib.aclosing(self._client.watch(selector)) as listings:
            async for listing in listings:
                found = [each.spec.name for each in listing.journals if _fits(topic, each.spec)]
                async with self._turn:
                    self._matches[topic] = sorted(found)
                    await self._serve_joined()

    async def _serve_joined(self) -> None:
        present: set[str] = set()
        ambiguous: set[str] = set()
        for journals in self._matches.values():
            ambiguous |= present.intersection(journals)
            present.update(journals)
        if ambiguous:
            _log.error(
                "%s is in two sources of %s, and gets no shard until it is in only one",
                *(min(ambiguous), self._wiring.application.name),
            )
        present -= ambiguous
        self._served &= present
        matches = {t: [j for j in js if j in present] for t, js in self._matches.items()}
        backoff = Backoff()
        while joined := present - self._served:
            try:
                await provision_joined(self._wiring, self._view, self._client, matches, joined)
                self._served = present
            except Unavailable as error:
                _log.warning("%s is waiting for a shard: %s", min(joined), error)
                await backoff.wait()
            except InvalidInput as error:  # The next change to a selector may mend it.
                _log.error("no shard reads %s yet: %s", ", ".join(sorted(joined)), error)
                return


def _fits(topic: Topic[Any], spec: JournalSpec) -> bool:
    try:
        check_framing(topic, [spec])
    except InvalidInput as error:
        _log.error("a journal of the selector %r gets no shard: %s", topic.name, error)
        return False
    return True
