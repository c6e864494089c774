"""The gaps that a shard may pass, in etcd outside the prefix that Go and older releases read."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import msgspec

from gazette.consumer.setup.scheme import ShardView
from gazette.errors import DataError
from gazette.etcd.operations import ModRevisionIs, Put
from gazette.fragment.resets import Gap, is_reset_gap, is_within


@dataclass(frozen=True)
class Accepted:
    key: str
    revision: int = 0
    """0 if the shard has no record yet."""
    gaps: dict[str, list[Gap]] = field(default_factory=dict)

    @classmethod
    async def load(cls, view: ShardView, shard_id: str) -> "Accepted":
        # It outlives its shard, as the log and the hints do.
        key = f"/gazette/losses-v1/{view.root.rpartition('/')[2]}/{shard_id}"
        if (stored := await view.etcd.get(key)) is None:
            return cls(key)
        try:
            gaps = msgspec.json.decode(stored.value, type=dict[str, list[Gap]])
        except msgspec.DecodeError as error:
            raise DataError(f"the accepted losses at etcd key {key} are damaged: {error}") from None
        return cls(key, stored.mod_revision, gaps)

    def of(self, journal: str) -> list[Gap]:
        return self.gaps.get(journal, [])

    def unaccepted(self, journal: str, gaps: Iterable[Gap]) -> list[Gap]:
        return [gap for gap in gaps if not is_within(*gap, self.of(journal))]

    def new_resets(self, journal: str, gaps: Iterable[Gap]) -> list[Gap]:
        """A reset is known by where its gap ends, as pruning moves the beginning."""
        known = self.of(journal)
        return [(a, b) for a, b in gaps if is_reset_gap(a, b) and not is_within(b - 1, b, known)]

    def with_more(self, more: Mapping[str, Iterable[Gap]]) -> "Accepted":
        added = {name: sorted({*self.of(name), *gaps}) for name, gaps in more.items() if gaps}
        return Accepted(self.key, self.revision, self.gaps | added)

    def storing(self) -> tuple[ModRevisionIs, Put]:
        """The check and the write that store this in place of what it was loaded from."""
        return ModRevisionIs(self.key, self.revision), Put(self.key, msgspec.json.encode(self.gaps))
