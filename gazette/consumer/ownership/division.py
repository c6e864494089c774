"""Narrows the state that a shard inherits to its own keys.

Both halves of a split start from all of it. What is the other's is hidden as the store opens, and a
sweep deletes it over the next transactions. The table `key-range` says how far that has come.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any

import msgspec

from gazette.consumer.callbacks import check_callable, run_hook
from gazette.consumer.ownership.keys import Keys, Owners, hook_of, spelt
from gazette.consumer.ownership.tables import KeyOfRow, OwnedTable
from gazette.consumer.tables import VersionedTable
from gazette.errors import DataError, InvalidInput
from gazette.message.keys import key_bytes
from gazette.message.ranges import WHOLE, KeyRange
from gazette.store.owners import Keyed

if TYPE_CHECKING:
    from gazette.consumer.shard import Shard
    from gazette.consumer.transaction import Transaction
    from gazette.message.topic import Topic
    from gazette.protocol.consumer_pb2 import Checkpoint
    from gazette.store.contract import Store, Table

_log = logging.getLogger(__name__)

_ROW = b"record"
_STORE = ""
_SWEPT_ROWS = 512


class _Record(msgspec.Struct):
    range: str = str(WHOLE)
    sweeps: dict[str, bytes] = {}
    """By the name of each table that has yet to be swept, where to go on. The store's is empty."""


class Division:
    """For a shard that has all keys, it does nothing but check that its state has them too."""

    def __init__(self, application: object, shard: Shard, topics: Collection[Topic[Any]]) -> None:
        self.application = application
        self.keys = keys = Keys(application, shard.id, shard.key_range)
        self.topics = topics
        self.is_split = not shard.key_range.is_whole
        self._is_keyed = all(topic.key is not None for topic in topics)
        self.on_split = hook_of(application, "on_split")
        self.owners = self._owners("the store", is_known=False)
        """For a store that can take them before the application first sees it."""
        self.keyed_store: Keyed | None = None
        """The store, if it is for `owner_key` to divide."""
        self._sweeps: dict[str, tuple[Callable[[bytes, int], bytes | None], Owners]] = {}
        self._has_shrunk = False  # It takes one more commit to cut a write-ahead log back.
        self._record = _Record(str(keys.range))
        self.is_new = False
        """Whether the state is that of a wider range, until the first commit."""
        self.inherits = False
        """If so, whether any input had gone into it."""

    def open(self, store: Store, restored: Checkpoint) -> None:
        self._store, keys = store, self.keys
        self._table = VersionedTable(store, keys.shard_id, "key-range", "key range 1")
        self.rows = self._table.rows
        """Also for what else only a split shard stores."""
        found = self.rows.get(_ROW)
        record = _Record() if found is None else msgspec.msgpack.decode(found, type=_Record)
        if not (held := KeyRange.parse(record.range)).covers(keys.range):
            raise DataError(
                f"shard {keys.shard_id} has been split and has state only for the keys {held}, but "
                f"its spec gives it {keys.range}; put the spec's key range back"
            )
        self._held, self.is_new = held, held != keys.range
        self.inherits = self.is_new and any(s.read_through for s in restored.sources.values())
        if not self.is_new:
            self._record = record
        if isinstance(store, Keyed) and store._has_keys and not (store._is_small and self.on_split):
            self.keyed_store = store
            self._add_sweep(_STORE, "the store", store._sweep, self.owners)
            if self.owners is not None:
                store._keep_to(self.owners)

    def divide(
        self, name: str, table: Table, key_of: KeyOfRow, what: str, *, is_known: bool
    ) -> tuple[Table, Owners | None]:
        """A table as the shard may see it, and whose its keys are if that can be told."""
        owners = self._owners(what, is_known=is_known)
        if owners is None:
            self._add_sweep(name, what, lambda *_: None, None)
            return table, None
        owned = OwnedTable(table, key_of, owners)
        return owned if self._add_sweep(name, what, owned.sweep, owners) else table, owners

    @property
    def is_sweeping(self) -> bool:
        return bool(self._sweeps) or self._has_shrunk

    def begin(self, txn: Transaction[Any], asked: set[bytes] | None) -> None:
        """In the first transaction with a new range. `asked` gets the keys given to `owns`."""

        own, held, strays = self.keys.range, self._held, set()

        def owns(key: object) -> bool:
            encoded = b"" if key is None else key_bytes(key)
            if asked is not None and key is not None:
                asked.add(encoded)
            if key is None or held.holds(encoded):
                return own.holds(encoded)
            # Neither half owns it, so both would delete its rows.
            strays.add(encoded)
            return own.begin == held.begin

        if self.on_split is None:
            return
        if self._store.external:
            _log.warning(
                "%s.on_split is not called, since all shards share its database's rows",
                self.keys.title,
            )
            return
        check_callable(self.on_split, f"{self.keys.title}.on_split")
        run_hook(self.application, "on_split", txn, owns)
        if strays and own.begin == held.begin:
            _log.warning(
                "shard %s has rows of %d keys that were never its own, such as %r, and keeps them; "
                "its handlers write for other keys than their messages', or on_split asks wrongly",
                *(self.keys.shard_id, len(strays), spelt(min(strays))),
            )

    def finish(self, go_on: Callable[[], bool]) -> None:
        """Last in each transaction."""
        self.keys.in_transaction = self._has_shrunk = False
        if self.keys.failure is not None:
            raise self.keys.failure
        if not (self.is_new or self._sweeps):
            return
        cursors = self._record.sweeps
        while self._sweeps:
            name, (sweep, owners) = next(iter(self._sweeps.items()))
            if (cursor := sweep(cursors[name], _SWEPT_ROWS)) is None:
                del self._sweeps[name], cursors[name]
                owners.hides = False
                continue
            cursors[name] = cursor
            if not go_on():
                break
        if not self._sweeps:
            self._store._shrink()
            self._has_shrunk = True
        self._table.stamp()
        self._table.rows.put(_ROW, msgspec.msgpack.encode(self._record))
        self.is_new = self.inherits = False

    def _owners(self, what: str, *, is_known: bool) -> Owners | None:
        if self.is_split and self._is_keyed and (is_known or self.keys.owner_key):
            return Owners(self.keys, what, is_known=is_known)
        return None

    def _add_sweep(
        self,
        name: str,
        what: str,
        sweep: Callable[[bytes, int], bytes | None],
        owners: Owners | None,
    ) -> bool:
        """Whether it may have rows of other shards."""
        cursors = self._record.sweeps
        if owners is None:
            if name in cursors:
                raise InvalidInput(
                    f"shard {self.keys.shard_id} has yet to delete the other half's keys from "
                    f"{what}; put {self.keys.title}.owner_key back"
                )
            return False
        if self.is_new:
            cursors[name] = b""
        owners.hides = name in cursors
        if owners.hides:
            self._sweeps[name] = sweep, owners
        return owners.hides
