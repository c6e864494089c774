import asyncio
import itertools

import grpc
import pytest

from gazette.broker.append.body import READ_AHEAD_BYTES
from gazette.broker.service import Broker, BrokerConfig
from gazette.etcd.embedded.server import EmbeddedEtcd
from gazette.journal.client import JournalClient
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.labels import label_set
from gazette.protocol.selectors import parse_selector
from tests.broker.calls import Calls
from tests.support.waiting import eventually

JOURNAL = "some/journal"


class Member(Calls):
    def __init__(self, config):
        self.broker, self.stopping = Broker(config), asyncio.Event()
        self.running = asyncio.create_task(self.broker.run(self.stopping))
        super().__init__(self.broker.endpoint)

    async def stop(self):
        self.stopping.set()
        await self.running

    async def crash(self):
        """Hands nothing over and persists nothing."""
        self.running.cancel()
        await asyncio.wait([self.running])

    async def holds(self, content):
        async def has_it():
            return await self.content(JOURNAL) == content

        await eventually(has_it, f"{self.endpoint} to serve the content")


@pytest.fixture
async def start(tmp_path):
    etcd, members = EmbeddedEtcd(tmp_path / "etcd"), []
    await etcd.start()

    async def start(**options):
        name = f"broker-{len(members)}"
        options |= {"file_root": tmp_path, "keeper_process": False, "drain_seconds": 1}
        members.append(member := Member(BrokerConfig([etcd.endpoint], name, name, **options)))
        await member.broker.ready.wait()
        return member

    yield start
    for member in members:
        await member.channel.close()
        await member.crash()
    await etcd.stop()
    for member in members:
        assert member.running.cancelled() or member.running.result() is None


def primary_first(members, response):
    route = response.header.route
    return sorted(members, key=lambda member: member.endpoint != route.endpoints[route.primary])


async def test_an_acknowledged_append_is_on_every_replica(start):
    members = [await start() for _ in range(3)]
    await members[0].create(JOURNAL, replication=3, stores=[], length=1024)
    await members[0].append(JOURNAL)
    abandoned = await members[0].begin(JOURNAL, bytes(2 * READ_AHEAD_BYTES))
    await abandoned.done_writing()
    with pytest.raises(grpc.RpcError, match="rolled back"):
        await abandoned
    bodies = [b"%02d" % i * (1_500_000 if i % 8 == 0 else 100) for i in range(24)]
    appends = [members[i % 3].append(JOURNAL, body) for i, body in enumerate(bodies)]
    commits = [response.commit for response in await asyncio.gather(*appends)]

    for member in members:
        content = await member.content(JOURNAL, do_not_proxy=True)
        assert len(content) == sum(map(len, bodies))
        assert [content[commit.begin : commit.end] for commit in commits] == bodies


async def test_a_broker_without_the_journal_proxies_unless_told_not_to(start):
    holder, other = await start(), await start(limit=0)
    await holder.create(JOURNAL)
    await holder.append(JOURNAL, b"one ")
    assert (await other.append(JOURNAL, b"two")).header.process_id.suffix == "broker-0"
    assert (await other.append(JOURNAL, b"x", offset=1)).status == pb.WRONG_APPEND_OFFSET
    assert await other.content(JOURNAL, offset=1) == b"ne two"
    assert (await other.fragments(JOURNAL)).fragments[-1].spec.end == 7

    refused = await other.append(JOURNAL, b"x", do_not_proxy=True)
    assert refused.status == pb.NOT_JOURNAL_PRIMARY_BROKER
    [refused] = await other.responses(JOURNAL, do_not_proxy=True)
    assert refused.status == pb.NOT_JOURNAL_BROKER


@pytest.mark.parametrize("lost", [0, 1], ids=["primary", "peer"])
async def test_bytes_and_registers_outlive_a_broker(start, lost):
    members = [await start(), await start()]
    await members[0].create(JOURNAL, replication=2)
    await members[0].append(JOURNAL, b"one ")
    fenced = await members[0].append(JOURNAL, b"two ", union_registers=label_set({"who": "ann"}))
    members = primary_first(members, fenced)
    await members.pop(lost).crash()

    async def is_short():
        try:
            return (await members[0].append(JOURNAL)).status == pb.INSUFFICIENT_JOURNAL_BROKERS
        except grpc.RpcError:
            return False

    await eventually(is_short, "the survivor to refuse appends")
    members.append(await start())
    async with JournalClient(members[1].endpoint) as client:
        assert (await client.append(JOURNAL, b"three")).commit.begin == 8
    refused = await members[1].append(JOURNAL, b"x", check_registers=parse_selector("who=bob"))
    assert refused.status == pb.REGISTER_MISMATCH
    for member in members:
        await member.holds(b"one two three")


@pytest.mark.parametrize("replication", [1, 2])
async def test_replacing_every_broker_under_load_loses_nothing(start, replication):
    door = await start(limit=0)
    members = [await start() for _ in range(replication)]
    await door.create(JOURNAL, replication=replication)
    acknowledged, serials, is_done = [], itertools.count(), False

    async def write(client):
        while not is_done:
            line = b"%d\n" % next(serials)
            acknowledged.append((line, (await client.append(JOURNAL, line)).commit))

    async with JournalClient(door.endpoint, patience=60) as client, asyncio.TaskGroup() as writers:
        for _ in range(3):
            writers.create_task(write(client))
        for old in members:
            await start()
            await old.stop()
            count = len(acknowledged) + 10
            await eventually(lambda count=count: len(acknowledged) > count, "more appends")
        is_done = True

    end = max(commit.end for _, commit in acknowledged)
    content = await asyncio.wait_for(door.content(JOURNAL, block=True, end_offset=end), 60)
    assert all(content[commit.begin : commit.end] == line for line, commit in acknowledged)


async def test_a_stalled_appender_is_rolled_back(start):
    member = await start(append_patience=0.5)
    await member.create(JOURNAL)
    stalled = await member.begin(JOURNAL, bytes(2 * READ_AHEAD_BYTES))
    with pytest.raises(grpc.RpcError, match="rolled back"):
        await stalled
    async with JournalClient(member.endpoint) as client:
        assert (await client.append(JOURNAL, b"next")).commit.begin == 0
