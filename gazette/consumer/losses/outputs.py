"""Learns of resets from the journals' specs, as a shard meets no gap in what it only writes."""

import asyncio
import math
import time
from collections.abc import Collection

from gazette.consumer.losses.record import Accepted
from gazette.consumer.setup.scheme import ShardView
from gazette.errors import DataError
from gazette.fragment.resets import STRIDE, Gap, gaps_between, is_reset_gap
from gazette.journal.client import JournalClient
from gazette.protocol.broker_pb2 import LabelSelector
from gazette.protocol.labels import label_set
from gazette.protocol.validation import strip_meta

LOOK_SECONDS = 3.0


class Resets:
    """Shared by the shards of a process, which all have the same outputs."""

    def __init__(self, client: JournalClient) -> None:
        self._client = client
        self._gaps: dict[str, tuple[int, list[Gap]]] = {}  # With the offset in the spec.
        self._looked_at = -math.inf

    async def look_up(self, journals: Collection[str]) -> dict[str, list[Gap]]:
        """The gaps that resets have left in each."""
        if not journals:
            return {}
        selector = LabelSelector(include=label_set({"name": map(strip_meta, journals)}))
        for listed in await self._client.list(selector):
            name, offset = listed.spec.name, listed.spec.suspend.offset
            if offset < STRIDE:
                self._gaps.pop(name, None)
            elif offset != self._gaps.get(name, (0, []))[0]:
                index = await self._client.fragments(name, may_end_short=True)
                held = [(each.spec.begin, each.spec.end) for each in index]
                gaps = [gap for gap in gaps_between(held, offset) if is_reset_gap(*gap)]
                self._gaps[name] = offset, gaps
        return self._known(journals)

    async def watch(self, outputs: Collection[str], accepted: Accepted) -> None:
        """Raises once an output has lost bytes."""
        while True:
            await asyncio.sleep(LOOK_SECONDS)
            if time.monotonic() >= self._looked_at + LOOK_SECONDS:
                self._looked_at = time.monotonic()
                await self.look_up(outputs)
            self._check(outputs, accepted)

    async def begin_term(
        self,
        view: ShardView,
        shard_id: str,
        sources: Collection[str],
        outputs: Collection[str],
        consumed: Collection[str],
    ) -> Accepted:
        """What a primary may pass, given the sources in its checkpoint. Raises for lost outputs.

        A shard is not affected by a reset from before its first term, nor by one of a source from
        before it had that source. The record tells those apart, as an idle shard commits nothing.
        """
        accepted = await Accepted.load_for(view, shard_id, self._client, [*sources, *outputs])
        first_met = [j for j in sources if j not in consumed and j not in accepted.gaps]
        found = await self.look_up([*outputs, *first_met])
        if not (consumed or accepted.revision):
            first_met += outputs
        if first_met:
            earlier = {j: accepted.new_resets(j, found[j]) for j in first_met}
            accepted = await accepted.with_more(earlier).store(view)
        self._check(outputs, accepted)
        return accepted

    def _known(self, journals: Collection[str]) -> dict[str, list[Gap]]:
        return {name: self._gaps.get(strip_meta(name), (0, []))[1] for name in journals}

    def _check(self, outputs: Collection[str], accepted: Accepted) -> None:
        for journal, gaps in self._known(outputs).items():
            for begin, end in accepted.new_resets(journal, gaps):
                raise DataError(
                    f"output journal {journal} no longer holds offsets {begin} to {end}: its head "
                    "was reset, and any outputs and ACKs that this shard had written there are "
                    "lost; to go on without them, run `gazctl shards accept-loss`"
                )
