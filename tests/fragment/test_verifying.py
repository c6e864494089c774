"""No reader of a stored fragment gets a byte that has not been checked."""

import hashlib
import itertools
import os
import tempfile
import tracemalloc

import pytest

from gazette.errors import DataError
from gazette.fragment import verifying
from gazette.fragment.index import Index
from gazette.fragment.stores import Stores, read_any_copy, read_fragment
from gazette.fragment.verifying import BLOCK_BYTES, HELD_IN_MEMORY
from gazette.protocol import broker_pb2 as pb
from tests.support.fragments import flip_a_bit, put_fragment

BEGIN = 1000
each_codec = pytest.mark.parametrize("codec", [pb.NONE, pb.GZIP, pb.SNAPPY, pb.ZSTANDARD])


@pytest.fixture
def stores(tmp_path):
    return Stores(tmp_path)


@pytest.fixture
def read(stores):
    return lambda fragment, *span: read_fragment(stores.get(fragment.store), fragment, *span)


@pytest.fixture
def content():
    return os.urandom(HELD_IN_MEMORY + 2 * BLOCK_BYTES + 77)


@each_codec
@pytest.mark.parametrize("at", [100, -100])
def test_a_flipped_bit_anywhere_stops_every_range_before_its_first_byte(
    tmp_path, read, content, codec, at
):
    fragment, file = put_fragment(tmp_path, "a/bc", BEGIN, content, codec=codec)
    flip_a_bit(file, at)
    for span in [(), (BEGIN, BEGIN + 1), (2 * BLOCK_BYTES, 3 * BLOCK_BYTES), (fragment.end - 1,)]:
        with pytest.raises(DataError, match=f"{fragment.path} .* is damaged.*restore it"):
            next(read(fragment, *span))


@each_codec
def test_slices_hash_a_fragment_once(tmp_path, read, content, codec, monkeypatch):
    fragment, _ = put_fragment(tmp_path, "a/bc", BEGIN, content, codec=codec)
    assert b"".join(read(fragment, BEGIN + 5, fragment.end - 5)) == content[5:-5]
    monkeypatch.setattr(hashlib, "sha1", lambda: None)
    edges = [0, 1, BLOCK_BYTES - 1, BLOCK_BYTES, 3 * BLOCK_BYTES + 1, len(content)]
    for begin, end in itertools.pairwise(edges):
        assert b"".join(read(fragment, BEGIN + begin, BEGIN + end)) == content[begin:end]


def test_damage_after_a_first_reading_is_found_too(tmp_path, read, content):
    fragment, file = put_fragment(tmp_path, "a/bc", BEGIN, content)
    assert b"".join(read(fragment)) == content
    flip_a_bit(file, 2 * BLOCK_BYTES + 500)
    given = []
    with pytest.raises(DataError, match="is damaged"):
        given.extend(read(fragment, BEGIN, BEGIN + 2 * BLOCK_BYTES + 9))
    assert b"".join(given) == content[: 2 * BLOCK_BYTES]


@pytest.mark.parametrize("has_room", [True, False])
def test_a_large_fragment_takes_little_memory(tmp_path, read, content, monkeypatch, has_room):
    fragment, _ = put_fragment(tmp_path, "a/bc", BEGIN, content * 8)
    if not has_room:
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    digest = hashlib.sha1()
    tracemalloc.start()
    try:
        for piece in read(fragment):
            digest.update(piece)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert digest.digest() == fragment.sum
    assert peak < HELD_IN_MEMORY + 5 * BLOCK_BYTES


def test_the_sums_of_old_fragments_are_forgotten(tmp_path, read, monkeypatch):
    monkeypatch.setattr(verifying, "KNOWN_FRAGMENTS", 1)
    monkeypatch.setattr(verifying, "_known", verifying._KnownSums())
    fragments = [put_fragment(tmp_path, "a/bc", n, b"%d" % n)[0] for n in range(2)]
    assert [b"".join(read(each)) for each in fragments] == [b"0", b"1"]
    assert [bool(verifying._known.get(each)) for each in fragments] == [False, True]


def test_other_fragments_and_stores_stand_in_for_a_damaged_one(tmp_path, stores):
    content = os.urandom(30)
    whole, file = put_fragment(tmp_path, "a/bc", 0, content)
    first, _ = put_fragment(tmp_path, "a/bc", 0, content[:20], store="file:///other/")
    second, second_file = put_fragment(tmp_path, "a/bc", 10, content[10:] + b"more")
    flip_a_bit(file, 3)
    index = Index()
    index.replace_persisted([whole, first, second])

    def read():
        return b"".join(read_any_copy(stores.get, index.copies_of(whole), 2, 30))

    assert read() == content[2:]
    second_file.unlink()
    with pytest.raises(DataError, match=whole.path):
        read()
