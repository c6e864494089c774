"""Reads that do not block, and what every reader does about a damaged fragment."""

import asyncio
import contextlib
import random
from collections import Counter, deque

import gazette
from gazette.errors import GazetteError, Unavailable
from gazette.journal.client import JournalClient
from tests.chaos.apps import EVENTS
from tests.chaos.cluster import RAW_JOURNALS

_PATIENCE = 3
_MOST_BYTES = 2000


@contextlib.asynccontextmanager
async def unless_damaged(cluster):
    """An error that names a damaged fragment is the right answer."""
    try:
        yield
    except GazetteError as error:
        if not cluster.is_damage(error):
            raise
        cluster.history.record("refused", error=str(error))
        await asyncio.sleep(0.3)


async def committed(cluster, client, topic):
    """Follows a topic of one partition, starting over after damage."""
    seen = 0
    while True:
        async with unless_damaged(cluster):
            count = 0
            async for message in client.read(topic, block=True):
                if (count := count + 1) > seen:
                    seen = count
                    yield message


class Sampler:
    def __init__(self, cluster, seed):
        self._cluster, self._history = cluster, cluster.history
        self._random = random.Random(seed)
        self.ends = Counter()  # Of an acknowledged append, by journal.
        self.positions = deque([(0, {})], maxlen=8)  # Of acknowledged events, each with its time.

    async def run(self, url, rest):
        """Through one broker, be that the primary, a follower, a newcomer or none of them."""
        async with JournalClient(url, patience=_PATIENCE, max_routes=0) as client:
            while await rest(0.4):
                ways = [self._ask_head, self._read_tail, self._read_range, self._read_events]
                (read,) = self._random.choices(ways, weights=[3, 3, 4, 1])
                with contextlib.suppress(Unavailable):
                    async with unless_damaged(self._cluster):
                        await read(client, self._random.choice(RAW_JOURNALS))

    async def _ask_head(self, client, journal):
        began = self._history.now()
        self._record(client, journal, began, 0, await client.head(journal))

    async def _read_tail(self, client, journal):
        await self._read(client, journal, max(0, self.ends[journal] - 100), 0)

    async def _read_range(self, client, journal):
        begin = self._random.choice([0, self._random.randrange(self.ends[journal] + 1)])
        if (end := min(self.ends[journal], begin + _MOST_BYTES)) > begin:
            await self._read(client, journal, begin, end)

    async def _read(self, client, journal, reached, wanted):
        began = self._history.now()
        async with contextlib.aclosing(client.read(journal, reached, end_offset=wanted)) as chunks:
            async for offset, data, *_ in chunks:
                seen = {"journal": journal, "offset": offset, "data": data}
                self._history.record("read", via=client.address, **seen)
                reached += len(data)  # So that a jump counts as short.
        self._record(client, journal, began, wanted, reached)

    def _record(self, client, journal, began, wanted, reached):
        fields = {"journal": journal, "began": began, "wanted": wanted, "reached": reached}
        self._history.record("sampled", via=client.address, **fields)

    async def _read_events(self, client, _):
        (since, position), began = self.positions[0], self._history.now()
        async with gazette.AsyncClient(client.address, patience=_PATIENCE) as typed:
            ids = [event.id async for event in typed.read(EVENTS, after=position)]
        fields = {"journals": EVENTS.journal_names(), "since": since, "began": began, "ids": ids}
        self._history.record("scanned", via=client.address, **fields)
