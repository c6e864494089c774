"""Cuts a file or pipe into lines or fixed frames, as they arrive."""

import codecs
from collections.abc import Callable, Iterator
from typing import Any

from gazette.errors import InvalidInput

FIXED_HEADER_BYTES = 8
_FIXED_MAGIC = b"\x66\x33\x93\x36"
_BLOCK_BYTES = 1 << 20

# Gives the whole records at the start of some bytes. The flag says that no more bytes will come.
Split = Callable[[bytes, bool], list[bytes]]


def split_lines(data: bytes, final: bool) -> list[bytes]:
    *lines, rest = data.split(b"\n")
    return [line + b"\n" for line in ([*lines, rest] if final and rest else lines)]


def split_fixed(data: bytes, final: bool) -> list[bytes]:
    frames, at = [], 0
    while data.startswith(_FIXED_MAGIC, at):
        end = at + FIXED_HEADER_BYTES + int.from_bytes(data[at + 4 : at + 8], "little")
        if end > len(data):
            break
        frames.append(data[at:end])
        at = end
    return frames


def batches(file: Any, split: Split, name: str, max_bytes: int) -> Iterator[list[bytes]]:
    """Records with their framing. All that precede a bad one are yielded before its error."""
    unit = "line" if split is split_lines else "frame"
    rest, count, final = b"", 0, False
    while not final:
        block = file.read1(_BLOCK_BYTES)
        rest, final = rest + block, not block
        if unit == "line" and not count:
            if rest.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                raise InvalidInput(f"{name}: is UTF-16 text; save the file as UTF-8")
            rest = rest.removeprefix(codecs.BOM_UTF8)
        records = split(rest, final)
        fitting = next((i for i, r in enumerate(records) if len(r) > max_bytes), len(records))
        rest = rest[sum(map(len, records)) :]
        count += fitting
        if fitting:
            yield records[:fitting]
        place = f"{name}, {unit} {count + 1}"
        if fitting < len(records) or len(rest) > max_bytes:
            raise InvalidInput(f"{place}: is longer than the limit of {max_bytes:,} bytes")
        if unit == "frame" and not _FIXED_MAGIC.startswith(rest[:4]):
            raise InvalidInput(f"{place}: does not begin as a fixed frame does")
        if final and rest:
            raise InvalidInput(f"{place}: is cut short")
