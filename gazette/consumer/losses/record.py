"""The gaps that a shard may pass, in etcd outside the prefix that Go and older releases read."""

import contextlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import msgspec

from gazette.consumer.setup.keys import losses_stem, name_in
from gazette.consumer.setup.scheme import ShardView
from gazette.errors import DataError, NotFound, Unavailable
from gazette.etcd.operations import ModRevisionIs, Put
from gazette.fragment.resets import Gap, is_reset_gap, is_within
from gazette.journal.client import JournalClient


@dataclass(frozen=True)
class Accepted:
    key: str
    revision: int = 0
    """0 if the shard has no record yet."""
    gaps: dict[str, list[Gap]] = field(default_factory=dict)
    """A source that the shard has begun to read is here even if it has none."""

    @staticmethod
    def key_of(view: ShardView, shard_id: str) -> str:
        """It outlives its shard, as the log and the hints do."""
        return f"{losses_stem(name_in(view.root))}/{shard_id}"

    @classmethod
    async def load(cls, view: ShardView, shard_id: str) -> "Accepted":
        key = cls.key_of(view, shard_id)
        if (stored := await view.etcd.get(key)) is None:
            return cls(key)
        try:
            gaps = msgspec.json.decode(stored.value, type=dict[str, list[Gap]])
        except msgspec.DecodeError as error:
            raise DataError(f"the accepted losses at etcd key {key} are damaged: {error}") from None
        return cls(key, stored.mod_revision, gaps)

    @classmethod
    async def load_for(
        cls, view: ShardView, shard_id: str, client: JournalClient, journals: Iterable[str]
    ) -> "Accepted":
        """Forgets the gaps of those journals that were made anew, where they would hide bytes."""
        held, anew = await cls.load(view, shard_id), dict[str, list[Gap]]()
        for journal in filter(held.of, journals):
            reached = max(end for _, end in held.of(journal))
            with contextlib.suppress(NotFound):
                # The second answer is exact, but fails while the journal waits for its brokers.
                if (
                    await client.head(journal) < reached
                    and await client.head(journal, expected=reached, whole=True) < reached
                ):
                    anew[journal] = []
        return await cls(held.key, held.revision, held.gaps | anew).store(view) if anew else held

    def of(self, journal: str) -> list[Gap]:
        return self.gaps.get(journal, [])

    def unaccepted(self, journal: str, gaps: Iterable[Gap]) -> list[Gap]:
        return [gap for gap in gaps if not is_within(*gap, self.of(journal))]

    def new_resets(self, journal: str, gaps: Iterable[Gap]) -> list[Gap]:
        """A reset is known by where its gap ends, as pruning moves the beginning."""
        known = self.of(journal)
        return [(a, b) for a, b in gaps if is_reset_gap(a, b) and not is_within(b - 1, b, known)]

    def with_more(self, more: Mapping[str, Iterable[Gap]]) -> "Accepted":
        added = {name: sorted({*self.of(name), *gaps}) for name, gaps in more.items()}
        return Accepted(self.key, self.revision, self.gaps | added)

    def storing(self) -> tuple[ModRevisionIs, Put]:
        """The check and the write that store this in place of what it was loaded from."""
        return ModRevisionIs(self.key, self.revision), Put(self.key, msgspec.json.encode(self.gaps))

    async def store(self, view: ShardView) -> "Accepted":
        unchanged, put = self.storing()
        if not (result := await view.etcd.txn([unchanged], [put])).succeeded:
            raise Unavailable(f"the accepted losses at etcd key {self.key} have just changed")
        return Accepted(self.key, result.revision, self.gaps)
