"""Writers that note what was acknowledged, and checks that all of it is still there."""

import asyncio
import contextlib
import itertools
import re
from collections import Counter

import aiohttp

from gazette.fragment.stores import Stores, list_fragments, read_fragment
from gazette.journal.client import JournalClient
from gazette.protocol import broker_pb2 as pb
from tests.broker.calls import Calls, spec_of
from tests.support.waiting import DEADLINE, eventually


class Load:
    """Two writers on each journal. An error that reaches one of them fails the test."""

    def __init__(self, endpoint, journals):
        self.client = JournalClient(endpoint, patience=DEADLINE)
        self.acknowledged = {journal: [] for journal in journals}
        self._serials = itertools.count()
        self._is_done = False

    @classmethod
    @contextlib.asynccontextmanager
    async def on(cls, endpoint, count, replication):
        load = cls(endpoint, [f"load/journal-{i}" for i in range(count)])
        specs = [spec_of(j, replication=replication, length=1024) for j in load.acknowledged]
        async with load.client, asyncio.TaskGroup() as writers:
            await load.client.apply([pb.ApplyRequest.Change(upsert=spec) for spec in specs])
            for journal in 2 * list(load.acknowledged):
                writers.create_task(load._write(journal))
            await load.progress()
            yield load
            load._is_done = True

    async def _write(self, journal):
        while not self._is_done:
            line = b"%0100d\n" % next(self._serials)
            self.acknowledged[journal].append((await self.append(journal, line), line))
            await asyncio.sleep(0.05)

    async def append(self, journal, line):
        return (await self.client.append(journal, line)).commit.begin

    async def progress(self):
        """Wait for appends that began after now, on every journal."""
        wanted = [(lines, len(lines) + 4) for lines in self.acknowledged.values()]
        await eventually(lambda: all(len(a) >= n for a, n in wanted), "appends to every journal")

    async def check_served(self, endpoint):
        async with Calls(endpoint) as calls, asyncio.timeout(DEADLINE):
            for journal, lines in self.acknowledged.items():
                end = max(begin + len(line) for begin, line in lines)
                content = await calls.content(journal, block=True, end_offset=end)
                assert all(content[begin : begin + len(line)] == line for begin, line in lines)

    def check_stored(self, root):
        for journal, lines in self.acknowledged.items():
            content = stored(root, journal)
            assert all(content[begin : begin + len(line)] == line for begin, line in lines)


def stored(root, journal, url="file:///"):
    """The journal as its store has it. Fails at a gap, or at two contents for one offset."""
    store, content = Stores(root).get(url), b""
    for fragment in sorted(list_fragments(store, journal)):
        piece = b"".join(read_fragment(store, fragment))
        assert fragment.begin <= len(content), f"a gap before {fragment.path}"
        overlap = content[fragment.begin : fragment.end]
        assert piece.startswith(overlap), f"{fragment.path} contradicts another fragment"
        content += piece[len(overlap) :]
    return content


async def metrics_of(endpoint):
    async with aiohttp.request("GET", f"{endpoint}/debug/metrics") as response:
        found = re.findall(r"(?m)^(gazette_\S+) (\S+)$", await response.text())
    return Counter({name: float(value) for name, value in found})
