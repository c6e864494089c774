"""The cluster's readers: some follow a journal, and others ask any broker for what is there now."""

import asyncio
import contextlib
import random
import re

import grpc

import gazette
from gazette.errors import GazetteError, Unavailable
from gazette.journal.client import JournalClient
from gazette.journal.statuses import UncertainHead
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.broker_pb2_grpc import JournalStub
from gazette.rpc.channels import open_channel
from tests.simulation.applications import clicks, firsts, seconds
from tests.simulation.cluster import BROKERS, address, zone_of

RAW = "records"
_RECORD = re.compile(rb"<(\d+ )\1*>")
_PATIENCE = 3


class Readers:
    def __init__(self, process, history, *, has_topics):
        self._has_topics = has_topics
        self._process, self._world, self._history = process, process.world, history
        self._followers = []
        self.raw_read = {}  # The offset reached, by the broker that was asked.

    def follow(self, hosts):
        """From the start, in place of any earlier followers."""
        for follower in self._followers:
            follower.cancel()
        self.raw_read = dict.fromkeys(hosts, 0)
        reads = [self._follow_raw(host, self.raw_read) for host in hosts]
        if self._has_topics:
            reads += [self._follow_steps(hosts[0], firsts), self._follow_steps(hosts[1], seconds)]
        self._followers = [self._process.start(each) for each in reads]

    def visit(self, goes_on):
        """Each of these stays with one broker, be that the primary, a follower or neither."""
        for host in BROKERS:
            self._process.start(self._watch_head(host, goes_on))
            self._process.start(self._sample(host, goes_on))

    async def _follow_raw(self, host, reached):
        client, unjudged = JournalClient(address(host), zone=zone_of(host), patience=None), b""
        while True:
            async with self._unless_damaged():
                async for chunk in client.read(RAW, reached[host], block=True):
                    self._check_adjoins(reached[host], chunk)
                    reached[host] = chunk.offset + len(chunk.data)
                    unjudged += chunk.data
                    while record := _RECORD.match(unjudged):
                        unjudged = unjudged[record.end() :]
                    if unjudged and reached[host] == chunk.fragment_end:
                        self._world.anomaly("partial append", f"{RAW} before {reached[host]}")

    async def _follow_steps(self, host, topic):
        client, seen = gazette.AsyncClient(address(host), patience=None), 0
        while True:
            async with self._unless_damaged():
                count = 0
                async for step in client.read(topic, block=True):
                    if (count := count + 1) > seen:
                        seen = count
                        self._history.saw_output(topic.name, step)

    async def _watch_head(self, host, goes_on):
        """As a client of any make would, with no help from ours."""
        stub = JournalStub(open_channel(address(host)))
        request = pb.ReadRequest(journal=RAW, offset=-1, block=True, do_not_proxy=True)
        while await goes_on(0.5):
            with contextlib.suppress(grpc.RpcError):
                async for response in stub.Read(request, timeout=5):
                    self._history.saw_bytes(RAW, response.offset, response.content)

    async def _sample(self, host, goes_on):
        """Reads that do not block: each covers all that was acknowledged before it, or raises."""
        client = JournalClient(address(host), patience=_PATIENCE, max_routes=0)
        while await goes_on(0.25):
            ways = [self._ask_head, self._read_tail, self._read_range, self._read_clicks]
            (read,) = random.choices(ways, weights=[8, 8, 3, self._has_topics])
            self._history.told_of_wait.discard(asyncio.current_task())
            async with self._unless_damaged():
                with contextlib.suppress(Unavailable):
                    await read(client, self._history.raw_end)
                    self._history.reached["reads that did not block"] += 1

    async def _ask_head(self, client, due):
        self._check_covers(client, await client.head(RAW), due)

    async def _read_tail(self, client, due):
        self._check_covers(client, await self._read(client, max(0, due - 100)), due)

    async def _read_range(self, client, due):
        begin = random.randrange(due + 1)
        if (end := min(due, begin + random.randint(1, 1000))) > begin:
            self._check_covers(client, await self._read(client, begin, end_offset=end), end)

    async def _read(self, client, offset, **options):
        async for chunk in client.read(RAW, offset, **options):
            self._check_adjoins(offset, chunk)
            offset = chunk.offset + len(chunk.data)
        return offset

    async def _read_clicks(self, client, _):
        due = set(self._history.confirmed)
        async with gazette.AsyncClient(client.address, patience=_PATIENCE) as typed:
            try:
                numbers = [click.number async for click in typed.read(clicks)]
            except UncertainHead:
                return
        missing = due.difference(numbers)
        if missing:
            self._world.anomaly("short read", f"{client.address} gave no click {min(missing)}")
        if len(set(numbers)) < len(numbers):
            self._world.anomaly("not exactly once", f"{client.address} gave a click twice")

    def _check_covers(self, client, reached, due):
        if reached < due and asyncio.current_task() not in self._history.told_of_wait:
            self._world.anomaly("short read", f"{client.address} ended at {reached} of {due}")

    def _check_adjoins(self, offset, chunk):
        if chunk.offset != offset and not self._history.may_skip(RAW, offset, chunk.offset):
            kind = "hole" if (RAW, chunk.offset) in self._history.holes() else "bytes lost"
            self._world.anomaly(kind, f"{RAW} from {offset} to {chunk.offset}")

    @contextlib.asynccontextmanager
    async def _unless_damaged(self):
        try:
            yield
        except GazetteError as error:
            if not (self._history.is_excused(error) or "reset-head" in str(error)):
                raise
            await asyncio.sleep(0.5)
