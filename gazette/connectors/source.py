"""The base of every connector that brings messages in. Its hooks are in `polling.py`."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, ClassVar

from gazette.connectors.feed import SourceFeed
from gazette.connectors.polling import Pollable
from gazette.consumer.application import Application
from gazette.consumer.timers.microseconds import micros_in
from gazette.consumer.txn.feed import Fed
from gazette.errors import InvalidInput
from gazette.message.topic import Topic
from gazette.store.jsonfile.store import JSONFileStore

if TYPE_CHECKING:
    from gazette.consumer.dead_letters.delivery import DeadLettering
    from gazette.consumer.shard import Shard
    from gazette.journal.client import JournalClient
    from gazette.message.partitions import Partitions
    from gazette.store.contract import Store

MAX_SHARDS = 1000


class Source(Pollable):
    """Publishes what `poll` returns to the topic `into`. Its cursor commits with the messages."""

    def __init__(
        self,
        name: str,
        *,
        into: Topic[Any],
        shards: int = 1,
        interval: timedelta = timedelta(seconds=1),
        standbys: int = 1,
        dead_letters: bool = False,
    ) -> None:
        """`interval` is the pause after a poll that found nothing."""
        super().__init__(name, standbys=standbys, dead_letters=dead_letters)
        if not isinstance(into, Topic):
            raise InvalidInput(f"{self!r}: into must be a gazette.Topic, not {into!r}")
        if type(shards) is not int or not 1 <= shards <= MAX_SHARDS:
            raise InvalidInput(f"{self!r}: shards must be from 1 to {MAX_SHARDS}, not {shards!r}")
        if type(self).poll is Source.poll:
            raise InvalidInput(f"{type(self).__name__} must define poll")
        self._idle_seconds = micros_in(interval, f"{self!r}: interval", zero=True) / 1e6
        self.into = into
        self.shards = shards

    async def _meet_cluster(self, client: JournalClient) -> None:
        """Called once in each process, when `into` exists and no shard has started."""

    def _open_store(self, shard: Shard) -> Store:
        return JSONFileStore(shard)

    def _define(self) -> tuple[type[Application[Any, Any]], dict[str, Any]]:
        return _SourceApplication, {"outputs": [self.into], "_shard_count": self.shards}


class _SourceApplication(Fed):
    _connector: ClassVar[Source]

    @classmethod
    async def _meet_cluster(cls, client: JournalClient) -> None:
        await cls._connector._meet_cluster(client)

    def open_store(self, shard: Shard, /) -> Store:
        return self._connector._open_store(shard)

    def _open_feed(
        self,
        shard: Shard,
        store: Store,
        outputs: Sequence[Partitions[Any]],
        lettering: DeadLettering | None,
    ) -> SourceFeed:
        source = self._connector._copy_for(shard)
        return SourceFeed(source, outputs[0], store, lettering)
