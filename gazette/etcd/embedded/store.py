"""Answers etcd's requests from the database. Blocking; for one thread."""

import operator
from pathlib import Path
from typing import Any

from gazette.etcd.embedded import limits
from gazette.etcd.embedded.database import Database
from gazette.etcd.stubs import mvcc, rpc

WATCH_BATCH_REVISIONS = 64

_RELATIONS = {
    rpc.Compare.EQUAL: operator.eq,
    rpc.Compare.NOT_EQUAL: operator.ne,
    rpc.Compare.GREATER: operator.gt,
    rpc.Compare.LESS: operator.lt,
}
_TARGETS = {
    rpc.Compare.VERSION: "version",
    rpc.Compare.CREATE: "create_revision",
    rpc.Compare.MOD: "mod_revision",
    rpc.Compare.VALUE: "value",
    rpc.Compare.LEASE: "lease",
}


class Store:
    def __init__(self, path: Path, history: int) -> None:
        self._db = Database(path, history)
        self._leases: set[int] = set()
        # Leases do not outlive the server: their holders were in its process, or will rejoin.
        with self._db.transaction():
            for kv in self._db.leased():
                self._db.delete(kv.key)

    def close(self) -> None:
        self._db.close()

    def header(self) -> Any:
        db = self._db
        return rpc.ResponseHeader(
            cluster_id=db.cluster_id, member_id=db.member_id, revision=db.revision, raft_term=1
        )

    def txn(self, request: Any) -> Any:
        limits.check_txn(request)
        with self._db.transaction():
            succeeded = all(map(self._holds, request.compare))
            responses = [
                self._run(op) for op in (request.success if succeeded else request.failure)
            ]
        return rpc.TxnResponse(header=self.header(), succeeded=succeeded, responses=responses)

    def compact(self, request: Any) -> Any:
        limits.check_revision(request.revision, self._db.compacted + 1, self._db.revision)
        with self._db.transaction():
            self._db.compact(request.revision)
        return rpc.CompactionResponse(header=self.header())

    def grant(self, lease: int) -> None:
        self._leases.add(lease)

    def revoke(self, lease: int) -> None:
        if lease not in self._leases:
            raise limits.no_such_lease()
        with self._db.transaction():
            for key in self.keys_of(lease):
                self._db.delete(key)
        self._leases.remove(lease)

    def keys_of(self, lease: int) -> list[bytes]:
        return [kv.key for kv in self._db.leased() if kv.lease == lease]

    def events(self, watch: Any, first: int) -> tuple[Any, int]:
        """Whole revisions from `first` on, as a WatchResponse, and the revision to ask for next."""
        response = rpc.WatchResponse(header=self.header())
        if first < self._db.compacted:
            response.canceled, response.compact_revision = True, self._db.compacted
            return response, first
        last = min(self._db.revision, first + WATCH_BATCH_REVISIONS - 1)
        for kv in self._db.changes(watch.key, watch.range_end, first, last):
            response.events.add(type=mvcc.Event.PUT if kv.version else mvcc.Event.DELETE, kv=kv)
        return response, last + 1

    def _holds(self, compare: Any) -> bool:
        found = self._db.read(compare.key, compare.range_end)
        field, relation = _TARGETS[compare.target], _RELATIONS[compare.result]
        if not found and field == "value":
            return False
        expected = getattr(compare, field)
        return all(relation(getattr(kv, field), expected) for kv in found or [mvcc.KeyValue()])

    def _run(self, op: Any) -> Any:
        if op.HasField("request_range"):
            return rpc.ResponseOp(response_range=self._range(op.request_range))
        if op.HasField("request_put"):
            return rpc.ResponseOp(response_put=self._put(op.request_put))
        return rpc.ResponseOp(response_delete_range=self._delete(op.request_delete_range))

    def _range(self, request: Any) -> Any:
        if request.sort_target != request.KEY or request.sort_order == request.DESCEND:
            raise limits.unsupported("any order but ascending keys")
        if request.max_mod_revision or request.min_create_revision or request.max_create_revision:
            raise limits.unsupported("any revision filter but min_mod_revision")
        if request.revision > 0:
            limits.check_revision(request.revision, self._db.compacted, self._db.revision)
        span = (request.key, request.range_end, request.revision)
        response = rpc.RangeResponse(header=self.header(), count=self._db.count(*span))
        if request.count_only:
            return response
        enough = request.limit + 1 if request.limit > 0 and not request.min_mod_revision else -1
        found = self._db.read(*span, enough)
        found = [kv for kv in found if kv.mod_revision >= request.min_mod_revision]
        response.more = 0 < request.limit < len(found)
        response.kvs.extend(found[: request.limit] if response.more else found)
        if request.keys_only:
            for kv in response.kvs:
                kv.value = b""
        return response

    def _put(self, request: Any) -> Any:
        previous = next(iter(self._db.read(request.key)), None)
        if previous is None and (request.ignore_value or request.ignore_lease):
            raise limits.Refusal("key not found")
        if request.lease and request.lease not in self._leases:
            raise limits.no_such_lease()
        value = previous.value if previous and request.ignore_value else request.value
        lease = previous.lease if previous and request.ignore_lease else request.lease
        self._db.put(request.key, value, lease, previous)
        return rpc.PutResponse(header=self.header(), prev_kv=previous if request.prev_kv else None)

    def _delete(self, request: Any) -> Any:
        found = self._db.read(request.key, request.range_end)
        for kv in found:
            self._db.delete(kv.key)
        return rpc.DeleteRangeResponse(
            header=self.header(), deleted=len(found), prev_kvs=found if request.prev_kv else ()
        )
