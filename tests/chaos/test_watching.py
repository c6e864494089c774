import asyncio
import re
from types import SimpleNamespace

from tests.chaos.cluster import JOURNALS
from tests.chaos.history import History
from tests.chaos.stacks import stacks
from tests.chaos.watchers import RouteWatcher


def is_orphaned_by(*routes):
    """A word is a broker's letter and its lease. A `?` marks an assignment without a value."""
    observers, held = [], []
    view = SimpleNamespace(items={}, observe=observers.append, assignments_of=lambda _: held)
    watcher = RouteWatcher(SimpleNamespace(journal_view=view, history=History()))
    for route in routes:
        held[:] = (
            SimpleNamespace(suffix=word[0], lease=word[1], slot=slot, raw="?" not in word)
            for slot, word in enumerate(route.split())
        )
        observers[0]({JOURNALS[0]})
    return bool(watcher.orphaned)


def test_a_demoted_primary_is_still_a_replica():
    assert not is_orphaned_by("a1 b2", "b2 a1?", "a1?")


def test_a_journal_that_is_new_has_lost_nothing():
    assert not is_orphaned_by("a1? b2?", "a1 b2")


def test_a_broker_that_is_new_or_has_returned_is_none():
    assert is_orphaned_by("a1 b2", "a1 c3?", "c3?")
    assert is_orphaned_by("a1 b2", "a3?")
    assert is_orphaned_by("a1 b2", "b2", "b2 a1?", "a1?")


async def test_stacks_reach_the_innermost_wait():
    async def inner():
        await asyncio.Event().wait()
        yield

    async def outer():
        async for _ in inner():
            pass

    task = asyncio.create_task(outer())
    await asyncio.sleep(0)
    assert re.search(r"in outer\n.* in inner\n.* in wait\n", stacks())
    task.cancel()
