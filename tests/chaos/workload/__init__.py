"""Steady writers, readers and queries. They judge nothing, and record all that they see."""

import asyncio
import contextlib
import itertools
import random
import time
from collections import Counter

import aiohttp

import gazette
from gazette.errors import GazetteError
from gazette.journal.client import JournalClient
from tests.chaos.apps import (
    EVENT_KEYS,
    EVENTS,
    LEDGER,
    RATE_KEYS,
    RATES,
    STAGES,
    TALLY_KEYS,
    Event,
    Ledger,
    Rate,
    Tally,
)
from tests.chaos.cluster import CONSUMERS, RAW_JOURNALS
from tests.chaos.workload.additions import Additions
from tests.chaos.workload.reads import Sampler, committed, unless_damaged

_HTTP_SECONDS = 4.0
_HTTP_FAILURES = (aiohttp.ClientError, TimeoutError, ConnectionError)
STREAMS = (
    *(f"{verb} {journal}" for verb in ("put", "append", "tail") for journal in RAW_JOURNALS),
    *(f"chain {key}" for key in EVENT_KEYS),
    *(f"query {stage.name}" for stage in STAGES),
    "look up",
)


class Workload:
    """At `pace` 1 it makes about 40 operations a second. The pace may be changed at any time."""

    def __init__(self, cluster, seed=0, pace=1.0):
        self.pace = pace
        self.counts = Counter()  # Of what has succeeded, by stream.
        self.last_begun = dict.fromkeys(STREAMS, -1.0)  # Among what has succeeded.
        self.published = self.delivered = self.next_event_id = 0
        self.additions = Additions(cluster, self, seed)
        self._cluster, self._history = cluster, cluster.history
        self._random = random.Random(seed)
        self._ids, self._puts = itertools.count(), itertools.count()
        self._latest = {}  # By key: an acknowledged event, and its position.
        self._is_writing = True
        self._sampler = Sampler(cluster, seed)

    @contextlib.asynccontextmanager
    async def running(self, *, with_extras=False):
        """The extras are events for added journals and sources, and reads that do not block."""
        brokers = [member.door.url for member in self._cluster.brokers]
        async with contextlib.AsyncExitStack() as stack:
            enter = stack.enter_async_context
            timeout = aiohttp.ClientTimeout(total=_HTTP_SECONDS)
            connector = aiohttp.TCPConnector(limit=0)
            self._http = await enter(aiohttp.ClientSession(timeout=timeout, connector=connector))
            clients = [await enter(JournalClient(url, patience=None)) for url in brokers[::2]]
            typed = [await enter(gazette.AsyncClient(url, patience=None)) for url in brokers[1::2]]
            self._tasks = await enter(asyncio.TaskGroup())
            self._running = set()
            stack.callback(lambda: [task.cancel() for task in self._running])
            self._writers = [self._spawn(self._publish(client)) for client in typed]
            self._writers.append(self._spawn(self._publish_rates(typed[1])))
            for journal, client in zip(RAW_JOURNALS, clients, strict=True):
                self._writers.append(self._spawn(self._append(client, journal)))
                self._writers.append(self._spawn(self._every(0.3, self._put, journal)))
                self._spawn(self._tail(client, journal))
            for url, journal in itertools.product(brokers, RAW_JOURNALS):
                self._spawn(self._tail_at(url, journal))
            for stage in STAGES:
                self._spawn(self._every(0.2, self._query_anyone, stage))
            self._spawn(self._read_ledger(typed[0]))
            if with_extras:
                self._writers.append(self._spawn(self.additions.publish(typed[1], self._rest)))
                self._spawn(self.additions.read(typed[1]))
                self._spawn(self._every(0.5, self._ask_every_shard))
                for url in brokers:
                    self._spawn(self._sampler.run(url, self._rest))
            yield self

    def stalled_since(self, moment):
        """The streams in which nothing begun after that moment has succeeded."""
        return [stream for stream, begun in self.last_begun.items() if begun < moment]

    def stop_writing(self):
        self._is_writing = False

    @property
    def is_drained(self):
        has_come_out = self.delivered >= self.published and self.additions.is_drained
        return all(task.done() for task in self._writers) and has_come_out

    async def query(self, member, key, *, final=False):
        """Whether it was answered."""
        stage, began = CONSUMERS[member.name], self._history.now()
        parameters, after = {"key": key}, None
        if stage is Tally and key in self._latest and self._random.random() < 0.5:
            after, position = self._latest[key]
            parameters["_after"] = str(position)
        with contextlib.suppress(*_HTTP_FAILURES):
            async with self._http.get(f"{member.door.url}/query/state", params=parameters) as reply:
                if reply.status == 200:
                    count, trail = await reply.json()
                    answer = {"key": key, "count": count, "trail": trail, "after": after}
                    self._history.record(
                        "answer", stage=stage.name, via=member.name, final=final, **answer
                    )
                    self._succeeded(f"query {stage.name}", began)
                    return True
        return False

    def _spawn(self, coroutine):
        async def watched():
            try:
                await coroutine
            except GazetteError as error:  # These clients retry whatever may pass.
                self._history.raise_alarm("error", what=coroutine.__name__, error=repr(error))

        task = self._tasks.create_task(watched())
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        task.add_done_callback(lambda _: coroutine.close())
        return task

    async def _rest(self, seconds):
        await asyncio.sleep(self._random.uniform(0.2, 1.8) * seconds / self.pace)
        return self._is_writing

    async def _every(self, seconds, operation, *arguments):
        """An operation that hangs does not hold up the next."""
        async with asyncio.TaskGroup() as tasks:
            while await self._rest(seconds):
                tasks.create_task(operation(*arguments))

    def _succeeded(self, stream, began):
        self.counts[stream] += 1
        self.last_begun[stream] = max(self.last_begun[stream], began)
        self._history.record("progress", stream=stream, began=began)

    def _begin_append(self, journal, **manner):
        number = next(self._ids)
        # Now and then so large that a broker writes it to its spool from a thread.
        lines = 9000 if self._random.random() < 0.01 else self._random.randint(1, 12)
        content = b"".join(b"%d %d/%d ....\n" % (number, n + 1, lines) for n in range(lines))
        self._history.record("append", id=number, journal=journal, content=content, **manner)
        return number, content, self._history.now()

    async def _append(self, client, journal):
        while await self._rest(0.3):
            number, content, began = self._begin_append(journal, retried=True, abandoned=False)
            commit = (await client.append(journal, content)).commit
            self._history.record("appended", id=number, begin=commit.begin, end=commit.end)
            self._sampler.ends[journal] = commit.end
            self._succeeded(f"append {journal}", began)

    async def _put(self, journal):
        """In two pieces, through any broker, once. Some are broken off in the middle."""
        abandoned = next(self._puts) % 7 == 0
        number, content, began = self._begin_append(journal, retried=False, abandoned=abandoned)
        middle = len(content) // 2
        head = f"PUT /{journal} HTTP/1.1\r\nHost: chaos\r\nContent-Length: {len(content)}\r\n\r\n"
        # By hand, since aiohttp repeats a PUT whose connection was lost.
        with contextlib.suppress(OSError, EOFError):
            async with asyncio.timeout(_HTTP_SECONDS):
                port = self._random.choice(self._cluster.brokers).door.port
                reader, writer = await asyncio.open_connection("127.0.0.1", port)
                with contextlib.closing(writer):
                    writer.write(head.encode() + content[:middle])
                    await asyncio.sleep(0.03)
                    if abandoned or writer.is_closing():
                        return
                    writer.write(content[middle:])
                    status, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().splitlines()
            if status.split()[1] == "204":
                headers = dict(line.split(": ", 1) for line in lines if line)
                begin, end = (int(headers[f"X-Commit-{edge}"]) for edge in ("Begin", "End"))
                self._history.record("appended", id=number, begin=begin, end=end)
                self._succeeded(f"put {journal}", began)

    async def _tail(self, client, journal):
        reached = 0
        while True:
            read = contextlib.aclosing(client.read(journal, reached, block=True))
            async with unless_damaged(self._cluster), read as chunks:
                async for offset, data, *_ in chunks:
                    seen = {"journal": journal, "offset": offset, "data": data}
                    self._history.record("read", via="tail", **seen)
                    self._succeeded(f"tail {journal}", self._history.now())
                    reached = offset + len(data)

    async def _tail_at(self, url, journal):
        """Stays with one broker, to see whatever that one shows, deposed or not."""
        offset, forever = 0, aiohttp.ClientTimeout(sock_read=_HTTP_SECONDS)
        while True:
            with contextlib.suppress(*_HTTP_FAILURES):
                place = f"{url}/{journal}?block=true&offset={offset}"
                async with self._http.get(place, timeout=forever) as reply:
                    if reply.status == 206:
                        offset = int(reply.headers["Content-Range"].split()[1].partition("-")[0])
                        async for data in reply.content.iter_any():
                            read = {"journal": journal, "offset": offset, "data": data}
                            self._history.record("read", via=url, **read)
                            offset += len(data)
            await asyncio.sleep(0.3)

    async def _publish(self, client):
        while await self._rest(0.5):
            ids, now = [self.next_event_id + n for n in range(4)], self._history.now()
            self.next_event_id += len(ids)
            events = [Event(id, _key_of(id), now) for id in ids]
            self._history.record("publish", ids=ids)
            self.published += len(events)
            position = await client.publish(EVENTS, events)
            self._history.record("published", ids=ids, position=dict(position))
            self._latest |= {event.key: (event.id, position) for event in events}
            self._sampler.positions.append((self._history.now(), position))

    async def _publish_rates(self, client):
        """Some keys change often, and the last one never, so that it must come from the store."""
        for version in itertools.count():
            if version < len(RATE_KEYS):
                rate = Rate(RATE_KEYS[version], version, False)
            elif await self._rest(0.3):
                (key,) = self._random.choices(RATE_KEYS, weights=[8, 4, 2, 1, 0])
                rate = Rate(key, version, self._random.random() < 0.15)
            else:
                return
            position = await client.publish(RATES, rate)
            self._history.record("rated", key=rate.key, version=version, clock=time.monotonic())
            self._spawn(self._look_up(rate, position))

    async def _look_up(self, rate, position):
        member = self._random.choice(
            [m for m in self._cluster.consumers if CONSUMERS[m.name] is Ledger]
        )
        key, began = self._random.choice(TALLY_KEYS), self._history.now()
        parameters = {"key": key, "_after": str(position)}
        with contextlib.suppress(*_HTTP_FAILURES):
            async with self._http.get(f"{member.door.url}/query/rated", params=parameters) as reply:
                if reply.status == 200:
                    count, rates = await reply.json()
                    answer = {"key": key, "count": count, "rates": rates}
                    self._history.record("looked up", after=[rate.key, rate.version], **answer)
                    self._succeeded("look up", began)

    async def _read_ledger(self, client):
        async for entry in committed(self._cluster, client, LEDGER):
            self.delivered += 1
            self._history.record("delivered", id=entry.id, digest=entry.digest)
            if entry.id < self.next_event_id:
                self._succeeded(f"chain {_key_of(entry.id)}", entry.sent)

    async def _query_anyone(self, stage):
        members = [m for m in self._cluster.consumers if CONSUMERS[m.name] is stage]
        await self.query(self._random.choice(members), self._random.choice(STAGES[stage]))

    async def _ask_every_shard(self):
        members = [m for m in self._cluster.consumers if CONSUMERS[m.name] in STAGES]
        member, began = self._random.choice(members), self._history.now()
        with contextlib.suppress(*_HTTP_FAILURES):
            async with self._http.get(f"{member.door.url}/query/held") as reply:
                if reply.status == 200:
                    keys = [key for answer in await reply.json() for key in answer]
                    fields = {"stage": member.role, "via": member.name, "began": began}
                    self._history.record("held", keys=keys, **fields)


def _key_of(event_id):
    return EVENT_KEYS[event_id % len(EVENT_KEYS)]
