"""Input that comes from outside, in place of source topics. Connectors are built on it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from gazette.consumer.application import Application
from gazette.consumer.dead_letters.delivery import DeadLettering
from gazette.consumer.shard import Shard
from gazette.consumer.transaction import Transaction
from gazette.message.partitions import Partitions
from gazette.store.contract import Store


class Feed(ABC):
    """Of one term as a primary. Any thread may read its attributes."""

    @property
    @abstractmethod
    def absence(self) -> str:
        """Says why the outside is being waited for, if it is."""

    @property
    @abstractmethod
    def remark(self) -> str:
        """For the shard's status."""

    @property
    @abstractmethod
    def is_ready(self) -> bool:
        """Whether `deliver` has something to do."""

    @property
    @abstractmethod
    def is_coming(self) -> bool:
        """Whether the open transaction should wait for more. `wake` tells when that ends."""

    @abstractmethod
    def start(self, wake: Callable[[], object]) -> None:
        """Read in the background, and call `wake`, from any thread, on becoming ready."""

    @abstractmethod
    def read_now(self) -> bool:
        """In place of `start`, for the harness: read once. False if the outside has nothing."""

    @abstractmethod
    def deliver(self, begin: Callable[[], Transaction[Any]], go_on: Callable[[], bool]) -> int:
        """On the shard's thread. Returns the number of messages."""

    @abstractmethod
    def seal(self) -> Callable[[], None]:
        """At the end of a transaction. Returns what to call once that is durable."""

    @abstractmethod
    def close(self) -> None: ...


class Fed(Application[Any, Any]):
    """An application that has a feed and no sources. Its shards' specs list no journals."""

    _shard_count: ClassVar[int]

    def _open_feed(
        self,
        shard: Shard,
        store: Store,
        outputs: Sequence[Partitions[Any]],
        lettering: DeadLettering | None,
    ) -> Feed:
        raise NotImplementedError


def changed_topic(name: str, before: str, now: str) -> str:
    return (
        f"{name} has been publishing to topic {before}, so topic {now} would lack all that came "
        "before its cursor. Go back to that topic, or give this source a name of its own, with "
        "which it starts from the beginning"
    )
