"""Plain RPCs, with none of our client's retries to hide what the broker did."""

from gazette.protocol import broker_pb2 as pb
from gazette.protocol.broker_pb2_grpc import JournalStub
from gazette.rpc.channels import open_channel


def spec_of(
    name,
    *,
    stores=("file:///",),
    length=1 << 20,
    codec=pb.GZIP,
    replication=1,
    template="",
    **fields,
):
    fragment = pb.JournalSpec.Fragment(
        length=length,
        compression_codec=codec,
        stores=stores,
        refresh_interval={"seconds": 1},
        path_postfix_template=template,
    )
    return pb.JournalSpec(name=name, replication=replication, fragment=fragment, **fields)


class Calls:
    def __init__(self, endpoint):
        self.endpoint = endpoint
        self.channel = open_channel(endpoint)
        self.stub = JournalStub(self.channel)

    async def __aenter__(self):
        return self

    async def __aexit__(self, *exception):
        await self.channel.close()

    async def apply(self, **change):
        return await self.stub.Apply(pb.ApplyRequest(changes=[change]))

    async def create(self, name, **fields):
        assert (await self.apply(upsert=spec_of(name, **fields))).status == pb.OK
        return name

    async def begin(self, journal, *chunks, **parameters):
        """An append that is left open."""
        call = self.stub.Append()
        await call.write(pb.AppendRequest(journal=journal, **parameters))
        for chunk in chunks:
            await call.write(pb.AppendRequest(content=chunk))
        return call

    async def append(self, journal, *chunks, **parameters):
        content = [pb.AppendRequest(content=chunk) for chunk in (*chunks, b"")]
        return await self.stub.Append([pb.AppendRequest(journal=journal, **parameters), *content])

    async def responses(self, journal, **parameters):
        return [r async for r in self.stub.Read(pb.ReadRequest(journal=journal, **parameters))]

    async def content(self, journal, **parameters):
        return b"".join(r.content for r in await self.responses(journal, **parameters))

    async def fragments(self, journal, **parameters):
        return await self.stub.ListFragments(pb.FragmentsRequest(journal=journal, **parameters))

    async def persisted(self, journal):
        return [f.spec for f in (await self.fragments(journal)).fragments if f.spec.backing_store]
