"""What a default etcd refuses, so that whatever works here works there too.

The texts are part of the protocol: etcd's own client recognises errors by them.
"""

from typing import Any

from grpc import StatusCode

from gazette.etcd.embedded.database import in_range
from gazette.etcd.operations import MAX_TXN_OPS

MAX_REQUEST_BYTES = 1536 * 1024


class Refusal(Exception):
    def __init__(self, text: str, code: StatusCode = StatusCode.INVALID_ARGUMENT) -> None:
        super().__init__(f"etcdserver: {text}")
        self.code = code


def unsupported(what: str) -> Refusal:
    return Refusal(f"the embedded server does not support {what}", StatusCode.UNIMPLEMENTED)


def no_such_lease() -> Refusal:
    return Refusal("requested lease not found", StatusCode.NOT_FOUND)


def check_revision(revision: int, oldest: int, newest: int) -> None:
    if revision > newest:
        raise Refusal("mvcc: required revision is a future revision", StatusCode.OUT_OF_RANGE)
    if revision < oldest:
        raise Refusal("mvcc: required revision has been compacted", StatusCode.OUT_OF_RANGE)


def check_txn(request: Any) -> None:
    if max(map(len, (request.compare, request.success, request.failure))) > MAX_TXN_OPS:
        raise Refusal("too many operations in txn request")
    if request.ByteSize() > MAX_REQUEST_BYTES:
        raise Refusal("request is too large")
    for compare in request.compare:
        _check_key(compare)
    _check_branch(request.success)
    _check_branch(request.failure)


def _check_branch(ops: Any) -> None:
    for op in ops:
        if op.WhichOneof("request") in (None, "request_txn"):
            raise unsupported("nested or empty operations")
        _check_key(getattr(op, op.WhichOneof("request")))
    deletes = [op.request_delete_range for op in ops if op.HasField("request_delete_range")]
    written: set[bytes] = set()
    for put in (op.request_put for op in ops if op.HasField("request_put")):
        if put.ignore_value and put.value:
            raise Refusal("value is provided")
        if put.ignore_lease and put.lease:
            raise Refusal("lease is provided")
        if put.key in written or any(in_range(put.key, d.key, d.range_end) for d in deletes):
            raise Refusal("duplicate key given in txn request")
        written.add(put.key)


def _check_key(request: Any) -> None:
    if not request.key:
        raise Refusal("key is not provided")
