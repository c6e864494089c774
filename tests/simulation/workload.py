"""The cluster's users: writers, askers and an operator, on the product's own clients."""

import asyncio
import contextlib
import itertools
import random
from functools import partial

import grpc

import gazette
from gazette.consumer.admin.client import ShardClient
from gazette.consumer.query.definition import query_of
from gazette.errors import Conflict, DataError, Unavailable
from gazette.journal.client import JournalClient
from gazette.message.catalog import ensure_journals, resolve_topic
from gazette.protocol import broker_pb2 as pb
from gazette.protocol import labels
from gazette.protocol.broker_pb2_grpc import JournalStub
from gazette.rpc.channels import open_channel
from tests.simulation.applications import (
    KEYS,
    First,
    Second,
    Step,
    clicks,
    firsts,
    seconds,
    taps,
)
from tests.simulation.cluster import BROKERS, CLIENTS, address
from tests.simulation.readers import RAW, Readers

FENCED = "fenced"
LOGS = ["recovery/first/first-000", "recovery/first/first-001", "recovery/second/second-000"]
_JSON = labels.label_set({labels.CONTENT_TYPE: labels.JSON_LINES})
# Short fragments, so that they roll, are stored and are pruned all the time. Without a codec,
# nothing but its sum tells that one is damaged.
_SHORT = {"codec": pb.NONE, "fragment_length": 1024}


class Workload:
    def __init__(self, cluster, history, *, has_topics):
        self._has_topics = has_topics
        self._world, self._history = cluster.world, history
        self._process, self._other = map(cluster.spawn, CLIENTS)  # Each has its own clock.
        self._readers = Readers(self._process, history, has_topics=has_topics)
        self._numbers = itertools.count(1)
        self._writers = []
        self._fences = 0
        self._outlets = {}  # The topics in which each key must come out.
        self.has_begun = self.is_stopping = False

    def start(self):
        self._process.start(self._begin() if self._has_topics else self._begin_raw())

    @property
    def is_drained(self):
        """Whether the writers have ended, and all that they wrote has come out."""
        history = self._history
        return (
            all(writer.done() for writer in self._writers)
            and all(read >= history.raw_end for read in self._readers.raw_read.values())
            and all(
                [step.number for step in history.outputs[topic.name, key][-1:]]
                == history.published[key][-1:]
                for key, topics in self._outlets.items()
                for topic in topics
            )
        )

    def describe(self):
        history = self._history
        outputs = {place: len(steps) for place, steps in history.outputs.items()}
        read = self._readers.raw_read
        waiting = sum(not writer.done() for writer in self._writers)
        sent = {key: len(numbers) for key, numbers in history.published.items()}
        return f"{waiting} writers wait; raw {read} of {history.raw_end}; {outputs} of {sent}"

    def progress(self):
        """Numbers that all grow while the cluster works."""
        history = self._history
        if not self._has_topics:
            return history.raw_end, self._fences
        return history.raw_end, sum(len(history.outputs.get((seconds.name, k), ())) for k in KEYS)

    def read_again(self):
        """From the start, with new readers, which must see all that the first ones saw."""
        earlier = dict(self._history.outputs)
        self._history.outputs.clear()
        self._readers.follow(BROKERS[1::2])
        return earlier

    def start_asking(self, desk, shard_id):
        """Beside a new primary, in place of its HTTP port."""
        application, topic = (First, firsts) if "first" in shard_id else (Second, seconds)
        self._world.current.start(self._ask(desk, query_of(application.stamp), topic.name))

    def add_journal(self, prefix):
        """One that the second stage's selector matches, with a key of its own."""

        async def add(name):
            async with JournalClient(address("west2"), patience=None) as client:
                await ensure_journals(client, [name], labels=_JSON)
            topic = gazette.Topic.from_selector(f"name={name}", Step)
            await self._publish("west2", topic, [name], [seconds])

        self._writers.append(self._process.start(add(f"{prefix}{next(self._numbers)}")))

    def add_source(self):
        if "tap" not in self._outlets:
            publish = self._publish("east1", taps, ["tap", "rap"], [firsts, seconds])
            self._writers.append(self._process.start(publish))

    def reset_heads(self):
        """What an operator is told to do once journals have lost all their brokers at once."""
        self._process.start(self._reset_heads())

    def reset_once_waiting(self, journal):
        async def reset():
            client = JournalClient(address("east1"), patience=None)
            while not await client.is_waiting(journal):
                await asyncio.sleep(0.5)
            await self._reset_head(client, journal)

        self._writers.append(self._process.start(reset()))

    def suspend(self, journal):
        async def suspend():
            with contextlib.suppress(DataError, Unavailable):
                async with JournalClient(address("west1"), patience=0) as client:
                    self._history.reached["suspensions"] += await client.suspend(
                        journal, force=True
                    )

        self._process.start(suspend())

    def revive_shards(self):
        """From now on, whenever one has failed."""
        self._process.start(self._revive_shards())

    async def _begin(self):
        async with JournalClient(address("east1"), patience=None) as client:
            await ensure_journals(client, [RAW], labels=pb.LabelSet(), **_SHORT)
            await ensure_journals(client, clicks.journal_names(), labels=_JSON, **_SHORT)
            log_labels = labels.label_set({labels.CONTENT_TYPE: labels.RECOVERY_LOG})
            await ensure_journals(
                client, LOGS, labels=log_labels, codec=pb.SNAPPY, fragment_length=4096
            )
            for topic in (firsts, seconds):
                await resolve_topic(client, topic)
        writes = [*self._raw_writes(), self._publish("east2", clicks, KEYS[:2], [firsts, seconds])]
        self._writers = [self._process.start(each) for each in writes]
        other = self._publish("west2", clicks, KEYS[2:], [firsts, seconds])
        self._writers.append(self._other.start(other))
        self._begin_reading()

    async def _begin_raw(self):
        """For brokers alone, which are far cheaper to run."""
        async with JournalClient(address("east1"), patience=None) as client:
            await ensure_journals(client, [RAW], labels=pb.LabelSet(), **_SHORT)
            await ensure_journals(client, [FENCED], labels=pb.LabelSet(), codec=pb.NONE)
        writes = [*self._raw_writes(), self._fence("east2"), self._fence("west2")]
        self._writers = [self._process.start(each) for each in writes]
        self._begin_reading()

    def _begin_reading(self):
        self._readers.follow(BROKERS[::2])
        self._readers.visit(self._goes_on)
        self.has_begun = True

    def _raw_writes(self):
        yield self._append(partial(_send_whole, JournalClient(address("east1"), patience=None)))
        yield self._append(partial(_send_haltingly, JournalStub(open_channel(address("west1")))))

    async def _fence(self, host):
        """Each append sets the registers, and some are too long for a seal in etcd."""
        client = JournalClient(address(host), patience=None)
        while await self._goes_on(0.4):
            number = next(self._numbers)
            content = b"%d " % number * random.choice([1, 30, 300, 6000])
            with contextlib.suppress(DataError):
                author = labels.label_set({"author": str(number)})
                await client.append(FENCED, content, union_registers=author)
                self._fences += 1

    async def _append(self, send):
        history = self._history
        while await self._goes_on(0.4):
            record = b"<%s>" % (b"%d " % next(self._numbers) * random.randint(1, 40))
            ended_before = history.raw_end
            if commit := await send(record):
                if commit.begin < ended_before or commit.end - commit.begin != len(record):
                    self._world.anomaly("append out of order", f"{commit.begin} to {commit.end}")
                history.saw_bytes(RAW, commit.begin, record)
                history.raw_end = max(history.raw_end, commit.end)

    def _publish(self, host, topic, keys, outlets):
        async def publish():
            client = gazette.AsyncClient(address(host), patience=None)
            while await self._goes_on(0.4):
                await self._try_to_publish(client, topic, random.choices(keys, k=3))
            while not await self._try_to_publish(client, topic, keys):  # No key ends in doubt.
                await asyncio.sleep(1)

        self._outlets |= dict.fromkeys(keys, outlets)
        return publish()

    async def _try_to_publish(self, client, topic, keys):
        stamps = (0, 0) if topic.type is Step else ()
        batch = [topic.type(key, next(self._numbers), *stamps) for key in keys]
        for message in batch:
            self._history.published[message.key].append(message.number)
        try:
            await client.publish(topic, batch)
        except DataError:
            self._history.doubted.update(message.number for message in batch)
            return False
        self._history.confirmed += [message.number for message in batch if topic is clicks]
        return True

    async def _ask(self, desk, query, topic):
        with contextlib.suppress(Unavailable):
            while await self._goes_on(0.1):
                key = random.choice(KEYS)
                self._history.answers.add(
                    (topic, key, int(await desk.ask(query, {"key": key}, {})))
                )

    async def _reset_heads(self):
        client = JournalClient(address("east1"), patience=None)
        for journal in [each.spec.name for each in await client.list("")]:
            try:
                await client.append(journal)
            except DataError:
                await self._reset_head(client, journal)

    async def _reset_head(self, client, journal):
        self._history.reached["heads reset"] += 1
        self._history.reset.add(journal)
        self._history.excuses.add("was reset")
        await client.reset_head(journal)

    async def _revive_shards(self):
        while True:
            await asyncio.sleep(1)
            for host in ("first1", "second1") if self._history.failed_shards else ():
                with contextlib.suppress(Unavailable):
                    async with ShardClient(address(host)) as shards:
                        ids = [shard.spec.id for shard in (await shards.list()).shards]
                        for each in ids if self._history.reset else ():
                            with contextlib.suppress(Conflict, DataError):
                                await shards.accept_loss(each)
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
