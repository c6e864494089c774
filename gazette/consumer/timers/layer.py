"""What the processor needs from windows, joins, expiry, states and lookups."""

from __future__ import annotations

import inspect
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from gazette.errors import DataError, InvalidInput

if TYPE_CHECKING:
    from gazette.consumer.origin import Place
    from gazette.consumer.ownership.sifting import Passing
    from gazette.consumer.transaction import Transaction
    from gazette.message.framing.base import Batch
    from gazette.message.topic import Topic
    from gazette.store.contract import Table
    from gazette.store.owners import Owners
    from gazette.store.undo import UndoLog, Watch

_NAME = re.compile(r"[A-Za-z0-9_.-]{1,48}")

Settings = dict[str, Any]
"""What a layer's rows depend on, as JSON, under the names that an error would use."""
GoOn = Callable[[], bool]
"""Whether there is time for more work. Once False, it stays so."""


class Letters(Protocol):
    """A shard's dead letters, as a layer sees them."""

    def attempt(self, handler: Callable[..., object], *arguments: object) -> Exception | None:
        """Call the handler. If it is to blame for a failure, undo it and return the error."""

    def park(
        self, txn: Transaction[Any], layer: str, place: Place, parked: bytes, error: Exception
    ) -> None:
        """Outside savepoints, post a letter whose redrive gives `parked` to `TimedWork.retry`."""


@dataclass(frozen=True)
class Sources:
    """A shard's input. Here and below, times are in microseconds since 1970."""

    topics: Mapping[str, Topic[Any]]
    """Of each journal that the shard reads."""
    listening_since: int | None
    """Silence before this says nothing, as nobody was reading. None while reading history."""
    has_backlog: Callable[[str], bool]
    """Whether a journal has input that is still waiting its turn."""
    shard: str
    """As metrics name it."""
    undo: UndoLog
    """Follows the store's savepoints, for what a layer keeps in memory."""
    letters: Letters | None
    is_split: bool = False
    """Whether other shards take some of the messages."""
    owners: Owners | None = None
    """If so, whose the layer's keys are, where that can be told."""


class TimedWork(ABC):
    """Work of one shard that no message sets off directly. It runs outside savepoints."""

    remark = ""
    """What the shard's status should say of it. Another thread reads this."""

    @property
    @abstractmethod
    def wake_at(self) -> int | None:
        """Nothing is due before this."""

    @abstractmethod
    def is_due(self, now: int) -> bool:
        """Writes nothing. After False, `wake_at` is past `now`."""

    @abstractmethod
    def step(self, txn: Transaction[Any], now: int, go_on: GoOn) -> bool:
        """Once `is_due`, do one piece of work or more, or return False if none is left."""

    def flush(self, txn: Transaction[Any]) -> None:  # noqa: B027 (optional)
        """Write what has changed in memory. Called once before each commit."""

    def watch_rows(self, watch: Watch) -> None:  # noqa: B027 (optional)
        """One that an async handler writes to without `defer` keeps those rows in such a dict."""

    def contents(self) -> object:
        """What `check_crashes` should compare of it, between transactions."""
        return None

    def entries(self, prefix: bytes, start: bytes) -> Iterator[tuple[bytes, bytes]] | None:
        """Keys in order, with their values as msgpack, if it has such to show an operator."""
        return None

    def changed_keys(self) -> Iterable[str | bytes]:
        """Those that the open transaction has set, if `owner_key` says whose they are."""
        return ()

    def noting_keys(self, keys: list[object]) -> AbstractContextManager[None]:
        """In place of `changed_keys`: a block in which it appends each key that it is given."""
        return nullcontext()

    def objection_to_split(self, handled: Batch[Any]) -> str:
        """Why a split would change its results, to judge by the shard's latest messages."""
        return ""

    def pass_by(self, passing: Passing, now: int) -> None:  # noqa: B027 (optional)
        """In a split shard, as messages are read. Handlers may be running."""

    def catch_up(self, journal: str, waiting: Collection[int], now: int) -> None:  # noqa: B027
        """Of what has passed by, only the own messages at these offsets are still to be handled."""

    def retry(self, txn: Transaction[Any], parked: bytes, attempt: int) -> None:
        """Take back what it gave to `Letters.park`."""
        raise DataError("the layer that failed on this message has been replaced")

    def resume(self, before: Settings) -> Settings:
        """Take over rows written under other settings. The result is recorded with the new ones."""
        return {}


class Untimed(TimedWork):
    """Of a layer that only keeps rows."""

    wake_at = None

    def is_due(self, now: int) -> bool:
        return False

    def step(self, txn: Transaction[Any], now: int, go_on: GoOn) -> bool:
        return False


class Layer(ABC):
    """An attribute of an application. It holds only settings, so shards may share it."""

    _layout: str | None
    """Names the kind and version of what it stores. None takes any rows, and keeps none."""
    _older_layouts: tuple[str, ...] = ()
    """Those whose rows it reads too."""
    _is_copy = False
    """Whether its rows are the same in every shard, wherever keys go."""
    _ordered = False
    """Whether its results depend on the order of calls for different keys."""

    def __init__(self, name: str) -> None:
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise InvalidInput(
                f"the name of a {type(self).__name__} must be 1 to 48 letters, digits or any of "
                f"_.- but is {name!r}"
            )
        self.name = name

    @abstractmethod
    def _open(self, table: Table, sources: Sources) -> TimedWork:
        """The table is the layer's own, so its keys and timers meet nobody else's."""

    def _settings(self, sources: Sources) -> Settings:
        """Leaves out what may change freely, and functions, which cannot be compared."""
        return {}

    def _conflict(self, before: Settings, now: Settings) -> str | None:
        """Why rows written under `before` would give wrong results now, if they would."""
        for name, value in now.items():
            if before.get(name, value) != value:
                return f"its {name} was {before[name]} and is now {value}"
        return None

    def _key_for(self, topic: Topic[Any]) -> object:
        """The field or function by which it groups the topic's messages, if it does."""
        return None

    def _has_topics_keys(self, topics: Collection[Topic[Any]]) -> bool:
        """If so, a split needs no `owner_key` for it."""
        return False

    def _key_of_row(self, name: bytes, row: bytes) -> bytes | None:
        """The bytes of the key whose row it is. None if both halves of a split keep it."""
        return None

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"


def table_name(layer: str) -> str:
    return f"layer.{layer}"


def is_open(table: Table) -> bool:
    """Whether a layer has state. Rows under `\\0` and `p` are only its format and its progress."""
    return bool(table.scan(b"\1", b"p", 1) or table.scan(b"q", None, 1))


def layers_of(application: object) -> list[Layer]:
    """The layers among the attributes of the instance and its class, in order of name."""
    found: dict[str, Layer] = {}
    for attribute in dir(application):
        value = inspect.getattr_static(application, attribute, None)
        if isinstance(value, Layer) and found.setdefault(value.name, value) is not value:
            raise InvalidInput(
                f"{type(application).__name__} has two attributes with the name {value.name!r}; "
                "each keeps its state under its name, so give them different ones"
            )
    return [found[name] for name in sorted(found)]
