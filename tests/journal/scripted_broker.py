"""A broker on a real port that answers as a test tells it to, for faults that are hard to cause."""

import asyncio
import inspect
from collections import deque

import grpc

from gazette.protocol import broker_pb2 as pb
from gazette.protocol import broker_pb2_grpc
from gazette.protocol.routes import empty_route
from gazette.rpc.server import Server


class ScriptedBroker(broker_pb2_grpc.JournalServicer):
    """Each RPC takes the next of its steps: a status, a gRPC code, or a hook to await first."""

    def __init__(self, name="first", cluster_id=1):
        self.id = pb.ProcessSpec.ID(zone="local", suffix=name)
        self.cluster_id = cluster_id
        self.route = empty_route()
        self.append_steps = deque()
        self.appends = []  # The messages of each committed append.
        self.read_steps = deque()  # Lists of responses; a gRPC code aborts, and None hangs.
        self.reads = []
        self.open_reads = 0
        self.listings = 0
        self.fragment_pages = {}

    async def __aenter__(self):
        self.server = Server("127.0.0.1", 0)
        self.endpoint = self.server.endpoint
        broker_pb2_grpc.add_JournalServicer_to_server(self, self.server.grpc)
        await self.server.start()
        return self

    async def __aexit__(self, *exc_info):
        await self.server.stop(0)

    @property
    def header(self):
        etcd = pb.Header.Etcd(cluster_id=self.cluster_id, member_id=1, revision=1, raft_term=1)
        return pb.Header(process_id=self.id, route=self.route, etcd=etcd)

    def contents(self, journal="shop/a"):
        return [
            b"".join(message.content for message in messages)
            for messages in self.appends
            if messages[0].journal == journal
        ]

    def hold_next_append(self):
        """Two events: one set when the append arrives, and one to set to let it go on."""
        arrived, release = asyncio.Event(), asyncio.Event()

        async def hold():
            arrived.set()
            await release.wait()

        self.append_steps.append(hold)
        return arrived, release

    async def Append(self, requests, context):
        messages = [await anext(requests)]
        step = self.append_steps.popleft() if self.append_steps else pb.OK
        if inspect.iscoroutinefunction(step):
            await step()
        elif isinstance(step, grpc.StatusCode):
            await context.abort(step, "as scripted")
        elif step != pb.OK:
            return pb.AppendResponse(status=step, header=self.header)
        messages += [message async for message in requests]
        if messages[-1] != pb.AppendRequest():
            await context.abort(grpc.StatusCode.UNKNOWN, "rolled back")
        self.appends.append(messages)
        end = sum(map(len, self.contents(messages[0].journal)))
        return pb.AppendResponse(header=self.header, commit=pb.Fragment(end=end))

    async def Read(self, request, context):
        self.reads.append(request)
        self.open_reads += 1
        try:
            for step in self.read_steps.popleft() if self.read_steps else [None]:
                if step is None:
                    await asyncio.Event().wait()
                if isinstance(step, grpc.StatusCode):
                    await context.abort(step, "as scripted")
                yield step
        finally:
            self.open_reads -= 1

    async def List(self, request, context):
        yield pb.ListResponse(header=self.header)
        self.listings += 1

    async def ListFragments(self, request, context):
        return self.fragment_pages.get(request.next_page_token, pb.FragmentsResponse())


async def serve_until_killed():
    async with ScriptedBroker() as broker:
        print(broker.endpoint, flush=True)
        await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(serve_until_killed())
