"""Seals in the blob store, for when etcd is away or the tail is too long for it.

A note is the seal as a line of JSON, and then the tail. It lies outside every journal's folder,
so no reader can take it for a fragment.
"""

import hashlib
import itertools
from collections.abc import Iterable
from functools import partial

import msgspec

from gazette.broker.epochs.records import Seal
from gazette.broker.epochs.registry import Tail
from gazette.broker.spool.files import scratch_file
from gazette.errors import DataError, NotFound
from gazette.fragment.blobs import BlobStore
from gazette.fragment.codecs import CHUNK_SIZE


def write(store: BlobStore, seal: Seal, tail: Iterable[bytes]) -> None:
    line = msgspec.json.encode(msgspec.structs.replace(seal, tail=None)) + b"\n"
    store.put(_path(seal.token), itertools.chain([line], tail))


def read(store: BlobStore, token: str) -> tuple[Seal, Tail] | None:
    damaged = DataError(f"the seal {_path(token)} in the blob store is damaged")
    try:
        source = store.open(_path(token))
    except NotFound:
        return None
    with source:
        chunks = iter(partial(source.read, CHUNK_SIZE), b"")
        head = b""
        while b"\n" not in head and len(head) < CHUNK_SIZE and (chunk := next(chunks, b"")):
            head += chunk
        line, _, head = head.partition(b"\n")
        try:
            seal = msgspec.json.decode(line, type=Seal)
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise damaged from None
        file, size, digest = scratch_file(), 0, hashlib.sha1()
        for chunk in itertools.chain([head], chunks):
            file.write(size, chunk)
            digest.update(chunk)
            size += len(chunk)
    if size != seal.end - seal.tail_begin or (size and digest.digest() != seal.tail_sum):
        raise damaged
    return seal, partial(file.chunks, size)


def remove(store: BlobStore, token: str) -> None:
    store.remove(_path(token))


def _path(token: str) -> str:
    return f".seals-v1/{token}"
