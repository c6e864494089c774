"""One journal on brokers of this process, with the means to hold up what passes between them."""

import asyncio
import contextlib

import grpc

from gazette.protocol import broker_pb2 as pb
from tests.broker.calls import Calls, spec_of
from tests.support.waiting import eventually

JOURNAL = "some/journal"


class Member:
    def __init__(self, running):
        self.running, self.calls = running, Calls(running.endpoint)
        self.resolver = running.broker._resolver

    @property
    def local(self):
        return self.resolver.local_journals.get(JOURNAL)

    @property
    def replica(self):
        return self.local.replica


class Route:
    """`members` begins with the primary. Each has b"one two ", if there is no other `content`."""

    def __init__(self, brokers, fields):
        self.members, self._brokers, self._fields = [], brokers, fields

    @classmethod
    @contextlib.asynccontextmanager
    async def of(cls, brokers, replication, content=(b"one ", b"two "), **fields):
        route = cls(brokers, fields | {"replication": replication})
        try:
            first, *_ = [await route.start() for _ in range(replication)]
            await first.calls.apply(upsert=route.spec())
            for piece in (b"", *content):
                await route.append(first, *filter(None, [piece]))
            route.members.sort(key=lambda member: member.local.pipeline is None)
            for member in route.members:
                assert await member.calls.content(JOURNAL) == b"".join(content)
            yield route
        finally:
            await asyncio.gather(*(member.calls.channel.close() for member in route.members))

    def spec(self, **fields):
        return spec_of(JOURNAL, **self._fields | fields)

    async def start(self):
        self.members.append(Member(await self._brokers.start(f"zone-{len(self.members)}")))
        return self.members[-1]

    async def append(self, member, *content):
        """Once an empty append has shown that the route is ready."""

        async def is_ready():
            with contextlib.suppress(grpc.RpcError):
                return (await member.calls.append(JOURNAL)).status == pb.OK

        await eventually(is_ready, "the journal to take appends")
        return await member.calls.append(JOURNAL, *content)

    def cut(self, follower):
        """From now on, the primary's present stream to it loses everything."""
        peers = self.members[0].local.pipeline.peers
        (stream,) = (peer for id, peer in peers if id.suffix == follower.running.id)
        stream.send = lambda *_: None

    async def oust(self, *members):
        """As if their leases ran out, all before any of them can act, and they stayed away."""
        view = members[0].resolver.view
        leases = [view.members[m.running.config.zone, m.running.id].lease for m in members]
        for member in members:
            member.running.broker._membership._lease.lose("the test says so")
            member.running.broker._membership.exit()
        await asyncio.gather(*map(self.members[-1].resolver.view.etcd.revoke, leases))
