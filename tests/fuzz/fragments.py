"""Compressed fragments, manifests and spool files."""

import functools
import hashlib
import io
import struct
import zlib

import msgspec

from gazette.broker.spool.durable import CONTENT_START, SLOT_SIZE, DurableFile, Record, commit
from gazette.fragment import manifests
from gazette.fragment.codecs import CHUNK_SIZE, compress, decompress
from gazette.fragment.content import read_checked
from gazette.fragment.names import Fragment
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.labels import label_set
from tests.fuzz.target import Refusal, Target, cut, damaged, scratch_folder, script_of

CODECS = [pb.NONE, pb.GZIP, pb.ZSTANDARD, pb.SNAPPY, pb.GZIP_OFFLOAD_DECOMPRESSION]
CONTENT = b"one line\n" * 30


def fragment_of(content):
    return Fragment("a/journal", 100, 100 + len(content), hashlib.sha1(content).digest())


def check_codec(data):
    """The first byte picks the codec. The rest is read as stored, and also stored as content."""
    codec, stored = CODECS[int.from_bytes(data[:1]) % len(CODECS)], data[1:]
    with Refusal():
        for _, chunk in zip(range(4), decompress(codec, io.BytesIO(stored)), strict=False):
            assert 0 < len(chunk) <= CHUNK_SIZE
    read = b""
    with Refusal() as refused:
        for chunk in read_checked(
            fragment_of(CONTENT), "a", lambda: (io.BytesIO(stored), codec), 0
        ):
            read += chunk
    assert len(read) < len(CONTENT) if refused else read == CONTENT
    compressed = b"".join(compress(codec, cut(stored, b"\xff")))
    assert b"".join(decompress(codec, io.BytesIO(compressed))) == stored
    return not refused


def codec_seeds():
    for index, codec in enumerate(CODECS):
        halves = [b"".join(compress(codec, [half])) for half in (CONTENT[:99], CONTENT[99:])]
        yield bytes([index]) + b"".join(halves)
        if codec != pb.NONE:
            yield bytes([index]) + b"".join(compress(codec, [bytes(CHUNK_SIZE + 1)]))


COMMITS = [Record(3, fragment_of(CONTENT[:end]), label_set({"at": f"{end}"})) for end in (9, 99)]


@functools.cache
def sound_spool():
    with scratch_folder() as folder:
        file = DurableFile(folder / "a.spool", create=True)
        file.write(0, CONTENT)
        for record in COMMITS:
            commit({file: record})
        return file.path.read_bytes()


def check_spool(data):
    """A script of damage. The line `reseal` then mends the checksums, to reach what they guard."""
    script = script_of(data)
    content = bytearray(damaged(sound_spool(), script))
    if resealed := [b"reseal"] in script and len(content) >= CONTENT_START:
        for slot in (0, SLOT_SIZE):
            (length,) = struct.unpack_from(">I", content, slot + 8)
            body = content[slot + 16 : slot + SLOT_SIZE][:length]
            struct.pack_into(">I", content, slot + 12, zlib.crc32(body))
    with scratch_folder() as folder:
        (path := folder / "a.spool").write_bytes(content)
        with Refusal() as refused:
            record = DurableFile(path, create=False).recover()
        assert path.read_bytes() == content
        if refused or record is None:
            return False
        assert resealed or record == COMMITS[-1]
        kept = content[CONTENT_START:][: record.fragment.length]
        assert len(kept) == record.fragment.length
        assert not kept or hashlib.sha1(kept).digest() == record.fragment.sum
    return True


def spool_seeds():
    places = (4, 11, 20, 35, 50, SLOT_SIZE + 11, SLOT_SIZE + 20, SLOT_SIZE + 50, CONTENT_START + 50)
    yield from (b"put %d \x01" % place for place in places)
    yield from (b"cut %d" % length for length in (0, 40, SLOT_SIZE + 30, CONTENT_START + 20))
    yield from (b"put %d \x01\nreseal" % (SLOT_SIZE + place) for place in (23, 30, 40))


def check_manifest(data):
    with Refusal() as refused:
        manifest = manifests.decode(data, "a manifest")
        assert manifests.decode(msgspec.json.encode(manifest), "its copy") == manifest
    return not refused


def manifest_seeds():
    spec = pb.JournalSpec(labels=label_set({"topic": "a", "team": ["x", "y"]}))
    yield msgspec.json.encode(manifests.Manifest.of(spec, "a-1", b'{"key":["user"]}'))
    yield b'{"version":2}'


TARGETS = [
    Target("manifests", check_manifest, manifest_seeds, max_length=1000),
    Target("codecs", check_codec, codec_seeds, max_length=1 << 16),
    Target("spool-files", check_spool, spool_seeds, (b"\nreseal\n", b"\xff" * 8), max_length=200),
]
