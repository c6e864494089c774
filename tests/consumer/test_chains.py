"""One client for several applications, and positions that are followed from one to the next."""

import asyncio
import threading

import pytest

import gazette
from tests.support.apps import Click, counter
from tests.support.consumers import running


def stage(name, *upstream):
    """It counts the totals that the others publish."""

    class Stage(counter(name)):
        sources = tuple(each.totals for each in upstream)

        def consume(self, txn, total):
            super().consume(txn, Click(total.user))

    return Stage


def held_back(application):
    """Its commits wait for the gate."""

    class HeldBack(application):
        gate = threading.Event()

        def finalize(self, txn):
            self.gate.wait()

    return HeldBack


async def test_a_write_is_followed_down_both_sides_of_a_diamond(dev):
    top = counter("diamond-top", partitions=2)
    left, right = stage("diamond-left", top), held_back(stage("diamond-right", top))
    bottom = stage("diamond-bottom", left, right)
    async with (
        running(top, dev) as client,
        running(left, dev),
        running(right, dev),
        running(bottom, dev),
    ):
        try:
            position = await client.publish(top.clicks, [Click("ann", 5), Click("bea")])
            assert await client.query(left.total, user="ann", after=position) == 1
            with pytest.raises(gazette.Unavailable, match="diamond-right-000, which the position"):
                await client.query(bottom.total, user="ann", after=position, _timeout=0.5)
        finally:
            right.gate.set()
        for n in range(1, 6):
            assert await client.query(bottom.everything, after=position) == [
                {"ann": 2 * n, "bea": 2}
            ]
            assert await client.query(top.total, user="ann", after=position) == 4 + n
            position = await client.publish(top.clicks, Click("ann"))


async def test_a_stage_that_is_stopped_or_has_failed_is_named(dev):
    first = counter("halting-first")
    second = stage("halting-second", first)

    class Failing(first):
        def consume(self, txn, click):
            raise KeyError

    async with running(second, dev) as client:
        async with running(first, dev):
            position = await client.publish(first.clicks, Click("ann"))
            assert await client.query(first.total, user="ann", after=position) == 1
        with pytest.raises(gazette.Unavailable, match="start a consumer of halting-first"):
            await client.query(second.total, user="ann", after=position, _timeout=0.5)
        with pytest.raises(gazette.Unavailable, match="no consumer of halting-first is running"):
            await client.query(first.total, user="ann", _timeout=0.2)
        async with running(first, dev):  # A new primary, which has published nothing.
            assert await client.query(second.total, user="ann", after=position) == 1
        position = await client.publish(first.clicks, Click("ann"))
        async with running(Failing, dev):
            with pytest.raises(gazette.QueryFailed, match=r"halting-first-000.* has failed"):
                await client.query(second.total, user="ann", after=position)


async def test_a_journal_that_is_read_both_directly_and_through_a_stage(dev, caplog):
    first = held_back(counter("shortcut-first"))

    class Both(stage("shortcut-both", first)):
        sources = (first.clicks, first.totals)

    async with running(Both, dev) as client:
        async with running(first, dev):
            position = await client.publish(first.clicks, Click("ann"))
            asyncio.get_running_loop().call_later(0.3, first.gate.set)
            assert await client.query(Both.total, user="ann", after=position) == 2
        position = await client.publish(first.clicks, Click("ann"))
        assert await client.query(Both.total, user="ann", after=position) == 3
    assert "do not wait for shortcut-first while it has no consumer" in caplog.text


async def test_the_address_picks_among_versions_unless_they_were_started_together(dev):
    class Old(counter("version-old")):
        @gazette.query
        def version(self, store) -> str:
            return self.name

    class New(Old):
        name = "version-new"

    class Absent(gazette.Application):
        name = "version-absent"

        @gazette.query
        def other(self, store) -> str: ...

    async with running(Old, dev) as old:
        async with running(New, dev) as new:
            assert await new.query(Old.version) == ["version-new"]
            assert await old.query(Old.version) == ["version-old"]
            with pytest.raises(gazette.NotFound, match="no application version-absent has run"):
                await new.query(Absent.other)
        async with running(New, dev, companions=(Old.name, New.name)) as new:
            assert await new.query(Old.version) == ["version-old"]
