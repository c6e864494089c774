"""Events for the journals and the source that are added during a run."""

import asyncio
import contextlib
import itertools
import random

import gazette
from gazette.errors import Conflict, NotFound, Unavailable
from tests.chaos.apps import GATHERED, TAPS, Event, Gather
from tests.chaos.cluster import FIRST_FEED
from tests.chaos.workload.reads import committed


class Additions:
    """Each feed has one key, its name. So have the taps, so that a key stays in one journal."""

    def __init__(self, cluster, workload, seed):
        self._cluster, self._history, self._workload = cluster, cluster.history, workload
        self._random, self._ids = random.Random(seed), itertools.count(10**12)
        self._topics = {}  # By key.
        self._unfed, self._sent, self._gathered = [], set(), set()
        self._heard = set()  # The feeds of which something has come out.
        self.feeds = []
        self.has_taps = False

    @property
    def is_drained(self):
        return self._sent <= self._gathered

    @contextlib.asynccontextmanager
    async def new_feed(self, journal):
        """It must get a shard, although nobody restarts anything for it."""
        while journal not in self._cluster.journals:
            with contextlib.suppress(Conflict, Unavailable):
                await self._cluster.create(journal)
            await asyncio.sleep(0.1)
        self._feed(journal)
        yield
        while journal not in self._heard:
            await asyncio.sleep(0.05)

    async def publish(self, client, rest):
        self._feed(FIRST_FEED)
        while await rest(0.4):
            keys = [*self.feeds, *["tap"] * self.has_taps]
            key = self._unfed[0] if self._unfed else self._random.choice(keys)
            event = Event(next(self._ids), key, self._history.now())
            self._history.record("publish", ids=[event.id])
            try:
                position = await client.publish(self._topics.get(key, TAPS), event)
            except NotFound:  # The broker that we asked has yet to hear of the journal.
                continue
            self._history.record("published", ids=[event.id], position=dict(position))
            self._unfed = [feed for feed in self._unfed if feed != key]
            if key == "tap":
                self._workload.published += 1
            else:
                self._sent.add(event.id)

    async def read(self, client):
        async for entry in committed(self._cluster, client, GATHERED):
            self._gathered.add(entry.id)
            self._heard.add(entry.counted)

    def _feed(self, journal):
        self._history.record("added", stage=Gather.name, journal=journal)
        self._topics[journal] = gazette.Topic.from_selector(f"name={journal}", Event)
        self.feeds.append(journal)
        self._unfed.append(journal)
