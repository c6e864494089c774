"""Ways to give the cluster more than it can take. Each returns what it saw, or raises Unbounded.

A journal keeps a consumer's backlog in the blob store, so a stalled consumer or reader slows only
the broker's stream to it. A stalled broker or store must stop the publisher itself.
"""

import asyncio
import contextlib
import time

import grpc

import gazette
from gazette.protocol.broker_pb2 import ReadRequest
from gazette.protocol.broker_pb2_grpc import JournalStub
from tests.chaos.apps import EVENT_KEYS, EVENTS, Event
from tests.chaos.cluster import BROKERS, STORE
from tests.chaos.network import Spoiler
from tests.soak.apps import BLOCK
from tests.soak.cluster import wait
from tests.soak.usage import MIB, Usage

# A stall holds back at least twice this much memory. The disk is a store's backlog, and slack.
BOUNDED = Usage(memory=128 * MIB, descriptors=200, threads=32, disk=1536 * MIB)
_PADDING = "x" * (32 << 10)
_STILL_SECONDS = 10


class Unbounded(Exception):
    pass


class HeavyEvent(Event):
    padding: str


class Overload:
    def __init__(self, cluster, workload):
        self._cluster, self._workload = cluster, workload
        self._bulk = gazette.Topic("bulk", dict, replication=cluster.replication)
        self.phases = {
            "ten times the input": self._tenfold,
            "a blocked handler": self._block_handlers,
            "a stalled broker": lambda: self._stall(BROKERS, MIB, 256 * MIB),
            "a stalled store": lambda: self._stall([STORE], 512 * MIB, BOUNDED.disk),
            "stalled readers": self._stall_readers,  # Of what the stalled store left in `bulk`.
        }

    async def _tenfold(self, seconds=60):
        workload, before = self._workload, self._workload.counts.total()
        workload.pace *= 10
        await asyncio.sleep(seconds)
        workload.pace /= 10
        rate = (workload.counts.total() - before) / seconds
        behind = workload.published - workload.delivered
        return f"{rate:.0f} operations a second; the ledger ended {behind} events behind"

    async def _block_handlers(self, size=256 * MIB):
        ids, now = range(10**9, 10**9 + size // len(_PADDING)), self._cluster.history.now()
        topic = gazette.Topic(EVENTS.name, HeavyEvent, partitions=EVENTS.partitions, key="key")
        blocks = [member.directory / BLOCK for member in self._cluster.consumers]
        for block in blocks:
            block.touch()
        self._cluster.history.record("publish", ids=ids)
        self._workload.published += len(ids)
        async with self._client() as client:
            await client.publish(topic, (HeavyEvent(n, EVENT_KEYS[0], now, _PADDING) for n in ids))
        await asyncio.sleep(_STILL_SECONDS)
        behind = self._workload.published - self._workload.delivered
        for block in blocks:
            block.unlink()
        if behind < len(ids):
            raise RuntimeError("the handlers were not blocked")
        return f"{size // MIB} MiB waited in the journal"

    async def _stall(self, receivers, least, most):
        """Holds back what brokers send, while a publisher is offered up to `most` bytes.

        A pause before it has taken `least` is no standstill, but a busy machine.
        """
        taken, taken_at, is_mended = 0, time.monotonic(), False

        def messages():
            nonlocal taken, taken_at
            while taken < most and not is_mended:
                taken, taken_at = taken + len(_PADDING), time.monotonic()
                yield {"padding": _PADDING}

        def is_moving():
            return taken < least or time.monotonic() - taken_at < _STILL_SECONDS

        async with self._client() as client, asyncio.TaskGroup() as tasks:
            await client.publish(self._bulk, {})
            with self._cluster.network.spoiling(Spoiler(frozenset(BROKERS), frozenset(receivers))):
                tasks.create_task(client.publish(self._bulk, messages()))
                await wait(lambda: is_moving() and f"a standstill, at {taken // MIB} MiB")
            is_mended = True
        if taken >= most:
            raise Unbounded(f"the publisher took all {most // MIB} MiB")
        return f"the publisher stopped after {taken / MIB:.0f} MiB, and finished when it was mended"

    async def _stall_readers(self):
        """By gRPC and by HTTP at every broker, so that some are proxied."""
        [journal] = self._bulk.journal_names()
        async with contextlib.AsyncExitStack() as stack:
            for broker in self._cluster.brokers:
                channel = grpc.aio.insecure_channel(f"127.0.0.1:{broker.port}")
                await stack.enter_async_context(channel)
                call = JournalStub(channel).Read(ReadRequest(journal=journal))
                stack.callback(call.cancel)
                head = (await call.read()).write_head
                reader, writer = await asyncio.open_connection("127.0.0.1", broker.port)
                stack.callback(writer.transport.abort)
                writer.write(f"GET /{journal} HTTP/1.1\r\nHost: soak\r\n\r\n".encode())
                if b" 206 " not in (status := await reader.readline()):
                    raise RuntimeError(f"{broker.name} answered {status}")
            await asyncio.sleep(2 * _STILL_SECONDS)
        return f"{2 * len(BROKERS)} reads stood before {head // MIB} MiB each"

    def _client(self):
        return gazette.AsyncClient(self._cluster.brokers[0].door.url, patience=None)
