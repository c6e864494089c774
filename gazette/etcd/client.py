"""An asyncio client for the part of etcd that we use."""

import asyncio
import contextlib
import logging
import math
import re
from collections.abc import AsyncGenerator, Sequence
from typing import Any

import grpc

from gazette.errors import InvalidInput, NotFound, Unavailable
from gazette.etcd import encoding
from gazette.etcd.endpoints import Endpoint, Endpoints, HistoryLost
from gazette.etcd.login import Metadata
from gazette.etcd.operations import Check, Commit, Get, KeyValue, Op, Put, Snapshot, TxnResult
from gazette.etcd.stubs import rpc
from gazette.rpc.channels import grpc_target
from gazette.rpc.security import Security

log = logging.getLogger(__name__)

PAGE_KEYS = 2000


class EtcdClient:
    """Every call ends in about `timeout` seconds, with Unavailable if etcd did not answer.

    Reads are retried across the endpoints. A write is sent once, as a second copy would report
    on the first one's effects; after Unavailable it may or may not have happened.
    """

    def __init__(
        self, endpoints: Sequence[str], security: Security = Security(), *, timeout: float = 5.0
    ) -> None:
        if isinstance(endpoints, str) or not endpoints:
            raise InvalidInput("etcd needs a list of addresses, such as ['http://localhost:2379']")
        # Errors show the addresses, so no password may stay in them.
        self.endpoints = tuple(re.sub("(https?://).*@", r"\1", each) for each in endpoints)
        if self.endpoints != tuple(endpoints):
            log.warning("the user in etcd's address is ignored; give --etcd.user and ETCD_PASSWORD")
        for endpoint in self.endpoints:
            grpc_target(endpoint)  # Refuses a malformed address now, not at the first call.
        self.security = security
        self._timeout = timeout
        self._members = Endpoints(self.endpoints, security)

    async def __aenter__(self) -> "EtcdClient":
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._members.close()

    async def get(self, key: str) -> KeyValue | None:
        found = (await self._range(key=encoding.key_bytes(key))).kvs
        return encoding.key_value(found[0]) if found else None

    async def get_prefix(self, prefix: str) -> list[KeyValue]:
        return (await self.snapshot(prefix)).values

    async def snapshot(self, prefix: str, *, page_keys: int = PAGE_KEYS) -> Snapshot:
        span = encoding.prefix_range(prefix)
        while True:
            page = await self._range(**span, limit=page_keys)
            header, values = page.header, list(map(encoding.key_value, page.kvs))
            with contextlib.suppress(HistoryLost):  # Compacted between pages: start again.
                while page.more:
                    rest = {**span, "key": page.kvs[-1].key + b"\0"}
                    page = await self._range(**rest, limit=page_keys, revision=header.revision)
                    values.extend(map(encoding.key_value, page.kvs))
                return Snapshot(encoding.origin_of(header), header.revision, values)

    async def unchanged_through(self, prefix: str, revision: int, keys: int) -> int:
        """etcd's revision if `prefix` still holds the `keys` keys it had at `revision`, else 0."""
        newer = await self._range(
            **encoding.prefix_range(prefix), min_mod_revision=revision + 1, keys_only=True, limit=1
        )
        return int(newer.header.revision) if not newer.kvs and newer.count == keys else 0

    async def put(self, key: str, value: bytes, lease: int = 0) -> int:
        return (await self.txn([], [Put(key, value, lease)])).revision

    async def txn(
        self, checks: Sequence[Check], ops: Sequence[Op], otherwise: Sequence[Op] = ()
    ) -> TxnResult:
        """Atomically run `ops` if every check holds, else `otherwise`."""
        request = encoding.txn_request(checks, ops, otherwise)
        reads_only = all(isinstance(op, Get) for op in (*ops, *otherwise))
        return encoding.txn_result(await self._call("kv", "Txn", request, repeatable=reads_only))

    async def compact(self, revision: int) -> None:
        request = rpc.CompactionRequest(revision=revision)
        await self._call("kv", "Compact", request, repeatable=False)

    async def grant(self, seconds: float) -> tuple[int, float]:
        """A new lease's id and its length, which etcd may have rounded up."""
        # A repeat can only strand an empty lease, which expires.
        request = rpc.LeaseGrantRequest(TTL=math.ceil(seconds))
        response = await self._call("lease", "LeaseGrant", request, repeatable=True)
        return response.ID, float(response.TTL)

    async def renew(self, lease: int, timeout: float | None = None) -> float:
        """The seconds that the lease now has left: 0 if it has ended."""

        async def send(endpoint: Endpoint, allowed: float, metadata: Metadata) -> float:
            requests = iter([rpc.LeaseKeepAliveRequest(ID=lease)])
            call = endpoint.lease.LeaseKeepAlive(requests, timeout=allowed, metadata=metadata)
            try:
                response = await self._read(call)
            finally:
                call.cancel()
            return max(0.0, response.TTL)

        return float(await self._members.call(send, timeout or self._timeout, repeatable=True))

    async def revoke(self, lease: int) -> None:
        """End the lease, if it still runs, and delete its keys."""
        request = rpc.LeaseRevokeRequest(ID=lease)
        with contextlib.suppress(NotFound):
            await self._call("lease", "LeaseRevoke", request, repeatable=True)

    async def watch(
        self, prefix: str, after: int, cluster_id: int = 0
    ) -> AsyncGenerator[Commit, None]:
        """Yield each transaction later than revision `after`, until Unavailable or HistoryLost."""
        span = encoding.prefix_range(prefix)
        if self.security.user:  # A watch reports an expired token as a lack of permission.
            await self._range(key=span["key"])
        endpoint = await self._members.connected(self._timeout)
        # Starting at a revision that we have seen makes etcd refuse if the next was the point of
        # a compaction, whose deletions some versions drop from history without a word.
        create = rpc.WatchCreateRequest(**span, start_revision=after or 1)
        call = endpoint.watch.Watch(
            iter([rpc.WatchRequest(create_request=create)]), metadata=self._members.login.metadata
        )
        try:
            while True:
                response = await self._read_while_alive(call, endpoint, span["key"])
                if response.compact_revision:
                    raise HistoryLost(f"{self._members} has compacted revision {after}")
                if response.canceled:
                    raise Unavailable(f"{self._members} ended a watch: {response.cancel_reason}")
                if response.created and (
                    response.header.revision < after
                    or cluster_id not in (0, response.header.cluster_id)
                ):
                    raise HistoryLost(f"{self._members} does not know revision {after}")
                for commit in encoding.commits(response):
                    if commit.revision > after:
                        yield commit
        except grpc.aio.AioRpcError as cause:
            # A watch that is behind gets up to 1,000 revisions in one message, whatever their size.
            if "larger than max" in (cause.details() or ""):
                raise HistoryLost(f"{self._members} has too much news for one message") from None
            raise self._members.failed(endpoint, cause) from None
        finally:
            call.cancel()

    async def _read_while_alive(self, call: Any, endpoint: Endpoint, key: bytes) -> Any:
        """A frozen member looks like a quiet one, so ask it now and then for a key we may read."""

        def ask(endpoint: Endpoint, allowed: float, metadata: Metadata) -> Any:
            return endpoint.kv.Range(rpc.RangeRequest(key=key), timeout=allowed, metadata=metadata)

        reading = asyncio.ensure_future(self._read(call))
        try:
            while not (await asyncio.wait([reading], timeout=self._timeout))[0]:
                await self._members.call_one(endpoint, ask, self._timeout)
            return reading.result()
        finally:
            if not reading.cancel() and not reading.cancelled():
                reading.exception()  # Marks a failure as seen when another error overtook it.

    async def _read(self, call: Any) -> Any:
        try:
            response = await call.read()
        except asyncio.CancelledError:
            task = asyncio.current_task()
            if task is None or task.cancelling():
                raise
            # gRPC reports a stream that broke while its request was being sent as cancelled.
            response = grpc.aio.EOF
        if response is grpc.aio.EOF:
            raise Unavailable(f"{self._members} closed a stream")
        return response

    async def _range(self, **fields: Any) -> Any:
        return await self._call("kv", "Range", rpc.RangeRequest(**fields), repeatable=True)

    async def _call(self, service: str, method: str, request: Any, *, repeatable: bool) -> Any:
        def send(endpoint: Endpoint, allowed: float, metadata: Metadata) -> Any:
            invoke = getattr(getattr(endpoint, service), method)
            return invoke(request, timeout=allowed, metadata=metadata)

        return await self._members.call(send, self._timeout, repeatable=repeatable)
