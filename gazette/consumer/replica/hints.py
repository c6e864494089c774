"""A shard's recovery hints in etcd: the primary's latest, and backups that trail them."""

from gazette.consumer.setup.ranges import range_of
from gazette.consumer.setup.scheme import ShardAssignment, recovery_log_of
from gazette.errors import DataError, Fenced
from gazette.etcd.client import EtcdClient
from gazette.etcd.operations import CreateRevisionIs, Delete, Get, KeyValue, ModRevisionIs, Op, Put
from gazette.protocol.consumer_pb2 import ShardSpec
from gazette.protocol.recoverylog_pb2 import FSMHints
from gazette.recoverylog.hints import hints_from_bytes, hints_to_json

# Follows the log's name in the primary hints of a shard with a key range. A release that knows no
# ranges would give the shard every key. It takes these for another log's, and fails with this text.
_HAS_RANGE = " (key-range-v1: the shard is split, so upgrade Gazette on this consumer)"


class StoredHints:
    def __init__(self, etcd: EtcdClient, spec: ShardSpec, range_key: str = "") -> None:
        """With the key of its range's record, a whole shard's hints never replace a half's."""
        self._etcd = etcd
        self._is_whole = range_of(spec).is_whole
        self._while_whole = [CreateRevisionIs(range_key, 0)] if range_key and self._is_whole else []
        self.log = recovery_log_of(spec) or ""
        stem = f"{spec.hint_prefix}/{spec.id}"
        self.primary_key = f"{stem}.primary"
        self._backup_keys = [f"{stem}.backup.{n}" for n in range(spec.hint_backups)]
        self._in_store_key = f"{stem}.in-store-v1"

    async def all(self) -> list[FSMHints | None]:
        """The primary hints, then the backups from the newest; None where never written."""
        found = await self._get([self.primary_key, *self._backup_keys])
        return [None if entry is None else self._decode(entry) for entry in found]

    async def best(self) -> FSMHints:
        found = [*filter(None, await self._get([self.primary_key, *self._backup_keys]))]
        if not (found or self._is_whole):  # Its history may begin in another log.
            raise DataError(
                f"the hints at etcd key {self.primary_key} are missing, and a shard with a key "
                "range cannot be recovered without them; restore that key"
            )
        return next(map(self._decode, found), FSMHints(log=self.log))

    async def in_store(self) -> FSMHints | None:
        """The latest whose operations are all in the blob store, so that no reset spoils them."""
        (entry,) = await self._get([self._in_store_key])
        return None if entry is None else self._decode(entry)

    def starting_over(self, hints: FSMHints) -> list[Op]:
        """The writes after which recovery begins with these hints, and knows of no others."""
        backups = [Delete(key) for key in self._backup_keys]
        if hints.live_nodes:
            return [self.storing(hints), Put(self._in_store_key, hints_to_json(hints)), *backups]
        primary = Delete(self.primary_key) if self._is_whole else self.storing(hints)
        return [primary, Delete(self._in_store_key), *backups]

    def storing(self, hints: FSMHints) -> Put:
        """The write that makes them the primary hints."""
        if not self._is_whole:
            named = hints.log + _HAS_RANGE
            hints = FSMHints(log=named, live_nodes=hints.live_nodes, properties=hints.properties)
        return Put(self.primary_key, hints_to_json(hints))

    async def write_primary(self, hints: FSMHints, owner: ShardAssignment) -> None:
        await self._write(self.storing(hints), owner)

    async def write_in_store(self, hints: FSMHints, owner: ShardAssignment) -> None:
        await self._write(Put(self._in_store_key, hints_to_json(hints)), owner)

    async def _write(self, put: Put, owner: ShardAssignment) -> None:
        result = await self._etcd.txn(
            [CreateRevisionIs(owner.key, owner.create_revision), *self._while_whole], [put]
        )
        if not result.succeeded:
            raise _deposed(owner)

    async def push_backup(self, hints: FSMHints, owner: ShardAssignment) -> None:
        """Put the hints in the first backup slot, moving older ones up to the first gap."""
        if not self._backup_keys:
            return
        while True:
            held, *backups = await self._get([owner.key, *self._backup_keys])
            if held is None or held.create_revision != owner.create_revision:
                raise _deposed(owner)
            checks: list[CreateRevisionIs | ModRevisionIs] = [
                CreateRevisionIs(owner.key, owner.create_revision)
            ]
            puts = []
            value = hints_to_json(hints)
            if all(old is not None and old.value == value for old in backups):
                return
            for key, old in zip(self._backup_keys, backups, strict=True):
                checks.append(ModRevisionIs(key, old.mod_revision if old else 0))
                puts.append(Put(key, value))
                if old is None:
                    break
                value = old.value
            if (await self._etcd.txn(checks, puts)).succeeded:
                return

    async def _get(self, keys: list[str]) -> list[KeyValue | None]:
        return list((await self._etcd.txn([], [Get(key) for key in keys])).values)

    def _decode(self, entry: KeyValue) -> FSMHints:
        hints = hints_from_bytes(entry.value)
        hints.log = hints.log.removesuffix(_HAS_RANGE)
        if hints.log != self.log:
            raise DataError(
                f"the hints at etcd key {entry.key} are for the log {hints.log!r}, but the shard's "
                f"is {self.log!r}; restore its recovery_log_prefix, or give it another hint_prefix"
            )
        return hints


def _deposed(owner: ShardAssignment) -> Fenced:
    return Fenced(f"shard {owner.item_id} is no longer assigned to {owner.suffix}")
