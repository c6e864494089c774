"""A client with a path, on fragments that are laid out by hand."""

import asyncio
import contextlib

import pytest

import gazette
from gazette.bucket.client import BucketClient
from gazette.bucket.stores import Bucket
from gazette.errors import Conflict, DataError, InvalidInput, NotFound
from gazette.fragment import manifests
from gazette.fragment.folder import FolderStore
from gazette.fragment.resets import STRIDE
from gazette.message.uuids import ACK, CONTINUE, OUTSIDE
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.labels import CSV, DELETING
from tests.bucket.folder import OLD, StoredTopic, lines
from tests.message.helpers import line
from tests.support.fragments import flip_a_bit
from tests.support.waiting import DEADLINE, eventually


def row(producer, n, flags=CONTINUE):
    return line(producer, n, flags, b'"n":%d' % n)


def numbers(stored, topic=None, path=None, **options):
    with gazette.Client(path=path or stored.root, patience=0) as client:
        return [each["n"] for each in client.read(topic or stored.topic, **options)]


@contextlib.asynccontextmanager
async def following(stored, **options):
    """Gives a function that starts to wait for the next number."""
    async with gazette.AsyncClient(path=stored.root, patience=0) as client:
        messages = client.read(stored.topic, block=True, **options)

        async def take():
            return (await asyncio.wait_for(anext(messages), DEADLINE))["n"]

        yield lambda: asyncio.create_task(take())


def test_overlaps_retries_rollbacks_and_open_transactions(stored):
    appends = [
        row(1, 1) + row(2, 10) + row(3, 20, OUTSIDE),
        row(1, 1) + row(3, 20, OUTSIDE) + row(1, 2, ACK),
        row(1, 3) + row(1, 2, ACK),
        row(2, 11, ACK) + row(4, 30),
    ]
    for day, (first, last) in enumerate([(0, 2), (1, 2), (1, 3), (2, 4)]):
        begin, content = len(b"".join(appends[:first])), b"".join(appends[first:last])
        stored.put(begin, content, postfix=f"day={9 - day}", codec=pb.GZIP)

    assert numbers(stored) == [20, 1, 10]


@pytest.mark.parametrize("form", ["{}", "{}/", "file://{}", "file:{}/", "{.name}"])
def test_a_folder_may_be_named_in_any_usual_way(stored, form, monkeypatch):
    stored.put(0, lines(1))
    monkeypatch.chdir(stored.root.parent)
    assert numbers(stored, path=form.format(stored.root)) == [1]


def test_mistakes_are_named(stored):
    stored.describe(partitions=2, **{"content-type": CSV})
    with pytest.raises(NotFound, match="above the topic's folder"):
        numbers(stored, path=stored.root / stored.name)
    with pytest.raises(InvalidInput, match="use partitions=2"):
        numbers(stored)
    with pytest.raises(InvalidInput, match="holds text/csv"):
        numbers(stored, gazette.Topic(stored.name, dict, partitions=2))
    with pytest.raises(InvalidInput, match="either a broker or a path"):
        gazette.Client("http://127.0.0.1:1", path=stored.root)
    with pytest.raises(InvalidInput, match="its scheme must be one of"):
        gazette.Client(path="ftp://127.0.0.1/folder")
    with gazette.Client(path=stored.root) as client, pytest.raises(InvalidInput, match="only read"):
        client.publish(stored.topic, {"n": 1})


def test_without_manifests_the_declared_partitions_hold_unless_there_are_more(stored):
    stored.put(0, lines(1), journal="rows/part-001")
    assert numbers(stored, gazette.Topic("rows", dict, partitions=3)) == [1]
    with pytest.raises(InvalidInput, match="use partitions=2"):
        numbers(stored)


def test_a_selector_finds_journals_by_their_manifests_and_keeps_nested_ones_apart(stored):
    for n, (journal, team) in enumerate([("a/b", "x"), ("a/b/c", "y"), ("d/e", "x")]):
        stored.describe(journal=journal, team=team).put(0, lines(*[n] * (n + 1)), journal=journal)

    assert numbers(stored, gazette.Topic.from_selector("team=x", dict)) == [0, 2, 2, 2]
    assert numbers(stored, gazette.Topic.from_selector("name=a/b/c", dict)) == [1, 1]


def test_a_journal_that_has_moved_is_read_from_both_stores(stored, tmp_path):
    new = StoredTopic(tmp_path / "new")
    stored.put(0, lines(1))
    new.put(8, lines(2))
    assert numbers(stored, path=[new.root, stored.root]) == [1, 2]


def test_a_pruned_start_and_a_reset_are_passed_only_by_a_read_from_the_oldest(stored):
    stored.put(8, lines(2), age=OLD)
    stored.put(STRIDE, lines(3))

    assert numbers(stored) == [2, 3]
    with pytest.raises(DataError, match="offsets 0 to 8"):
        numbers(stored, after={stored.journal: 0})
    with pytest.raises(DataError, match="its head was reset"):
        numbers(stored, after={stored.journal: 8})


@pytest.mark.parametrize(("age", "cause"), [(0, "still being uploaded"), (OLD, "pruned or lost")])
def test_a_gap_fails_a_read_unless_it_is_allowed(stored, age, cause):
    stored.put(0, lines(1), age=age)
    stored.put(16, lines(3), age=age)

    with pytest.raises(DataError, match=f"offsets 8 to 16.*{cause}"):
        numbers(stored)
    assert numbers(stored, allow_gaps=True) == [1, 3]


def test_damage_is_named_unless_another_copy_is_whole(stored):
    flip_a_bit(file := stored.put(0, lines(1, 2)), 5)
    with pytest.raises(DataError, match=f"{file.name}.* is damaged"):
        numbers(stored)
    stored.put(0, lines(1))
    stored.put(8, lines(2))
    assert numbers(stored) == [1, 2]


def test_a_topic_that_is_half_deleted_is_refused(stored):
    stored.describe(**{DELETING: ""}).put(0, lines(1))
    with pytest.raises(Conflict, match="is being deleted"):
        numbers(stored)


@pytest.mark.parametrize("allow_gaps", [False, True])
async def test_a_follower_waits_for_late_uploads_and_for_acks(stored, caplog, allow_gaps):
    size = len(row(1, 1))
    stored.describe().put(size, row(1, 2, OUTSIDE))
    async with following(stored, allow_gaps=allow_gaps) as take:
        first = take()
        await eventually(lambda: f"lacks offsets 0 to {size}" in caplog.text)
        stored.put(0, row(1, 1, OUTSIDE))
        assert [await first, await take()] == [1, 2]

        stored.put(3 * size, row(2, 4, ACK))
        third = take()
        await eventually(lambda: f"lacks offsets {2 * size} to {3 * size}" in caplog.text)
        stored.put(2 * size, row(2, 3))
        assert await third == 3


async def test_a_follower_minds_no_pruning_behind_it_but_any_ahead(stored):
    first = stored.describe().put(0, lines(1))
    async with following(stored) as take:
        assert await take() == 1
        first.unlink()
        second = stored.put(8, lines(2))
        assert await take() == 2
        second.unlink()
        stored.put(24, lines(4), age=OLD)
        with pytest.raises(DataError, match="offsets 16 to 24"):
            await take()


def test_a_fragment_that_is_pruned_after_the_listing_is_a_gap(stored):
    stored.put(0, lines(1), age=OLD)
    second = stored.put(8, lines(2), age=OLD)
    stored.put(16, lines(3), age=OLD)
    with gazette.Client(path=stored.root) as client:
        messages = client.read(stored.topic, allow_gaps=True)
        assert next(messages) == {"n": 1}
        second.unlink()
        assert list(messages) == [{"n": 3}]


@pytest.mark.parametrize("identity", ["2", "1", None], ids=["new", "stale", "no manifest"])
@pytest.mark.parametrize("content", [lines(7), lines(7, 8), lines(7, 8, 9)], ids=len)
async def test_a_follower_refuses_a_namesake(stored, identity, content):
    stored.describe().put(0, lines(1, 2))
    async with following(stored) as take:
        assert [await take(), await take()] == [1, 2]
        stored.delete()
        stored.put(0, content)
        if identity:
            stored.describe(identity)
        with pytest.raises(DataError, match="is not the one that was being read"):
            await take()


async def test_a_follower_refuses_a_namesake_that_is_pruned_up_to_its_offset(stored):
    stored.describe().put(0, lines(1))
    async with following(stored) as take:
        assert await take() == 1
        stored.delete()
        stored.describe("2").put(8, lines(8))
        with pytest.raises(DataError, match="is not the one that was being read"):
            await take()


async def test_the_same_bytes_under_another_identity_and_file_are_the_same_journal(stored):
    first = stored.describe().put(0, lines(1))
    client = BucketClient(Bucket(stored.root))
    assert await client.head(stored.journal) == 8
    first.unlink()
    stored.describe("2").put(0, lines(1, 2))
    assert await client.head(stored.journal) == 16


def test_one_client_reads_a_namesake_afresh(stored):
    stored.describe().put(0, lines(1, 2))
    with gazette.Client(path=stored.root) as client:
        assert client.read_arrow(stored.topic)["n"].to_pylist() == [1, 2]
        stored.delete()
        stored.describe("2").put(0, lines(7))
        assert list(client.read(stored.topic)) == [{"n": 7}]


def test_the_deletion_of_another_topic_fails_no_read(stored):
    stored.describe(team="x").put(0, lines(1))
    stored.describe(journal="rows/inner/part-000", team="y", **{DELETING: ""})

    assert numbers(stored) == numbers(stored, gazette.Topic.from_selector("team=x", dict)) == [1]
    with pytest.raises(Conflict, match="is being deleted"):
        numbers(stored, gazette.Topic.from_selector("team=y", dict))


async def test_a_follower_hears_that_its_journal_has_moved_to_another_store(
    stored, caplog, monkeypatch
):
    monkeypatch.setattr("gazette.bucket.client.MANIFEST_SECONDS", 0)
    stored.describe().put(0, lines(1))
    client = BucketClient(Bucket(stored.root))
    await client.head(stored.journal)
    moved = manifests.Manifest(1, "1", {}, ["s3://new/", "file:///"], 0)
    manifests.write(FolderStore("file:///", stored.root), stored.journal, moved)

    await client.head(stored.journal)
    assert "has fragments in s3://new/" in caplog.text
