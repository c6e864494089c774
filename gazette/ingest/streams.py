"""A file's bytes, decompressed, and as UTF-8 in blocks."""

import bz2
import codecs
import gzip
import io
import lzma
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np

from gazette.errors import InvalidInput
from gazette.ingest.options import FileOptions
from gazette.message.frames import MAX_FRAME_BYTES
from gazette.message.framing.base import TOO_LONG

BLOCK_BYTES = 1 << 20


class _Borrowed(io.RawIOBase):
    """pyarrow closes the file that it is given."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        return self._file.read(size)


def _open_zstd(file: IO[bytes]) -> Any:
    import pyarrow as pa  # zstandard's reader takes a file that is cut short for a whole one.

    return pa.CompressedInputStream(_Borrowed(file), "zstd")


_BY_SIGNATURE: dict[bytes | tuple[bytes, ...], Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\x28\xb5\x2f\xfd": _open_zstd,
    tuple(b"BZh%d1AY&SY" % level for level in range(1, 10)): bz2.open,
    b"\xfd7zXZ\0": lzma.open,
}


def content_of(file: IO[bytes]) -> Iterator[bytes]:
    """The whole of a seekable file, decompressed if it is gzip, zstd, bzip2 or xz."""
    file.seek(0)
    head = file.read(10)
    file.seek(0)
    opener = next((each for sign, each in _BY_SIGNATURE.items() if head.startswith(sign)), None)
    stream = opener(file) if opener else file
    try:
        while block := stream.read(BLOCK_BYTES):
            yield block
    except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
        raise InvalidInput(f"it is damaged or cut short: {error}") from None


def as_utf8(blocks: Iterator[bytes], options: FileOptions) -> Iterator[bytes]:
    """Whole characters, without a leading byte order mark."""
    decoder = codecs.getincrementaldecoder("utf-8" if options.is_utf8 else options.encoding)()
    lines, is_first = 0, True
    try:
        for block in blocks:
            if not (options.is_utf8 and block.isascii() and not decoder.getstate()[0]):
                block = decoder.decode(block).encode()
            if is_first and b"\0" in block[:4]:  # UTF-16 without its mark.
                raise UnicodeError
            yield block.removeprefix(codecs.BOM_UTF8) if is_first else block
            lines, is_first = lines + count_lines(block), False
        decoder.decode(b"", True)
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):
            lines += error.object[: error.start].count(b"\n")
        raise InvalidInput(
            f"line {lines + 1} is not {options.encoding} text; name its encoding, as in "
            f"{options.flag('encoding', 'cp1252')} or {options.flag('encoding', 'utf-16')}"
        ) from None


def count_lines(data: bytes) -> int:
    """Several times as fast as bytes.count."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))


def count_braced(lines: bytes) -> int:
    """How many whole lines open and close with a brace."""
    octets = np.frombuffer(lines, np.uint8)
    ends = np.flatnonzero(octets == ord("\n"))
    starts = np.append(0, ends + 1)[:-1]
    return int(np.count_nonzero((octets[starts] == ord("{")) & (octets[ends - 1] == ord("}"))))


def whole_lines(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """The same bytes, cut at line ends. The last line gets one if it has none."""
    rest = b""
    for block in blocks:
        rest += block
        if stop := rest.rfind(b"\n") + 1 or rest.rfind(b"\r", 0, -1) + 1:
            yield rest[:stop]
            rest = rest[stop:]
        if len(rest) > MAX_FRAME_BYTES:
            raise InvalidInput(f"the line that begins {rest[:40]!r} is {TOO_LONG}")
    if rest:
        yield rest + b"\n"
