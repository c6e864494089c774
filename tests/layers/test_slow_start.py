import asyncio

from gazette.consumer.txn.inbox import Inbox
from tests.layers.helpers import LEFT, PAIRS, RIGHT, SECOND, Event, Pair, around, join
from tests.support.waiting import wait_until


def test_source_whose_first_read_is_slow_does_not_count_as_idle(gazette_cluster, monkeypatch):
    follow = Inbox.follow

    async def follow_late(inbox, journal, offset):
        if journal.startswith("right"):
            await asyncio.sleep(2.5)  # The fault: a store that takes longer than `idle`.
        await follow(inbox, journal, offset)

    monkeypatch.setattr(Inbox, "follow", follow_late)
    client = gazette_cluster.client()
    client.publish(RIGHT, Event("a", 1, 1))
    client.publish(LEFT, Event("a", 2, 2))
    gazette_cluster.run(around(join(idle=SECOND)))
    assert wait_until(lambda: list(client.read(PAIRS)), "the match") == [Pair(2, 1)]
