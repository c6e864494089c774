"""Knows a file by its bytes, whatever its name and its compression."""

import hashlib
import io
from collections.abc import Collection
from typing import IO, NamedTuple

from gazette.ingest.streams import content_of

_DIGEST_BYTES = 16
_HEAD_DIGEST_BYTES = 8
_LONGEST_HEAD = 1 << 16
_LINE_ENDS = (b"\n", b"\r")


class Content(NamedTuple):
    size: int
    digest: bytes


class Survey(NamedTuple):
    content: Content
    heads: list[bytes]
    """Digests of its first 1, 2, 4 and so on bytes. The last one of any file that it begins with
    is among them."""
    ends_within_a_line: bool
    """Never if it is compressed, as that would not have unpacked if it were unfinished."""


def survey(file: IO[bytes]) -> Survey:
    digest, size, head, tail = hashlib.sha256(), 0, b"", b""
    for block in content_of(file):
        digest.update(block)
        size += len(block)
        head += block[: _LONGEST_HEAD - len(head)]
        tail = (tail + block[-4:])[-4:]
    sizes = [1 << power for power in range(len(head).bit_length())]
    heads = [hashlib.sha256(head[:each]).digest()[:_HEAD_DIGEST_BYTES] for each in sizes]
    is_plain = file.seek(0, io.SEEK_END) == size
    is_open = is_plain and size > 0 and not tail.rstrip(b"\0").endswith(_LINE_ENDS)
    return Survey(Content(size, digest.digest()[:_DIGEST_BYTES]), heads, is_open)


def beginnings(file: IO[bytes], whole: Content, others: Collection[Content]) -> dict[Content, bool]:
    """Those of `others` that the file begins with, and whether it leaves their last line alone."""
    found = {whole: True}
    stops = sorted({each.size for each in others if 0 < each.size < whole.size}, reverse=True)
    digest, size, blocks, block = hashlib.sha256(), 0, content_of(file), b""
    while stops and (block := block or next(blocks, b"")):
        part, block = block[: stops[-1] - size], block[stops[-1] - size :]
        digest.update(part)
        if (size := size + len(part)) == stops[-1]:
            found[Content(stops.pop(), digest.digest()[:_DIGEST_BYTES])] = part.endswith(b"\n")
    return found
