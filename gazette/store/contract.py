"""What the consumer needs from a store, and what a store may use of its shard."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from pathlib import Path
from typing import ClassVar, Protocol

from gazette.errors import InvalidInput
from gazette.protocol import consumer_pb2 as cpb
from gazette.recoverylog.recorder import Recorder
from gazette.store.undo import UndoLog, Watch


class StoreShard(Protocol):
    """A shard, as its store sees it."""

    @property
    def id(self) -> str: ...

    @property
    def fqn(self) -> str:
        """A name that is unique across applications."""

    @property
    def directory(self) -> Path:
        """Holds the files recovered from the log, and nothing else."""

    @property
    def recorder(self) -> Recorder | None:
        """Records changes to the directory. None if the shard has no recovery log."""


class Table(Protocol):
    """An ordered map that commits with the checkpoint and reads its own writes."""

    def get(self, key: bytes) -> bytes | None: ...

    def put(self, key: bytes, value: bytes) -> None: ...

    def delete(self, key: bytes) -> None:
        """Does nothing if the key is absent."""

    def scan(
        self, start: bytes, end: bytes | None, limit: int | None = None
    ) -> list[tuple[bytes, bytes]]:
        """The first entries with start <= key < end, in order."""


class Store(ABC):
    """Keeps an application's state together with the checkpoint that it reflects.

    Methods block, and every call comes from the shard's one thread. What is recorded from
    `commit` onwards waits for the transaction's outputs. So a store must record nothing of a
    transaction before `commit`: it could outlive lost outputs.
    """

    external: ClassVar[bool] = False
    """True if `commit` is durable by itself, so the runtime must await the outputs first."""

    @abstractmethod
    def restore(self) -> cpb.Checkpoint:
        """Return the last committed checkpoint, or an empty one. Called once, first."""

    def begin(self) -> None:  # noqa: B027 (optional)
        """Prepare for a transaction."""

    @abstractmethod
    def commit(self, checkpoint: cpb.Checkpoint) -> None:
        """Commit the changes and the checkpoint atomically, and record all that they need."""

    def table(self, name: str) -> Table:
        """A map for the framework's own state, such as timers. Applications never see it.

        It may be read at any time after `restore`, and written in a transaction.
        """
        return _NoTable(f"{type(self).__name__} cannot keep {name!r}: it must define table(name)")

    def savepoint(self) -> AbstractContextManager[None]:
        """A context whose writes, tables included, are undone if an exception leaves it."""
        raise InvalidInput(f"{type(self).__name__} cannot undo writes: it must define savepoint()")

    def _whole_undo_log(self) -> UndoLog | None:
        """The log whose savepoints do all that the store's do, if there is one."""
        return None

    def _watch_rows(self, watch: Watch) -> bool:
        """Keep uncommitted rows in dicts from `watch`, if that shows all the reads and writes."""
        return False

    def _is_blank(self) -> bool:
        """Whether the application is known to keep nothing here. Asked at commits until False."""
        return False

    @property
    def _can_split(self) -> bool:
        """An external store must give each half a checkpoint of its own."""
        return not self.external

    def _table_names(self) -> list[str] | None:
        """Those of the application, if it keeps its state in SQL tables."""
        return None

    def _shrink(self) -> None:  # noqa: B027 (optional)
        """Give back the room of what the open transaction, and those before it, have deleted."""

    def maintain(self) -> bool:
        """Do one bounded slice of background work, and say whether more is ready.

        Called between transactions, and now and then while the shard is idle.
        """
        return False

    @abstractmethod
    def reading(self) -> AbstractContextManager[None]:
        """A context for a query, in which writes raise InvalidInput."""

    @abstractmethod
    def close(self) -> None:
        """Drop uncommitted changes and free local resources. Records nothing."""


class _NoTable:
    """Always empty, so that a store without tables serves the applications that need none."""

    def __init__(self, refusal: str) -> None:
        self._refusal = refusal

    def get(self, key: bytes) -> bytes | None:
        return None

    def put(self, key: bytes, value: bytes) -> None:
        raise InvalidInput(self._refusal)

    def delete(self, key: bytes) -> None:
        pass

    def scan(
        self, start: bytes, end: bytes | None, limit: int | None = None
    ) -> list[tuple[bytes, bytes]]:
        return []
