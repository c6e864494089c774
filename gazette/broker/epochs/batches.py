"""Sends many journals' small etcd transactions as a few large ones."""

import asyncio
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gazette.errors import GazetteError
from gazette.etcd.client import EtcdClient
from gazette.etcd.operations import MAX_TXN_OPS, Check, Op, Put, TxnResult

MAX_BATCH_BYTES = 512 << 10  # A third of etcd's default bound on a request.


class _Txn(NamedTuple):
    checks: Sequence[Check]
    ops: Sequence[Op]
    result: asyncio.Future[TxnResult]


class Batches:
    """Each transaction succeeds or fails as it would alone. None may read."""

    def __init__(self, etcd: EtcdClient) -> None:
        self._etcd = etcd
        self._queue: list[_Txn] = []
        self._sending: asyncio.Task[None] | None = None

    async def txn(self, checks: Sequence[Check], ops: Sequence[Op] = ()) -> TxnResult:
        self._queue.append(txn := _Txn(checks, ops, asyncio.get_running_loop().create_future()))
        if self._sending is None or self._sending.done():
            self._sending = asyncio.create_task(self._send_all())
        return await txn.result

    async def close(self) -> None:
        if self._sending:
            self._sending.cancel()
            await asyncio.wait([self._sending])

    async def _send_all(self) -> None:
        while self._queue:
            queued, self._queue = self._queue, []
            await asyncio.gather(*map(self._send, _batches(queued)))

    async def _send(self, batch: list[_Txn]) -> None:
        if not (batch := [txn for txn in batch if not txn.result.done()]):
            return
        checks = [check for txn in batch for check in txn.checks]
        try:
            result = await self._etcd.txn(checks, [op for txn in batch for op in txn.ops])
        except GazetteError as error:
            for txn in batch:
                if not txn.result.done():
                    txn.result.set_exception(error)
            return
        if not result.succeeded and (half := len(batch) // 2):
            await asyncio.gather(self._send(batch[:half]), self._send(batch[half:]))
            return
        for txn in batch:
            if not txn.result.done():
                txn.result.set_result(result)


def _batches(queued: list[_Txn]) -> Iterator[list[_Txn]]:
    """No transaction shares a batch with an earlier one that writes a key of its own."""
    batch: list[_Txn] = []
    written: set[str] = set()
    checks = size = 0
    for txn in queued:
        keys = {op.key for op in txn.ops}
        touched = keys | {getattr(check, "key", "") for check in txn.checks}
        weight = sum(len(op.key) + len(op.value) for op in txn.ops if isinstance(op, Put))
        count = max(checks + len(txn.checks), len(written) + len(keys))
        if batch and (count > MAX_TXN_OPS or size + weight > MAX_BATCH_BYTES or touched & written):
            yield batch
            batch, written, checks, size = [], set(), 0, 0
        batch.append(txn)
        written |= keys
        checks, size = checks + len(txn.checks), size + weight
    yield batch
