"""The cluster's users: writers, readers and askers, on the product's own clients."""

import asyncio
import contextlib
import itertools
import random
import re
from functools import partial

import grpc

import gazette
from gazette.consumer.admin.client import ShardClient
from gazette.consumer.query.definition import query_of
from gazette.errors import DataError, Unavailable
from gazette.journal.client import JournalClient
from gazette.message.catalog import ensure_journals, resolve_topic
from gazette.protocol import broker_pb2 as pb
from gazette.protocol import labels
from gazette.protocol.broker_pb2_grpc import JournalStub
from gazette.rpc.channels import open_channel
from tests.simulation.applications import KEYS, Click, First, Second, clicks, firsts, seconds
from tests.simulation.cluster import BROKERS, address, zone_of

RAW = "records"
LOGS = ["recovery/first/first-000", "recovery/first/first-001", "recovery/second/second-000"]
_RECORD = re.compile(rb"<(\d+ )\1*>")


class Workload:
    def __init__(self, cluster, history):
        self._world, self._history = cluster.world, history
        self._process = cluster.spawn("client")
        self._numbers = itertools.count(1)
        self._writers = []
        self._raw_end = 0  # Of the appends acknowledged so far.
        self._raw_read = {}  # By the broker that was asked.
        self.journals = []
        self.is_stopping = False

    def start(self):
        self._process.start(self._begin())

    @property
    def is_drained(self):
        """Whether the writers have ended, and all that they wrote has come out."""
        published, outputs = self._history.published, self._history.outputs
        return (
            all(writer.done() for writer in self._writers)
            and all(len(content) >= self._raw_end for content in self._raw_read.values())
            and all(
                [step.number for step in outputs[topic.name, key][-1:]] == published[key][-1:]
                for topic in (firsts, seconds)
                for key in KEYS
            )
        )

    def describe(self):
        outputs = {place: len(steps) for place, steps in self._history.outputs.items()}
        read = {host: len(content) for host, content in self._raw_read.items()}
        waiting = sum(not writer.done() for writer in self._writers)
        sent = {key: len(numbers) for key, numbers in self._history.published.items()}
        return f"{waiting} writers wait; raw {read} of {self._raw_end}; {outputs} of {sent}"

    def read_again(self):
        """From the start, with new readers, which must see all that the first ones saw."""
        earlier = dict(self._history.outputs)
        for reader in self._readers:
            reader.cancel()
        self._history.outputs.clear()
        self._raw_read = {}
        self._readers = [self._process.start(each) for each in self._reads(BROKERS[1::2])]
        return earlier

    def start_asking(self, desk, shard_id):
        """Beside a new primary, in place of its HTTP port."""
        application, topic = (First, firsts) if "first" in shard_id else (Second, seconds)
        self._world.current.start(self._ask(desk, query_of(application.stamp), topic.name))

    def follow_manual(self):
        """What an operator is told to do once journals have lost all their brokers at once."""
        self._process.start(self._reset_heads_and_revive_shards())

    async def _begin(self):
        async with JournalClient(address("east1"), patience=None) as client:
            # Short fragments, so that they roll, are stored and are pruned all the time.
            await ensure_journals(client, [RAW], labels=pb.LabelSet(), fragment_length=1024)
            log_labels = labels.label_set({labels.CONTENT_TYPE: labels.RECOVERY_LOG})
            await ensure_journals(
                client, LOGS, labels=log_labels, codec=pb.SNAPPY, fragment_length=4096
            )
            topics = [await resolve_topic(client, topic) for topic in (clicks, firsts, seconds)]
        writes = [
            self._append(partial(_send_whole, JournalClient(address("east1"), patience=None))),
            self._append(partial(_send_haltingly, JournalStub(open_channel(address("west1"))))),
        ]
        writes += [self._publish("east2", KEYS[:2]), self._publish("west2", KEYS[2:])]
        self._writers = [self._process.start(each) for each in writes]
        self._readers = [self._process.start(each) for each in self._reads(BROKERS[::2])]
        self.journals = [RAW, *LOGS, *(name for topic in topics for name in topic.journals)]

    def _reads(self, hosts):
        self._raw_read.update({host: bytearray() for host in hosts})
        raw = [self._read_raw(host, self._raw_read[host]) for host in hosts]
        return [*raw, self._read_steps(hosts[0], firsts), self._read_steps(hosts[1], seconds)]

    async def _append(self, send):
        while await self._goes_on(0.4):
            record = b"<%s>" % (b"%d " % next(self._numbers) * random.randint(1, 40))
            ended_before = self._raw_end
            if commit := await send(record):
                if commit.begin < ended_before or commit.end - commit.begin != len(record):
                    self._world.anomaly("append out of order", f"{commit.begin} to {commit.end}")
                self._history.saw_bytes(RAW, commit.begin, record)
                self._raw_end = max(self._raw_end, commit.end)

    async def _publish(self, host, keys):
        client = gazette.AsyncClient(address(host), patience=None)
        while await self._goes_on(0.4):
            await self._try_to_publish(client, random.choices(keys, k=3))
        while not await self._try_to_publish(client, keys):  # So that no key ends in doubt.
            await asyncio.sleep(1)

    async def _try_to_publish(self, client, keys):
        batch = [Click(key, next(self._numbers)) for key in keys]
        for click in batch:
            self._history.published[click.key].append(click.number)
        try:
            return await client.publish(clicks, batch)
        except DataError:
            self._history.doubted.update(click.number for click in batch)

    async def _read_raw(self, host, content):
        client, judged = JournalClient(address(host), zone=zone_of(host), patience=None), 0
        async for chunk in client.read(RAW, block=True):
            if chunk.offset != len(content):
                kind = "hole" if (RAW, chunk.offset) in self._history.holes() else "bytes lost"
                self._world.anomaly(kind, f"{RAW} from {len(content)} to {chunk.offset}")
            content += chunk.data
            while record := _RECORD.match(content, judged):
                judged = record.end()
            if chunk.offset + len(chunk.data) == chunk.fragment_end and judged < len(content):
                self._world.anomaly("partial append", f"{RAW} at {judged}")

    async def _read_steps(self, host, topic):
        client = gazette.AsyncClient(address(host), patience=None)
        async for step in client.read(topic, block=True):
            self._history.saw_output(topic.name, step)

    async def _ask(self, desk, query, topic):
        with contextlib.suppress(Unavailable):
            while await self._goes_on(0.1):
                key = random.choice(KEYS)
                self._history.answers.add(
                    (topic, key, int(await desk.ask(query, {"key": key}, {})))
                )

    async def _reset_heads_and_revive_shards(self):
        client = JournalClient(address("east1"), patience=None)
        for journal in self.journals:
            try:
                await client.append(journal)
            except DataError:
                self._history.reached["heads reset"] += 1
                await client.reset_head(journal)
        await asyncio.sleep(2)
        for host in ("first1", "second1"):
            shards = ShardClient(address(host))
            ids = [shard.spec.id for shard in (await shards.list()).shards]
            await shards.unassign(ids, only_failed=True)

    async def _goes_on(self, mean_pause):
        await asyncio.sleep(random.expovariate(1 / mean_pause))
        return not self.is_stopping


async def _send_whole(client, record):
    with contextlib.suppress(DataError):  # The journal waits for a reset of its head.
        return (await client.append(RAW, record)).commit


async def _send_haltingly(stub, record):
    """Stops in the middle, and may then give up."""
    call = stub.Append(timeout=3)
    with contextlib.suppress(grpc.RpcError, asyncio.InvalidStateError):
        await call.write(pb.AppendRequest(journal=RAW))
        await call.write(pb.AppendRequest(content=record[:3]))
        await asyncio.sleep(random.choice([0.01, 0.1, 0.7]))
        if random.random() < 0.7:
            await call.write(pb.AppendRequest(content=record[3:]))
            await call.write(pb.AppendRequest())
            await call.done_writing()
            if (response := await call).status == pb.OK:
                return response.commit
    call.cancel()
