"""How far a primary has got, counting only complete transactions."""

import asyncio
from collections.abc import Mapping

from gazette.errors import Unavailable


class Progress:
    def __init__(self, read_through: Mapping[str, int]) -> None:
        self.read_through = dict(read_through)
        """For each source, the offset before which all committed input has taken effect."""
        self.publish_at: dict[str, int] = {}
        """For each output of this primary's, the end of its latest ACK."""
        self._changed = asyncio.Event()
        self._closed = False

    def advance(self, read_through: Mapping[str, int], publish_at: Mapping[str, int]) -> None:
        for journal, offset in read_through.items():
            self.read_through[journal] = max(offset, self.read_through[journal])
        self.publish_at.update(publish_at)
        self._changed.set()

    async def reach(self, offsets: Mapping[str, int]) -> None:
        while not has_reached(self.read_through, offsets):
            if self._closed:
                raise Unavailable("the shard's primary stopped")
            self._changed.clear()
            await self._changed.wait()

    def close(self) -> None:
        self._closed = True
        self._changed.set()


def has_reached(position: Mapping[str, int], offsets: Mapping[str, int]) -> bool:
    """Journals that the position lacks belong to other shards, and do not count."""
    return all(position.get(journal, end) >= end for journal, end in offsets.items())
