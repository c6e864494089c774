"""What the consumer needs from a store, and what a store may use of its shard."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from pathlib import Path
from typing import ClassVar, Protocol

from gazette.protocol import consumer_pb2 as cpb
from gazette.recoverylog.recorder import Recorder


class Shard(Protocol):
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


class Store(ABC):
    """Keeps an application's state together with the checkpoint that it reflects.

    Methods block, and every call comes from the shard's one thread. The runtime queues a barrier
    on the transaction's outputs before `commit`, and awaits a second one after it. So a store
    must record nothing of a transaction before `commit`: it could outlive lost outputs.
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
