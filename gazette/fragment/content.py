"""A stored fragment's content, decompressed and checked against its name."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from typing import IO

from gazette.errors import DataError, NotFound
from gazette.fragment import codecs
from gazette.fragment.names import Fragment
from gazette.fragment.verifying import HELD_IN_MEMORY, Verifier
from gazette.protocol import broker_pb2 as pb

# Stored bytes, and the codec that they arrive in.
Opened = tuple[IO[bytes], pb.CompressionCodec.ValueType]


def read_checked(
    fragment: Fragment,
    place: str,
    open_fragment: Callable[[], Opened],
    offset: int,
    end: int = 0,
    memory: int = HELD_IN_MEMORY,
) -> Generator[bytes, None, None]:
    """Yield the content from a journal offset on, to `end` if given, and no byte unchecked.

    Up to `memory` bytes await the check in memory. Raises DataError if the fragment is missing or
    damaged.
    """
    offset, end = max(offset, fragment.begin), min(end or fragment.end, fragment.end)
    with naming_harm(fragment, place):
        while offset < end:
            with (
                closing(Verifier(fragment, offset, end, memory)) as verifier,
                closing(_checked(fragment, open_fragment, verifier)) as pieces,
            ):
                for piece in pieces:
                    offset += len(piece)
                    yield piece


@contextmanager
def naming_harm(fragment: Fragment, place: str) -> Iterator[None]:
    """Adds the file and the remedy to the reason why a fragment cannot be read."""
    what = f"fragment {fragment.path} in {place}"
    advice = f"restore it from a backup, or give its bytes up and read from {fragment.end}"
    try:
        yield
    except NotFound as error:
        raise DataError(f"{what} is missing; {advice}") from error
    except DataError as error:
        raise DataError(f"{what} is damaged: {error}; {advice}") from error


def _checked(
    fragment: Fragment, open_fragment: Callable[[], Opened], verifier: Verifier
) -> Generator[bytes, None, None]:
    source, codec = open_fragment()
    with source:
        position = fragment.begin
        for chunk in codecs.decompress(codec, source):
            yield from verifier.feed(chunk[max(verifier.needs_from - position, 0) :])
            position += len(chunk)
            if verifier.needs_to <= position < fragment.end:
                break
    if position < verifier.needs_to:
        raise DataError(f"it holds {position - fragment.begin} bytes, not {fragment.length}")
    yield from verifier.finish()
