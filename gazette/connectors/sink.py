"""The base of every connector that writes a topic to a system which has transactions."""

from __future__ import annotations

import contextlib
import zlib
from collections import defaultdict
from collections.abc import Awaitable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar

import msgspec
from google.protobuf.message import DecodeError

from gazette.connectors.connector import Connector
from gazette.consumer.application import Application
from gazette.consumer.callbacks import Misuse, check_plain
from gazette.consumer.dead_letters.attempts import NOT_THE_MESSAGES_FAULT
from gazette.consumer.replica.failures import describe
from gazette.consumer.setup.keys import SINK_MARKER
from gazette.errors import DataError, InvalidInput
from gazette.message.topic import Topic
from gazette.protocol.consumer_pb2 import Checkpoint
from gazette.store.contract import Store, Table
from gazette.store.jsonfile.tables import MemoryTable
from gazette.store.undo import UndoLog

if TYPE_CHECKING:
    from gazette.consumer.shard import Shard
    from gazette.consumer.transaction import Transaction

# A sink's checkpoint is this, and then a `_Saved` as compressed MessagePack.
_FORMAT = b"\1"
_Saved = tuple[bytes, dict[str, dict[bytes, bytes]]]


class Sink(Connector):
    """Writes each message of `source` once. It has a shard for each of that topic's partitions.

    The outside keeps each shard's checkpoint, in the same transaction as its records. `open`,
    `write`, `commit` and `close` may be `async def`. If one raises `Unavailable`, `Fenced` or an
    error of the network, the sink is closed, and opened again after a pause.
    """

    _hooks = ("open", "write", "commit", "close")

    def __init__(
        self, name: str, *, source: Topic[Any], standbys: int = 1, dead_letters: bool = False
    ) -> None:
        super().__init__(name, standbys=standbys, dead_letters=dead_letters)
        if not isinstance(source, Topic):
            raise InvalidInput(f"{self!r}: source must be a gazette.Topic, not {source!r}")
        for hook in ("open", "write", "commit"):
            if getattr(type(self), hook) is getattr(Sink, hook):
                raise InvalidInput(f"{type(self).__name__} must define {hook}")
        check_plain(self.encode, f"{type(self).__name__}.encode")
        self.source = source

    def open(self) -> bytes | Awaitable[bytes | None] | None:
        """Fence the earlier writers of `self.shard.fqn`, and then return its last checkpoint."""
        raise NotImplementedError

    def encode(self, message: Any, /) -> Any:
        """The record for a message. It must have no effects, as it may be repeated."""
        return message

    def write(self, records: list[Any], /) -> Awaitable[None] | None:
        """Add to the outside's open transaction."""
        raise NotImplementedError

    def commit(self, checkpoint: bytes, /) -> Awaitable[None] | None:
        """Commit the records and the checkpoint together, or raise `Fenced` if a rival opened."""
        raise NotImplementedError

    def close(self) -> Awaitable[None] | None:
        """Abandon the open transaction. Follows every `open`, even one that raised."""

    def _encode_all(self, txn: Transaction[Any], messages: list[Any]) -> list[Any]:
        return messages if type(self).encode is Sink.encode else list(map(self.encode, messages))

    def _define(self) -> tuple[type[Application[Any, Any]], dict[str, Any]]:
        return _SinkApplication, {"sources": [self.source]}


class _SinkStore(Store):
    """Its tables, which hold little, travel inside the checkpoint."""

    external = True

    def __init__(self, sink: Sink) -> None:
        self.sink = sink
        self._recorder = sink.shard.recorder
        self._undo = UndoLog()
        self._tables: dict[str, MemoryTable] = defaultdict(lambda: MemoryTable(self._undo))

    def restore(self) -> Checkpoint:
        sink = self.sink
        if (found := sink._run_hook(sink.open)) is None:
            if self._recorder and self._recorder.size(SINK_MARKER) is not None:
                raise DataError(
                    f"shard {sink.shard.id} has committed before, but the open of {sink!r} "
                    "returned no checkpoint, so it would write everything again. If that is "
                    "meant, reset the application, or give it a new name"
                )
            return Checkpoint()
        if not isinstance(found, bytes | bytearray | memoryview):
            raise InvalidInput(
                f"{sink!r}: open must return the bytes that commit was last given, or None, "
                f"not a {type(found).__name__}"
            )
        found = bytes(found)  # psycopg2's views are of characters, which equal no bytes.
        try:
            if found[:1] != _FORMAT:
                raise ValueError("its format is not one that this release reads")
            checkpoint, tables = msgspec.msgpack.decode(zlib.decompress(found[1:]), type=_Saved)
            for name, rows in tables.items():
                self._tables[name].entries.update(rows)
            return Checkpoint.FromString(checkpoint)
        except (ValueError, zlib.error, msgspec.DecodeError, DecodeError) as error:
            raise DataError(
                f"{sink!r} cannot read the checkpoint of shard {sink.shard.id}: {error}"
            ) from None

    def commit(self, checkpoint: Checkpoint) -> None:
        tables = {name: dict(each.entries) for name, each in self._tables.items() if each.entries}
        for table in self._tables.values():
            table.changed.clear()
        saved = msgspec.msgpack.encode((checkpoint.SerializeToString(), tables))
        self.sink._run_hook(self.sink.commit, _FORMAT + zlib.compress(saved, 1))
        if self._recorder and self._recorder.size(SINK_MARKER) is None:
            self._recorder.create(SINK_MARKER)

    def table(self, name: str) -> Table:
        return self._tables[name]

    @contextlib.contextmanager
    def savepoint(self) -> Iterator[None]:
        with self._undo.savepoint():
            yield

    def reading(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def close(self) -> None:
        self.sink._close_quietly(self.sink.close)


class _SinkApplication(Application[Any, _SinkStore]):
    _connector: ClassVar[Sink]

    def open_store(self, shard: Shard, /) -> _SinkStore:
        return _SinkStore(self._connector._copy_for(shard))

    def consume_batch(self, txn: Transaction[_SinkStore], messages: list[Any], /) -> None:
        sink = txn.store.sink
        try:
            records = sink._encode_all(txn, messages)
        except Exception as error:
            if (clean := sink._without_secrets(error)) is error:
                raise
            raise clean from None
        try:
            sink._run_hook(sink.write, records)
        except Exception as error:
            if not self.dead_letters or isinstance(error, NOT_THE_MESSAGES_FAULT):
                raise
            # Some records may be in the outside's transaction, so none can be tried again in it.
            raise Misuse(f"{sink!r} could not write: {describe(error)}") from None
