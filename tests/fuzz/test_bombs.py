"""A small fragment that expands a thousandfold, through each way of reading fragments."""

import asyncio
import functools
import hashlib
import http.server
import io
import threading
import tracemalloc
from contextlib import contextmanager

import pytest
import zstandard

from gazette.errors import DataError
from gazette.fragment.codecs import compress, decompress
from gazette.fragment.fetching import read_fragment_url
from gazette.fragment.folder import FolderStore
from gazette.fragment.names import Fragment
from gazette.fragment.stores import read_fragment
from gazette.journal.client import JournalClient
from gazette.message.framing import json_splitter
from gazette.message.framing.raw import raw_framing
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.journal_yaml import changes_from_yaml
from gazette.protocol.labels import CSV, FIXED_PROTOBUF, JSON_LINES
from tests.support.dev import in_process_dev

MIB = 1 << 20
CONTENT = [b"x" * MIB] * 48
SIZE = len(CONTENT) * MIB
CODECS = ["GZIP", "ZSTANDARD", "SNAPPY", "GZIP_OFFLOAD_DECOMPRESSION"]


@functools.cache
def bomb(codec_name):
    codec, digest = pb.CompressionCodec.Value(codec_name), hashlib.sha1(b"".join(CONTENT)).digest()
    return Fragment("a/bomb", 0, SIZE, digest, codec), b"".join(compress(codec, CONTENT))


@contextmanager
def memory_below(limit):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < limit
    finally:
        tracemalloc.stop()


@contextmanager
def served(body):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Encoding", "gzip")
            self.end_headers()
            self.wfile.write(body)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"


@pytest.mark.parametrize("codec", CODECS)
def test_from_a_store_and_from_a_url(tmp_path, codec):
    fragment, stored = bomb(codec)
    store = FolderStore("file:///", tmp_path)
    store.put(fragment.path, [stored], "")
    with served(stored) as url, memory_below(12 * MIB):
        assert sum(map(len, read_fragment(store, fragment))) == SIZE
        assert sum(map(len, read_fragment_url(url, fragment))) == SIZE
    store.put((understated := fragment._replace(end=10)).path, [stored], "")
    with memory_below(12 * MIB), pytest.raises(DataError, match="more than 10 bytes"):
        next(read_fragment(store, understated))


def test_zstandard_cannot_ask_for_a_window_of_gigabytes():
    frame = zstandard.FRAME_HEADER + bytes([0, (31 - 10) << 3]) + b"\x09\0\0x"
    with pytest.raises(DataError, match="too much memory"):
        next(decompress(pb.ZSTANDARD, io.BytesIO(frame)))


async def test_through_a_broker_to_a_slow_reader_and_past_it(tmp_path):
    fragment, stored = bomb("ZSTANDARD")
    spec = """{name: a/bomb, replication: 1, fragment:
        {length: 1024, compression_codec: GZIP, stores: ["file:///"], refresh_interval: 1m}}"""
    async with in_process_dev(tmp_path) as dev:
        FolderStore("file:///", dev.folder.fragments).put(fragment.path, [stored], "")
        async with JournalClient(dev.broker_endpoint) as client:
            await client.apply(changes_from_yaml(spec, "spec"))
        for direct in ({}, {"direct_reads": True, "file_root": dev.folder.fragments}):
            async with JournalClient(dev.broker_endpoint, **direct) as client:
                size = 0
                with memory_below(SIZE * 2 // 3):
                    async for chunk in client.read("a/bomb", 0, end_offset=SIZE):
                        await asyncio.sleep(0 if size else 0.3)  # Time to pile up, if it would.
                        size += len(chunk.data)
                assert size == SIZE


@pytest.mark.parametrize("content_type", [JSON_LINES, CSV, FIXED_PROTOBUF])
def test_a_message_without_an_end_is_not_kept(content_type):
    splitter = raw_framing(content_type).splitter("a/bomb", 0)
    with memory_below(24 * MIB):
        assert not any(splitter.push(chunk) for chunk in CONTENT)
        assert splitter.finish().ends.tolist() == [SIZE]


def test_a_line_of_tiny_values_gives_a_bounded_number_of_frames(monkeypatch):
    monkeypatch.setattr(json_splitter, "MAX_VALUES_PER_LINE", 100)
    framing = raw_framing(JSON_LINES)
    ack = framing.ack(1 << 60, 1)
    frames = framing.splitter("a/bomb", 0).push(b"{}" * 5000 + ack)
    assert len(frames) == 102 and frames[-1:].data == ack
