"""etcd's KV, Lease and Watch services over a store."""

import asyncio
import itertools
import logging
import sqlite3
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any, TypeVar

from grpc import StatusCode
from grpc.aio import InternalError

from gazette.etcd.embedded.database import random_id
from gazette.etcd.embedded.limits import Refusal, unsupported
from gazette.etcd.embedded.store import Store
from gazette.etcd.stubs import rpc

log = logging.getLogger(__name__)
T = TypeVar("T")

EXPIRY_CHECK_SECONDS = 0.1


@dataclass
class _Lease:
    seconds: int
    expires_at: float


class Services:
    """The capitalised methods are the RPCs. The store is only ever touched on its own thread."""

    def __init__(self, store: Store, thread: Executor, header: Any) -> None:
        self._store = store
        self._thread = thread
        self._header = header
        self._advanced = asyncio.Event()
        self._leases: dict[int, _Lease] = {}

    async def Txn(self, request: Any, context: Any) -> Any:
        return await self._answer(context, self._store.txn, request)

    async def Range(self, request: Any, context: Any) -> Any:
        return await self._alone("range", request, context)

    async def Put(self, request: Any, context: Any) -> Any:
        return await self._alone("put", request, context)

    async def DeleteRange(self, request: Any, context: Any) -> Any:
        return await self._alone("delete_range", request, context)

    async def Compact(self, request: Any, context: Any) -> Any:
        return await self._answer(context, self._store.compact, request)

    async def LeaseGrant(self, request: Any, context: Any) -> Any:
        lease, seconds = request.ID or random_id(), max(1, request.TTL)
        if lease in self._leases:
            await context.abort(StatusCode.FAILED_PRECONDITION, "etcdserver: lease already exists")
        self._leases[lease] = _Lease(seconds, time.monotonic() + seconds)
        await self._answer(context, self._store.grant, lease)
        return rpc.LeaseGrantResponse(header=self._header, ID=lease, TTL=seconds)

    async def LeaseRevoke(self, request: Any, context: Any) -> Any:
        if lease := self._leases.get(request.ID):
            lease.expires_at = 0  # No renewal from now on, and expiry finishes what we start.
        await self._answer(context, self._store.revoke, request.ID)
        self._leases.pop(request.ID, None)
        return rpc.LeaseRevokeResponse(header=self._header)

    async def LeaseKeepAlive(self, requests: AsyncIterator[Any], context: Any) -> None:
        async for request in requests:
            response = rpc.LeaseKeepAliveResponse(header=self._header, ID=request.ID)
            lease, now = self._leases.get(request.ID), time.monotonic()
            if lease and now < lease.expires_at:
                lease.expires_at, response.TTL = now + lease.seconds, lease.seconds
            await _write(context, response)

    async def LeaseTimeToLive(self, request: Any, context: Any) -> Any:
        response = rpc.LeaseTimeToLiveResponse(header=self._header, ID=request.ID, TTL=-1)
        if lease := self._leases.get(request.ID):
            response.TTL = max(0, int(lease.expires_at - time.monotonic()))
            response.grantedTTL = lease.seconds
            if request.keys:
                response.keys.extend(await self._answer(context, self._store.keys_of, request.ID))
        return response

    async def LeaseLeases(self, request: Any, context: Any) -> Any:
        leases = [rpc.LeaseStatus(ID=lease) for lease in self._leases]
        return rpc.LeaseLeasesResponse(header=self._header, leases=leases)

    async def Watch(self, requests: AsyncIterator[Any], context: Any) -> None:
        writing = asyncio.Lock()

        async def send(watch_id: int, response: Any) -> None:
            response.watch_id = watch_id
            async with writing:
                await _write(context, response)

        ids, watches = itertools.count(), dict[int, asyncio.Task[None]]()
        async with asyncio.TaskGroup() as tasks:
            async for request in requests:
                reply = rpc.WatchResponse(header=self._header)
                if request.HasField("create_request"):
                    watch, watch_id = request.create_request, next(ids)
                    reply.created = True
                    if watch.prev_kv or watch.filters:
                        reply.canceled = True
                        reply.cancel_reason = str(unsupported("prev_kv or filters in a watch"))
                    await send(watch_id, reply)
                    if not reply.canceled:
                        first = watch.start_revision or reply.header.revision + 1
                        watches[watch_id] = tasks.create_task(
                            self._feed(watch_id, watch, first, send)
                        )
                elif request.HasField("cancel_request") and (
                    task := watches.pop(request.cancel_request.watch_id, None)
                ):
                    async with writing:  # Cancelling a write would break the whole stream.
                        task.cancel()
                    reply.canceled = True
                    await send(request.cancel_request.watch_id, reply)

    async def expire_leases(self) -> None:
        while True:
            await asyncio.sleep(EXPIRY_CHECK_SECONDS)
            now = time.monotonic()
            for lease in [i for i, held in self._leases.items() if held.expires_at <= now]:
                try:
                    await self._run(self._store.revoke, lease)
                except Refusal:
                    pass  # Its holder revoked it first.
                except sqlite3.Error as error:
                    log.error("the embedded etcd cannot write its data file: %s", error)
                    continue
                self._leases.pop(lease, None)

    async def _feed(
        self, watch_id: int, watch: Any, revision: int, send: Callable[[int, Any], Any]
    ) -> None:
        """Each watch reads history at its own pace, so a slow one holds no queue."""
        while True:
            while revision > self._header.revision:
                await self._advanced.wait()
            response, revision = await self._run(self._store.events, watch, revision)
            if response.events or response.canceled:
                await send(watch_id, response)
            if response.canceled:
                return

    async def _alone(self, kind: str, request: Any, context: Any) -> Any:
        txn = rpc.TxnRequest(success=[rpc.RequestOp(**{f"request_{kind}": request})])
        return getattr((await self.Txn(txn, context)).responses[0], f"response_{kind}")

    async def _answer(self, context: Any, method: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return await self._run(method, *arguments)
        except Refusal as refusal:
            await context.abort(refusal.code, str(refusal))
        except sqlite3.Error as error:
            await context.abort(StatusCode.UNAVAILABLE, f"cannot use its data file: {error}")

    async def _run(self, method: Callable[..., T], *arguments: Any) -> T:
        loop = asyncio.get_running_loop()

        def work() -> T:
            result = method(*arguments)
            # From the thread, as watches must hear of a write whose caller has gone away.
            loop.call_soon_threadsafe(self._publish, self._store.header())
            return result

        return await loop.run_in_executor(self._thread, work)

    def _publish(self, header: Any) -> None:
        if header.revision > self._header.revision:
            self._header = header
            self._advanced.set()
            self._advanced = asyncio.Event()


async def _write(context: Any, response: Any) -> None:
    try:
        await context.write(response)
    except InternalError:
        # The caller has hung up. gRPC would log this with a traceback.
        raise asyncio.CancelledError from None
