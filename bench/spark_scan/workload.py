"""Writes topics straight into the store, as gzip fragments that a broker then lists."""

import asyncio
import hashlib
import random
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gazette
from gazette.fragment.names import Fragment
from gazette.fragment.stores import Stores, write_fragment
from gazette.journal.client import JournalClient
from gazette.message.catalog import resolve_topic
from gazette.message.publisher import Publisher
from gazette.protocol import broker_pb2 as pb

APPEND_ROWS = 5000
FRAGMENT_ROWS = 125_000
PRODUCERS = 8


class Event(gazette.Message):
    key: str
    n: int
    share: float
    kind: str


@dataclass(frozen=True)
class Layout:
    title: str
    rows: int
    journals: int
    one_transaction: bool  # As Spark writes: all is pending until the ACKs at the very end.

    @property
    def topic(self) -> gazette.Topic[Event]:
        name = f"scan-{self.rows}-{self.journals}-{int(self.one_transaction)}"
        return gazette.Topic(name, Event, partitions=self.journals)


def store(layout: Layout, broker: str, root: Path) -> tuple[Any, ...]:
    """Returns the count of rows, the sum of n, and the greatest key, share and kind."""
    rng = random.Random(1)
    events = [
        Event(f"key-{rng.randrange(50_000):05}", n, round(rng.random(), 3), rng.choice("abc") * 4)
        for n in range(APPEND_ROWS)
    ]
    for journal in layout.topic.journal_names():
        _store_journal(layout, journal, layout.topic.framing.encode_all(events), root)

    async def create() -> None:
        async with JournalClient(broker) as client:
            await resolve_topic(client, layout.topic)

    asyncio.run(create())
    total = sum(event.n for event in events) * (layout.rows // APPEND_ROWS)
    greatest = (max(getattr(event, name) for event in events) for name in ("key", "share", "kind"))
    return layout.rows, total, *greatest


def _store_journal(layout: Layout, journal: str, lines: bytes, root: Path) -> None:
    publishers = [Publisher(transactional=True) for _ in range(PRODUCERS)]
    count = layout.rows // layout.journals // FRAGMENT_ROWS
    offset = 0
    for index in range(count):
        appends: list[bytes] = []
        for turn in range(FRAGMENT_ROWS // APPEND_ROWS):
            publisher = publishers[turn % PRODUCERS]
            publisher.update_clock(time.time_ns())
            if not layout.one_transaction:  # Each stays open until its producer's next turn.
                appends += publisher.ack_intents().values()
            publisher.add_encoded(journal, layout.topic.framing, lines)
            appends.append(publisher.take()[journal])
        if index == count - 1:
            appends += [each.ack_intents()[journal] for each in publishers]
        content = b"".join(appends)
        digest = hashlib.sha1(content).digest()
        fragment = Fragment(journal, offset, offset + len(content), digest, pb.GZIP)
        write_fragment(Stores(root).get("file:///"), fragment, [content])
        offset = fragment.end
