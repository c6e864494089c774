"""What a store needs to keep to its share of the keys, once its shard has been split."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from typing import Protocol

from gazette.message.ranges import WHOLE, KeyRange


class Owners(Protocol):
    """Says which keys are the shard's own. Keys are given as their bytes."""

    hides: bool
    """Whether rows of other keys may still be stored."""

    def holds(self, key: bytes) -> bool: ...

    def may_read(self, key: bytes) -> bool:
        """As `holds`, but raises for a handler, which would go on with a wrong value."""

    def check(self, key: bytes) -> None:
        """Before a write. Raises unless it `holds` the key."""


class Keyed(ABC):
    """A store that the application's `owner_key` can divide."""

    _is_small = False
    """If so, and the application has `on_split`, that divides it and `owner_key` does not."""

    @property
    def _has_keys(self) -> bool:
        return True

    @abstractmethod
    def _keep_to(self, owners: Owners) -> None:
        """From now on, show and take only the shard's own keys."""

    @abstractmethod
    def _sweep(self, cursor: bytes, rows: int) -> bytes | None:
        """Delete other shards' keys among so many rows. Returns where to go on, or None."""

    @abstractmethod
    def _sample_keys(self) -> Iterable[bytes]:
        """A bounded number, of as many kinds as can be found."""

    @abstractmethod
    def _changed_keys(self) -> Collection[str | bytes]:
        """A copy, to which a write of a new key would add."""


def range_of(shard: object) -> KeyRange:
    """What stands in for a shard in a test of a store need not have one."""
    return getattr(shard, "key_range", WHOLE)
