import hashlib

import pytest

from gazette.errors import DataError, InvalidInput, Unavailable
from gazette.fragment.codecs import compress
from gazette.fragment.names import Fragment
from gazette.fragment.stores import Stores, list_fragments, read_fragment, write_fragment
from tests.fragment.test_codecs import each_codec
from tests.support.vectors import vector_cases, vector_path

CONTENT = b"".join(b"line %d\n" % i for i in range(500))


def fragment_of(codec):
    return Fragment("a/bc", 10, 10 + len(CONTENT), hashlib.sha1(CONTENT).digest(), codec)


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    return tmp_path / "root"


@pytest.fixture
def store(root):
    return Stores(root).get("file:///prefix/")


def test_go_s_fragments_are_listed_and_read():
    store = Stores(vector_path("fragments")).get("file:///")
    content = vector_path("fragments/content.txt").read_bytes()
    cases = vector_cases("fragments/index.jsonl")
    assert cases
    for case in cases:
        [fragment] = list_fragments(store, case["journal"])
        message, listed = fragment.to_proto(), case["listed"]
        assert fragment.path == case["file"]
        assert (message.begin, message.end) == (listed["begin"], listed["end"])
        assert {part: getattr(message.sum, part) for part in listed["sum"]} == listed["sum"]
        assert message.compression_codec == listed["compression_codec"]
        assert b"".join(read_fragment(store, fragment)) == content


@each_codec
def test_a_written_fragment_is_listed_and_reads_from_any_offset(store, root, codec):
    write_fragment(store, fragment_of(codec), [CONTENT])
    (root / "prefix/a/bc/.DS_Store").touch()
    [listed] = list_fragments(store, "a/bc")
    assert listed._replace(mod_time=0) == fragment_of(codec)._replace(store="file:///prefix/")
    assert b"".join(read_fragment(store, listed, 110)) == CONTENT[100:]


@each_codec
@pytest.mark.parametrize("damage", ["cut", "flipped", "emptied", "longer", "other", "missing"])
def test_a_damaged_fragment_is_named_and_yields_nothing(store, codec, damage):
    fragment, whole = fragment_of(codec), b"".join(compress(codec, [CONTENT]))
    stored = {
        "cut": [whole[:-6]],
        "flipped": [whole[:40], bytes([whole[40] ^ 0xFF]), whole[41:]],
        "emptied": [],
        "longer": compress(codec, [CONTENT, b"more"]),
        "other": compress(codec, [CONTENT.upper()]),
    }
    if damage != "missing":
        store.put(fragment.path, stored[damage])
    with pytest.raises(DataError, match=fragment.path):
        next(read_fragment(store, fragment))


def test_an_object_appears_whole_or_not_at_all(store, root):
    def failing():
        yield b"half"
        assert not store.exists("a/object")
        assert not list(store.list("a"))
        raise OSError("disk full")

    with pytest.raises(Unavailable, match="disk full"):
        store.put("a/object", failing())
    assert not list((root / "prefix/a").iterdir())


@pytest.mark.parametrize("path", ["../../outside/x", "link/x"])
def test_no_path_leads_outside_the_root(store, root, path):
    outside = root.parent / "outside"
    outside.mkdir()
    (root / "prefix").mkdir()
    (root / "prefix/link").symlink_to(outside)
    for attempt in (store.open, lambda p: store.put(p, [b"x"]), lambda p: list(store.list(p))):
        with pytest.raises(InvalidInput, match="store's root"):
            attempt(path)
    assert not list(outside.iterdir())


@pytest.mark.parametrize("url", ["file:///../", "file:///%2e%2e/", "file:///?a=b", "ftp://host/"])
def test_an_unusable_store_is_refused_by_name(root, url):
    with pytest.raises(InvalidInput) as refusal:
        Stores(root).get(url)
    assert url.partition("?")[0] in str(refusal.value)


def test_a_missing_root_is_not_an_empty_store(store, root):
    root.rmdir()
    with pytest.raises(Unavailable):
        list(store.list("a/bc"))
    with pytest.raises(Unavailable):
        store.put("a/object", [b"x"])
