"""Reads, and new applications, that meet pruned or damaged fragments."""

from datetime import UTC, datetime

import pytest

import gazette
from gazette.consumer.setup.starting_point import offsets_at
from gazette.fragment.resets import STRIDE
from gazette.journal.client import JournalClient
from gazette.message.catalog import resolve_topic
from gazette.message.uuids import OUTSIDE, clock_at, format_stamp
from gazette.protocol import broker_pb2 as pb
from tests.api.conftest import new_topic
from tests.support.dev import in_process_dev
from tests.support.fragments import flip_a_bit, put_fragment

ROWS = [b'{"user":"ann","n":%d}\n' % n for n in range(10)]
SIZE = len(ROWS[0])


@pytest.fixture
async def dev(tmp_path):
    async with in_process_dev(tmp_path) as dev:
        dev.topic, dev.root = new_topic(), tmp_path / "dev/fragments"
        dev.journal = f"{dev.topic.name}/part-000"
        yield dev


def store(dev, first, end, **options):
    content = b"".join(ROWS[first:end])
    return put_fragment(dev.root, dev.journal, first * SIZE, content, **options)


async def read(dev, count=None, **options):
    found = []
    async with gazette.AsyncClient(dev.broker_endpoint, patience=0.5) as client:
        async for click in client.read(dev.topic, block=bool(count), **options):
            found.append(click.n)
            if len(found) == count:
                break
    return found


@pytest.mark.parametrize("count", [None, 2])
async def test_a_position_that_has_been_pruned_is_an_error_unless_gaps_are_allowed(dev, count):
    store(dev, 8, 10)
    assert await read(dev, count) == [8, 9]
    for offset in (0, SIZE):
        with pytest.raises(gazette.DataError, match=f"{offset} to {8 * SIZE}.*allow_gaps=True"):
            await read(dev, count, after={dev.journal: offset})
        assert await read(dev, count, after={dev.journal: offset}, allow_gaps=True) == [8, 9]


@pytest.mark.parametrize("age", [0, 7 * 3600])
async def test_a_gap_in_the_middle_is_an_error_however_old_it_looks(dev, age):
    store(dev, 0, 2, age=age)
    store(dev, 8, 10, age=age)
    with pytest.raises(gazette.DataError, match=f"offsets {2 * SIZE} to {8 * SIZE}"):
        await read(dev)
    assert await read(dev, allow_gaps=True) == [0, 1, 8, 9]


async def test_a_broker_reads_round_a_damaged_fragment_if_it_can(dev):
    fragment, file = store(dev, 0, 10)
    flip_a_bit(file, SIZE - 3)  # Still a row, with another number.
    store(dev, 0, 6, codec=pb.GZIP)
    _, spare = store(dev, 4, 10, codec=pb.SNAPPY)
    assert await read(dev) == list(range(10))
    spare.unlink()
    with pytest.raises(gazette.DataError, match=f"{fragment.path} .* is damaged"):
        await read(dev)


async def test_an_application_does_not_start_from_what_has_been_pruned_in_silence(dev, caplog):
    store(dev, 8, 10)
    async with JournalClient(dev.broker_endpoint) as client:
        sources = [await resolve_topic(client, dev.topic)]
        with pytest.raises(gazette.DataError, match=f"start from {dev.journal}:{8 * SIZE}"):
            await offsets_at(client, sources, gazette.Position({dev.journal: 0}))
        long_ago = datetime(2020, 1, 1, tzinfo=UTC)
        assert await offsets_at(client, sources, long_ago) == {dev.journal: 8 * SIZE}
    assert "has been pruned up to" in caplog.text


@pytest.mark.parametrize("age", [0, 10**9])
async def test_a_starting_time_is_found_behind_a_reset(dev, age):
    def row(year):
        clock = clock_at(int(datetime(year, 1, 1, tzinfo=UTC).timestamp()) * 10**9)
        return b'{"uuid":"%s","user":"ann"}\n' % format_stamp(clock, 1 << 40, OUTSIDE)

    put_fragment(dev.root, dev.journal, 0, row(2019), age=age)
    put_fragment(dev.root, dev.journal, STRIDE, row(2020) + row(2022))
    async with JournalClient(dev.broker_endpoint) as client:
        sources = [await resolve_topic(client, dev.topic)]
        found = await offsets_at(client, sources, datetime(2021, 1, 1, tzinfo=UTC))
    assert found == {dev.journal: STRIDE + len(row(2020))}
