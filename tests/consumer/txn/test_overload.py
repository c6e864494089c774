"""A shard that cannot keep up leaves its backlog in the journal."""

import threading

import gazette
from gazette.consumer.txn.inbox import Inbox
from gazette.journal.client import JournalClient
from tests.support.apps import counter
from tests.support.consumers import running, settled
from tests.support.waiting import DEADLINE, eventually

LINE = b'{"user": "ann"}'.ljust((64 << 10) - 1) + b"\n"


async def test_a_blocked_handler_stops_the_reading_of_its_input(dev, monkeypatch):
    blocked, freed, read, put = threading.Event(), threading.Event(), [], Inbox._put
    journal = "overloaded-clicks/part-000"

    class Blocked(counter("overloaded")):
        def consume(self, txn, click):
            blocked.set()
            freed.wait(DEADLINE)
            super().consume(txn, click)

    def noting(inbox, name, chunk):
        read.append(len(chunk.data))
        put(inbox, name, chunk)

    monkeypatch.setattr(Inbox, "_put", noting)
    async with running(Blocked, dev) as client, JournalClient(dev.broker) as journals:
        await settled(client)
        try:
            for _ in range(32):
                end = (await journals.append(journal, 16 * LINE)).commit.end
            await eventually(blocked.is_set, "the handler to block")
            # A reader that began later, and is not held up, has had the time to read it all.
            assert sum([len(chunk.data) async for chunk in journals.read(journal)]) == 32 << 20
            assert 0 < sum(read) <= 8 << 20
        finally:
            freed.set()
        after = gazette.Position({journal: end})
        assert await client.query(Blocked.total, user="ann", after=after) == 32 * 16
