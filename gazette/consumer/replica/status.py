"""Keeps a replica's status in etcd equal to what the replica says of itself."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from typing import Any

from gazette.consumer.setup.scheme import ShardAssignment, ShardView
from gazette.errors import Unavailable
from gazette.etcd.operations import ModRevisionIs, Put
from gazette.protocol.consumer_pb2 import ReplicaStatus
from gazette.rpc.backoff import Backoff

_log = logging.getLogger(__name__)

_MAX_TEXT = 2048


class StatusReporter:
    def __init__(self, view: ShardView, assignment: Callable[[], ShardAssignment]) -> None:
        self._view = view
        self._assignment = assignment
        self._changed = asyncio.Event()
        self.current = ReplicaStatus()

    def report(self, code: ReplicaStatus.Code.ValueType) -> None:
        self._set(code=code, errors=[], stopped_at={})

    def report_lag(self, log_lag: int) -> None:
        self._set(log_lag=log_lag)

    def explain(self, note: str) -> bool:
        """Say what the replica waits for. Returns whether that is news."""
        return self._set(note=_fit(note))

    def report_stop(self, offsets: Mapping[str, int]) -> None:
        """Say where the primary stands in the sources that it cannot read on."""
        self._set(stopped_at=offsets)

    def fail(self, error: str) -> None:
        self._set(code=ReplicaStatus.FAILED, errors=[_fit(error)], note="", log_lag=0)

    def assignment_changed(self) -> None:
        self._changed.set()

    async def run(self) -> None:
        backoff = Backoff()
        while True:
            await self._changed.wait()
            self._changed.clear()
            try:
                await self._write()
                backoff.reset()
            except Unavailable as error:
                _log.warning("cannot report shard %s: %s", self._assignment().item_id, error)
                self._changed.set()
                await backoff.wait()

    async def _write(self) -> None:
        assignment = self._assignment()
        if assignment.value == self.current:
            return
        # A failed check means that the key changed, and that change will bring us here again.
        await self._view.etcd.txn(
            [ModRevisionIs(assignment.key, assignment.mod_revision)],
            [Put(assignment.key, self.current.SerializeToString(), keep_lease=True)],
        )

    def _set(self, **changes: Any) -> bool:
        before = self.current
        kept = {field.name: value for field, value in before.ListFields()}
        self.current = ReplicaStatus(**(kept | changes))
        if self.current != before:
            self._changed.set()
        return self.current != before


def _fit(text: str) -> str:
    """Keep both ends: a traceback has its entry point first and its cause last."""
    text = text.encode(errors="backslashreplace").decode()
    if len(text) <= _MAX_TEXT:
        return text
    head = _MAX_TEXT // 4
    return f"{text[:head]}\n...\n{text[-(_MAX_TEXT - head - 5) :]}"
