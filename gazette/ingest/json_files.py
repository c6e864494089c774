"""Cuts JSON lines, arrays and runs of objects into records, in bounded memory."""

import codecs
import contextlib
import itertools
import json
import re
from collections.abc import Iterator

import msgspec

from gazette.errors import InvalidInput
from gazette.ingest.rows import Reading, Rows
from gazette.ingest.streams import count_braced, count_lines, whole_lines
from gazette.message.frames import MAX_FRAME_BYTES

_SPACE = re.compile(r"[ \t\r\n]*+")
_LINE_BREAK = re.compile(rb"[\r\n]\s*+")  # No string holds one.
_SCANNER = json.JSONDecoder(parse_int=str, parse_float=str)
_ELEMENTS = msgspec.json.Decoder(list[msgspec.Raw])


def read_json(blocks: Iterator[bytes], *, by_line: bool) -> Reading:
    """Only in JSON lines can a reader go on after a record that is not JSON."""
    first = next(blocks, b"")
    blocks = itertools.chain([first], blocks)
    opening = first.lstrip().partition(b"\n")[0].strip()
    # An object that is spread over lines leaves its first one open.
    is_spread = opening == b"{" or not (by_line or opening.endswith(b"}"))
    if opening.startswith(b"[") or is_spread:
        return Reading(_Values().read(blocks), "record")
    return Reading(_lines(blocks), "line")


def _lines(blocks: Iterator[bytes]) -> Iterator[Rows]:
    done = 0
    for block in whole_lines(blocks):
        if b"\r" in block:
            block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        places = range(done + 1, done + 1 + count_lines(block))
        done += len(places)
        if count_braced(block) == len(places):
            yield Rows(block, places)
        else:
            lines = (line.removeprefix(codecs.BOM_UTF8).strip() for line in block.splitlines())
            kept = {place: line + b"\n" for place, line in zip(places, lines, strict=True) if line}
            yield Rows(b"".join(kept.values()), list(kept))


class _Values:
    """The elements of arrays, and whatever values stand outside one."""

    def __init__(self) -> None:
        self._rest = b""
        self._lines = 0  # Before `_rest`.
        self._in_array = False
        self._last = ""  # What an array's latest token was: "[", "," or "value".

    def read(self, blocks: Iterator[bytes]) -> Iterator[Rows]:
        done = 0
        for block in itertools.chain(filter(None, blocks), [b""]):
            self._rest += block
            values = self._take(is_final=not block)
            lines = b"\0".join([*values, b""])  # JSON holds no zero byte.
            lines = _LINE_BREAK.sub(b"", lines).replace(b"\0", b"\n")
            yield Rows(lines, range(done + 1, done + 1 + len(values)))
            done += len(values)
        if self._in_array:
            raise InvalidInput("it ends before its array does, so it is cut short")

    def _take(self, is_final: bool) -> list[bytes]:
        text = self._rest.decode("latin-1")  # Keeps positions.
        values: list[bytes] = []
        at, may_leap = 0, True
        while (at := _SPACE.match(text, at).end()) < len(text):  # type: ignore[union-attr]
            if self._pass_punctuation(text, at):
                at += 1
                continue
            if self._in_array and may_leap:
                may_leap = False
                # If this parses, the brace closes an element, and all before it is had at once.
                stop = text.rfind("},", at) + 1
                with contextlib.suppress(msgspec.DecodeError, RecursionError):
                    if stop:
                        values += map(bytes, _ELEMENTS.decode(b"[%s]" % self._rest[at:stop]))
                        at, self._last = stop, "value"
                        continue
            try:
                stop = _SCANNER.raw_decode(text, at)[1]
            except json.JSONDecodeError as error:
                if is_final or len(text) - at > MAX_FRAME_BYTES:
                    raise self._broken(error.pos, error.msg) from None
                break
            except RecursionError:
                raise self._broken(at, "it is nested too deeply") from None
            if stop == len(text) and not is_final:  # A number may go on.
                break
            values.append(self._rest[at:stop])
            at, self._last = stop, "value"
        self._lines += text.count("\n", 0, at)
        self._rest = self._rest[at:]
        return values

    def _pass_punctuation(self, text: str, at: int) -> bool:
        if not self._in_array:
            self._in_array, self._last = text[at] == "[", "["
            return self._in_array
        if text[at] == "]" and self._last != ",":
            self._in_array = False
            return True
        if self._last != "value":
            return False
        if text[at] != ",":
            raise self._broken(at, "a comma or a closing bracket is missing")
        self._last = ","
        return True

    def _broken(self, at: int, cause: str) -> InvalidInput:
        line = self._lines + self._rest.count(b"\n", 0, at) + 1
        near = self._rest[max(at - 20, 0) : at + 20].decode(errors="ignore")
        return InvalidInput(f"line {line} is not JSON, near {near!r}: {cause}")
