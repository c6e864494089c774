"""What every blob store must do."""

import hashlib
import itertools
import random
import time
import traceback

import pytest

import gazette
from gazette.errors import DataError, InvalidInput, NotFound, Unavailable
from gazette.fragment import health
from gazette.fragment.blobs import StoreRefused
from gazette.fragment.clouds import base
from gazette.fragment.fetching import read_fragment_url
from gazette.fragment.names import Fragment
from gazette.fragment.stores import Stores, list_fragments, read_fragment, write_fragment
from gazette.journal.client import JournalClient
from gazette.protocol import broker_pb2 as pb
from tests.support.apps import Click
from tests.support.dev import in_process_dev
from tests.support.outside.clouds import ACCOUNT, BUCKET
from tests.support.ports import free_port

CONTENT = b"".join(b"line %d\n" % i for i in range(500))
LARGE = random.Random(1).randbytes(base.PART_BYTES + 1000)

_places = itertools.count()
only_clouds = pytest.mark.parametrize("url", ["s3", "gs", "azure", "azure-ad"], indirect=True)


@pytest.fixture(params=["file", "s3", "gs", "azure", "azure-ad", "hdfs"])
def url(request):
    if request.param == "hdfs":
        return f"{request.getfixturevalue('hdfs').url}place-{next(_places)}/?"
    if request.param == "s3":
        return request.getfixturevalue("s3_server").store_url()
    if request.param != "file":
        request.getfixturevalue("gcs_emulator" if request.param == "gs" else "azurite")
    host = {"file": "", "azure-ad": f"tenant/{ACCOUNT}/{BUCKET}"}.get(request.param, BUCKET)
    return f"{request.param}://{host}/place-{next(_places)}/?"


@pytest.fixture
def store(url, tmp_path):
    return Stores(tmp_path).get(url)


def read(store, path):
    with store.open(path) as source:
        return source.read()


def paths(store, folder):
    return sorted(blob.path for blob in store.list(folder))


def fragment_of(codec):
    digest = hashlib.sha1(CONTENT).digest()
    return Fragment("a/b+c", 10, 10 + len(CONTENT), digest, codec, postfix="d=é%41")


def test_an_object_is_written_replaced_and_removed(store):
    assert not store.exists("a/object")
    for content in (b"", b"second"):
        store.put("a/object", [content[:3], b"", content[3:]])
        assert store.exists("a/object")
        assert read(store, "a/object") == content

    store.remove("a/object")
    store.remove("a/object")

    assert not store.exists("a/object")
    with pytest.raises(NotFound, match="a/object"):
        store.open("a/object")


def test_a_listing_takes_in_all_pages_and_depths_but_no_neighbour(store, monkeypatch):
    monkeypatch.setattr(base, "PAGE_SIZE", 2)
    inside = ["1", "2", "x/3", "x/y/4", "z"]
    for path in [*(f"a/b/{name}" for name in inside), "a/bc/5", "a/6"]:
        store.put(path, [b"x"])

    assert paths(store, "a/b") == inside
    assert paths(store, "a/none") == []
    assert all(abs(blob.mod_time - time.time()) < 600 for blob in store.list("a/b"))


@pytest.mark.parametrize("size", [base.PART_BYTES, len(LARGE)])
def test_a_large_object_goes_up_in_parts(store, size):
    store.put("a/large", [LARGE[:1000], LARGE[1000:size]])

    assert read(store, "a/large") == LARGE[:size]


@pytest.mark.parametrize("size", [4, len(LARGE)])
def test_an_object_appears_whole_or_not_at_all(store, size):
    def failing():
        yield LARGE[:size]
        assert not store.exists("a/object")
        raise OSError("the spool is unreadable")

    with pytest.raises(Unavailable, match="the spool is unreadable"):
        store.put("a/object", failing())

    assert paths(store, "a") == []


def test_every_codec_reads_back_from_the_store_and_by_url(store, tmp_path):
    for codec in set(pb.CompressionCodec.values()) - {pb.INVALID}:
        write_fragment(store, fragment_of(codec), [CONTENT])
        [listed] = list_fragments(store, "a/b+c")
        assert listed._replace(mod_time=0) == fragment_of(codec)._replace(store=store.url)
        assert b"".join(read_fragment(store, listed, 110)) == CONTENT[100:]
        signed = store.signed_url(listed.path, 30 * 86400)
        if store.url.startswith("gs:") and codec == pb.GZIP_OFFLOAD_DECOMPRESSION:
            # The emulator keeps the encoding, but neither acts on it nor sends it.
            [blob] = store._client.list_blobs(prefix=store._location.key(listed.path))
            assert blob.content_encoding == "gzip"
            listed = listed._replace(codec=pb.GZIP, listed_name=listed.name)
        assert b"".join(read_fragment_url(signed, listed, 110, file_root=tmp_path)) == CONTENT[100:]
        store.remove(listed.path)


def test_a_missing_or_damaged_fragment_is_named_without_its_signature(store, tmp_path):
    fragment = fragment_of(pb.NONE)
    signed = store.signed_url(fragment.path, 60)
    for problem in ("is missing", "is damaged"):
        for chunks in (
            read_fragment(store, fragment),
            read_fragment_url(signed, fragment, file_root=tmp_path),
        ):
            with pytest.raises(DataError, match=problem) as failure:
                next(chunks)
            assert fragment.path in str(failure.value)
            assert "?" not in "".join(traceback.format_exception(failure.value))
        store.put(fragment.path, [CONTENT.upper()])


def test_find_and_replace_move_objects_and_listings(store, url, tmp_path):
    moved = Stores(tmp_path).get(url + "&Find=old/&replace=new/er/")

    moved.put("old/old/object", [b"x"])

    assert paths(store, "") == ["new/er/old/object"]
    assert paths(moved, "old") == ["old/object"]
    assert read(moved, "old/old/object") == b"x"


def test_no_path_or_replacement_leaves_the_prefix(store, url, tmp_path):
    joined = Stores(tmp_path).get(url + "&find=x")
    for target, path in [
        (store, "../a"),
        (store, "a/../../b"),
        (store, "..\\a"),
        (joined, ".x./a"),
    ]:
        for attempt in (
            *(target.open, target.exists, target.remove),
            lambda path, target=target: target.put(path, [b"x"]),
            lambda path, target=target: target.signed_url(path, 60),
            lambda path, target=target: list(target.list(path)),
        ):
            with pytest.raises(InvalidInput, match="store's root"):
                attempt(path)


def test_a_sound_store_is_healthy(store):
    health.check_store(store)
    health.check_delete(store, "recovery/")

    assert paths(store, "") == [".test/health-check"]


@only_clouds
def test_a_missing_bucket_is_not_an_empty_store(url):
    store = Stores().get(url.replace(f"/{BUCKET}/", "/absent/"))

    with pytest.raises(StoreRefused, match="/absent/"):
        paths(store, "a")


async def test_a_topic_in_hdfs_is_read_after_its_broker_has_stopped(hdfs, tmp_path):
    """Here, so that one HDFS serves."""
    topic = gazette.Topic("clicks", Click, stores=[f"{hdfs.url}topics/"])
    async with in_process_dev(tmp_path) as dev, gazette.AsyncClient(dev.broker_endpoint) as client:
        await client.publish(topic, [Click("ann")])

    [stored] = list_fragments(Stores().get(topic.stores[0]), "clicks/part-000")
    async with in_process_dev(tmp_path) as dev:
        for direct_reads in (False, True):
            async with JournalClient(dev.broker_endpoint, direct_reads=direct_reads) as client:
                content = b"".join([each.data async for each in client.read("clicks/part-000")])
                assert len(content) == stored.end and b'"ann"' in content


def test_a_name_node_that_is_away_is_not_an_empty_store():
    store = Stores().get(f"hdfs://127.0.0.1:{free_port()}/place/")

    with pytest.raises(Unavailable, match="cannot list a"):
        paths(store, "a")
    with pytest.raises(Unavailable, match="cannot find a"):
        store.exists("a")
