"""Translates between our operations and etcd's messages."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from gazette.etcd.operations import (
    Check,
    Commit,
    Delete,
    KeyValue,
    ModRevisionIs,
    NoPutAfter,
    Op,
    Origin,
    Put,
    TxnResult,
)
from gazette.etcd.stubs import mvcc, rpc


# etcd's keys are any bytes, and a stranger's key must not stop a watch.
def key_bytes(key: str) -> bytes:
    return key.encode("utf-8", "surrogateescape")


def key_text(key: bytes) -> str:
    return key.decode("utf-8", "surrogateescape")


def prefix_range(prefix: str) -> dict[str, bytes]:
    """The `key` and `range_end` of a request for all keys that start with `prefix`."""
    start = key_bytes(prefix)
    stem = start.rstrip(b"\xff")
    end = stem[:-1] + bytes([stem[-1] + 1]) if stem else b"\0"
    return {"key": start or b"\0", "range_end": end}


def key_value(kv: Any) -> KeyValue:
    return KeyValue(key_text(kv.key), kv.value, kv.create_revision, kv.mod_revision, kv.lease)


def origin_of(header: Any) -> Origin:
    return Origin(header.cluster_id, header.member_id, header.raft_term)


def txn_request(checks: Sequence[Check], ops: Sequence[Op], otherwise: Sequence[Op]) -> Any:
    return rpc.TxnRequest(
        compare=map(_compare, checks),
        success=map(_request_op, ops),
        failure=map(_request_op, otherwise),
    )


def txn_result(response: Any) -> TxnResult:
    reads = (r.response_range.kvs for r in response.responses if r.HasField("response_range"))
    values = [key_value(kvs[0]) if kvs else None for kvs in reads]
    return TxnResult(response.succeeded, response.header.revision, values)


def commits(response: Any) -> Iterator[Commit]:
    """Split a watch response by transaction.

    Only the events tell how far a watch has come: the header's revision is the server's own,
    which may be ahead and may repeat. etcd never splits a revision across responses unless asked.
    """
    origin = origin_of(response.header)
    for revision, events in groupby(response.events, lambda event: event.kv.mod_revision):
        changes = {
            key_text(event.kv.key): key_value(event.kv) if event.type == mvcc.Event.PUT else None
            for event in events
        }
        yield Commit(origin, revision, changes)


def _compare(check: Check) -> Any:
    if isinstance(check, NoPutAfter):
        return rpc.Compare(
            **prefix_range(check.prefix),
            target=rpc.Compare.MOD,
            result=rpc.Compare.LESS,
            mod_revision=check.revision + 1,
        )
    key = key_bytes(check.key)
    if isinstance(check, ModRevisionIs):
        return rpc.Compare(key=key, target=rpc.Compare.MOD, mod_revision=check.revision)
    return rpc.Compare(key=key, target=rpc.Compare.CREATE, create_revision=check.revision)


def _request_op(op: Op) -> Any:
    key = key_bytes(op.key)
    if isinstance(op, Put):
        put = rpc.PutRequest(
            key=key,
            value=op.value,
            lease=0 if op.keep_lease else op.lease,
            ignore_lease=op.keep_lease,
            ignore_value=op.keep_value,
        )
        return rpc.RequestOp(request_put=put)
    if isinstance(op, Delete):
        return rpc.RequestOp(request_delete_range=rpc.DeleteRangeRequest(key=key))
    return rpc.RequestOp(request_range=rpc.RangeRequest(key=key))
