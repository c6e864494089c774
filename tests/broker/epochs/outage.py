"""One journal on three brokers that are stopped, and started again, in chosen ways."""

import asyncio
import contextlib

import grpc

from gazette.protocol import broker_pb2 as pb
from gazette.protocol.labels import label_set
from tests.broker.calls import Calls
from tests.support.waiting import DEADLINE, eventually

JOURNAL = "some/journal"
ANN = label_set({"author": "ann"})


class Outage:
    def __init__(self, brokers, root, *, disks, **options):
        self.running, self.content = {}, b""
        self._brokers, self._root, self._disks = brokers, root, disks
        self._options = {"seal_patience": 1.5} | options

    def folder(self, name):
        return self._root / f".disk-{name}"

    async def start(self, names):
        for name in names:
            folder = self.folder(name) if self._disks else None
            self.running[name] = await self._brokers.start(
                name, id=f"broker-{name}", spool_folder=folder, **self._options
            )

    async def begin(self, **fields):
        """Afterwards the store lacks all but the first append."""
        await self.start("abc")
        async with self.calls() as calls:
            await calls.create(JOURNAL, replication=3, **fields)
        await self.append(b"one ")
        await self.append(b"two ", union_registers=ANN)
        return self

    async def crash(self, names):
        """None of them outlives another."""
        crashing = [self.running.pop(name) for name in names]
        for broker in crashing:
            broker.running.cancel()
        await asyncio.wait([broker.running for broker in crashing])

    async def stop(self, names):
        await asyncio.gather(*(self.running.pop(name).stop() for name in names))

    def calls(self):
        return Calls(next(iter(self.running.values())).endpoint)

    async def answer(self, *statuses):
        """The response to an empty append, once it has one of these."""

        async def ask():
            with contextlib.suppress(grpc.RpcError):
                response = await calls.append(JOURNAL)
                return response.status in statuses and response

        async with self.calls() as calls:
            return await eventually(ask, "the journal to answer so")

    async def append(self, content, **parameters):
        await self.answer(pb.OK)
        async with self.calls() as calls:
            response = await calls.append(JOURNAL, content, **parameters)
        assert (response.status, response.commit.begin) == (pb.OK, len(self.content))
        self.content += content
        return response

    async def check_resumed(self):
        assert (await self.append(b"again ")).registers == ANN
        async with self.calls() as calls, asyncio.timeout(DEADLINE):
            read = await calls.content(JOURNAL, block=True, end_offset=len(self.content))
        assert read == self.content

    async def refusal(self):
        response = await self.answer(pb.OK, pb.INDEX_HAS_GREATER_OFFSET)
        assert response.status == pb.INDEX_HAS_GREATER_OFFSET
        return response.store_health_error

    async def reset(self):
        async with self.calls() as calls:
            [head] = await calls.responses(JOURNAL, offset=-1, metadata_only=True)
            keep = pb.AppendRequest.SUSPEND_KEEP
            return (await calls.append(JOURNAL, offset=head.offset, suspend=keep)).commit.end
