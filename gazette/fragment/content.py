"""A stored fragment's content, decompressed and checked against its name."""

import hashlib
from collections.abc import Callable, Generator, Iterator
from typing import IO

from gazette.errors import DataError, NotFound
from gazette.fragment import codecs
from gazette.fragment.names import Fragment
from gazette.protocol import broker_pb2 as pb

# Stored bytes, and the codec that they arrive in.
Opened = tuple[IO[bytes], pb.CompressionCodec.ValueType]


def read_checked(
    fragment: Fragment, place: str, open_fragment: Callable[[], Opened], offset: int
) -> Generator[bytes, None, None]:
    """Yield the content from a journal offset on. Raises DataError if it is missing or damaged."""
    what = f"fragment {fragment.path} in {place}"
    advice = f"restore it, or read from {fragment.end}"
    try:
        source, codec = open_fragment()
        with source:
            position = fragment.begin
            for chunk in _checked(fragment, codecs.decompress(codec, source)):
                if position + len(chunk) > offset:
                    yield chunk[max(offset - position, 0) :]
                position += len(chunk)
    except NotFound as error:
        raise DataError(f"{what} is missing; {advice}") from error
    except DataError as error:
        raise DataError(f"{what} is damaged: {error}; {advice}") from error


def _checked(fragment: Fragment, chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Holds back the last chunk until all is checked, so no reader finishes a damaged fragment."""
    digest, length, held = hashlib.sha1(), 0, b""
    for chunk in chunks:
        length += len(chunk)
        if length > fragment.length:
            raise DataError(f"it holds more than {fragment.length} bytes")
        if held:
            yield held
        digest.update(held := chunk)
    if length < fragment.length:
        raise DataError(f"it holds {length} bytes, not {fragment.length}")
    if digest.digest() != fragment.sum:
        raise DataError(f"its SHA-1 is {digest.hexdigest()}")
    yield held
