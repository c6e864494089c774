"""Streaming compression. No input, however crafted, decodes to a chunk above CHUNK_SIZE."""

from collections.abc import Iterable, Iterator
from typing import IO, cast

import cramjam
import zstandard
from zlib_ng import zlib_ng

from gazette.errors import DataError, InvalidInput
from gazette.protocol import broker_pb2 as pb

CHUNK_SIZE = 1 << 20

_GZIP_CODECS = (pb.GZIP, pb.GZIP_OFFLOAD_DECOMPRESSION)
_GZIP_WINDOW = 16 + zlib_ng.MAX_WBITS
# Brokers compress every byte that they take. zlib-ng's level 1 is little faster, and much larger.
_GZIP_LEVEL = 2
_SNAPPY_IDENTIFIER = b"\xff\x06\x00\x00sNaPpY"
_SNAPPY_BLOCK = 1 << 16
_BAD_STREAM: tuple[type[Exception], ...] = (
    cast(type[Exception], zlib_ng.error),  # Its stub declares an instance.
    zstandard.ZstdError,
    cramjam.DecompressionError,
)


def compress(codec: pb.CompressionCodec.ValueType, chunks: Iterable[bytes]) -> Iterator[bytes]:
    if codec == pb.NONE:
        yield from chunks
    elif codec in _GZIP_CODECS:
        gzip = zlib_ng.compressobj(_GZIP_LEVEL, wbits=_GZIP_WINDOW)
        yield from map(gzip.compress, chunks)
        yield gzip.flush()
    elif codec == pb.ZSTANDARD:
        zstd = zstandard.ZstdCompressor(write_checksum=True).compressobj()
        yield from map(zstd.compress, chunks)
        yield zstd.flush()
    elif codec == pb.SNAPPY:
        yield _SNAPPY_IDENTIFIER
        for chunk in chunks:
            yield bytes(cramjam.snappy.compress(chunk)).removeprefix(_SNAPPY_IDENTIFIER)
    else:
        raise InvalidInput(f"unknown compression codec {codec}")


def decompress(codec: pb.CompressionCodec.ValueType, source: IO[bytes]) -> Iterator[bytes]:
    """Yield non-empty chunks. Not every codec notices a cut, so callers check the length."""
    if codec == pb.NONE:
        chunks: Iterator[bytes] = iter(lambda: source.read(CHUNK_SIZE), b"")
    elif codec in _GZIP_CODECS:
        chunks = _gunzip(source)
    elif codec == pb.ZSTANDARD:
        chunks = _unzstd(source)
    elif codec == pb.SNAPPY:
        chunks = _unsnappy(source)
    else:
        raise InvalidInput(f"unknown compression codec {codec}")
    try:
        yield from filter(None, chunks)
    except _BAD_STREAM as error:
        raise DataError(f"it is not valid {pb.CompressionCodec.Name(codec)}: {error}") from error


def _gunzip(source: IO[bytes]) -> Iterator[bytes]:
    # The gzip module takes the GIL back every few kilobytes, and so crawls beside a busy loop.
    data = b""
    while data := data or source.read(CHUNK_SIZE):
        member = zlib_ng.decompressobj(_GZIP_WINDOW)  # Twice as fast as zlib.
        while not member.eof:
            chunk = member.decompress(data, CHUNK_SIZE)
            yield chunk
            data = member.unused_data if member.eof else member.unconsumed_tail
            if not (member.eof or data or chunk or (data := source.read(CHUNK_SIZE))):
                raise DataError("it ends inside a gzip member")


def _unzstd(source: IO[bytes]) -> Iterator[bytes]:
    reader = zstandard.ZstdDecompressor().stream_reader(source, read_across_frames=True)
    return iter(lambda: reader.read(CHUNK_SIZE), b"")


def _unsnappy(source: IO[bytes]) -> Iterator[bytes]:
    if source.read(len(_SNAPPY_IDENTIFIER)) != _SNAPPY_IDENTIFIER:
        raise DataError("it lacks the identifier of Snappy's framing format")
    while True:
        frames = [_SNAPPY_IDENTIFIER]
        for _ in range(CHUNK_SIZE // _SNAPPY_BLOCK):
            if not (head := source.read(4)):
                break
            size = int.from_bytes(head[1:], "little")
            if size > 2 * _SNAPPY_BLOCK:
                raise DataError(f"it has a Snappy block of {size:,} bytes")
            frames.append(head + source.read(size))
        if len(frames) == 1:
            return
        yield bytes(cramjam.snappy.decompress(b"".join(frames)))
