import gzip
import io
import random

import pytest

from gazette.errors import DataError
from gazette.fragment.codecs import CHUNK_SIZE, compress, decompress
from gazette.protocol import broker_pb2 as pb

CODECS = [pb.NONE, pb.GZIP, pb.ZSTANDARD, pb.SNAPPY, pb.GZIP_OFFLOAD_DECOMPRESSION]
each_codec = pytest.mark.parametrize("codec", CODECS, ids=pb.CompressionCodec.Name)


def packed(codec, *chunks):
    return b"".join(compress(codec, chunks))


@each_codec
def test_content_comes_back_whole_in_bounded_chunks(codec):
    content = [b"a", random.Random(1).randbytes(CHUNK_SIZE + 7), bytes(5 * CHUNK_SIZE)]
    chunks = list(decompress(codec, io.BytesIO(packed(codec, *content))))
    assert b"".join(chunks) == b"".join(content)
    assert all(0 < len(chunk) <= CHUNK_SIZE for chunk in chunks)


@each_codec
def test_several_members_read_as_one(codec):
    source = io.BytesIO(packed(codec, b"one ") + packed(codec) + packed(codec, b"two"))
    assert b"".join(decompress(codec, source)) == b"one two"


def test_our_gzip_is_everybody_s():
    assert gzip.decompress(packed(pb.GZIP, b"one ", b"two")) == b"one two"


def test_a_snappy_block_cannot_claim_more_memory_than_the_format_allows():
    source = io.BytesIO(packed(pb.SNAPPY) + b"\x00\xff\xff\xff")
    with pytest.raises(DataError, match="16,777,215 bytes"):
        list(decompress(pb.SNAPPY, source))
