"""Values from PostgreSQL's text to JSON. A snapshot and the stream both give the same text."""

import base64
import math
import re
from collections.abc import Callable
from typing import Any

import msgspec

from gazette.errors import DataError

Convert = Callable[[str], Any]

SETTINGS = {
    "DateStyle": "ISO, YMD",
    "IntervalStyle": "iso_8601",
    "TimeZone": "UTC",
    "bytea_output": "hex",
    "extra_float_digits": "3",
    "lc_monetary": "C",
}
"""What a session needs for its text to be as these functions expect."""

BYTEA = 17

_ARRAY_PART = re.compile(r'"((?:[^"\\]|\\.)*+)"|[{}]|[^{},"]+', re.DOTALL)
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_MOST_DIMENSIONS = 6
_COPY_ESCAPES = dict(zip("bfnrtv", "\b\f\n\r\t\v", strict=True))
_ALL_NEGATIVE = re.compile(r"P(T?-[\d.]+[A-Z])+")


def _float(text: str) -> float | str:
    """JSON has no number for NaN or an infinity."""
    return number if math.isfinite(number := float(text)) else text


def _timestamp(text: str) -> str:
    if not text[-1].isdigit():  # An infinity, or a year BC.
        return text
    return text.replace(" ", "T").replace("+00", "Z")


def _time_with_zone(text: str) -> str:
    return text + ":00" if text[-3] in "+-" else text


def _interval(text: str) -> str:
    return "-" + text.replace("-", "") if _ALL_NEGATIVE.fullmatch(text) else text


def _json(text: str) -> msgspec.Raw:
    """Not parsed, so numbers keep their digits. A line break in JSON is only white space."""
    return msgspec.Raw(text.replace("\n", " ").replace("\r", " ").strip().encode())


BUILT_IN: dict[int, Convert] = {
    16: lambda text: text == "t",
    BYTEA: lambda text: base64.b64encode(bytes.fromhex(text[2:])).decode(),
    20: int,
    21: int,
    23: int,
    26: int,
    114: _json,
    700: _float,
    701: _float,
    1114: _timestamp,
    1184: _timestamp,
    1186: _interval,
    1266: _time_with_zone,
    3802: _json,
}
"""By the type's OID. Any other stays text, as does `numeric`, which a float would round."""


def array_of(element: Convert) -> Convert:
    def convert(text: str) -> Any:
        lists: list[list[Any]] = [[]]
        # Bounds other than the usual come first, as in [0:1]={a,b}.
        for part in _ARRAY_PART.finditer(text, max(text.find("{"), 0)):
            if part[0] == "{" and len(lists) <= _MOST_DIMENSIONS:
                lists[-1].append(inner := [])  # type: ignore[var-annotated]
                lists.append(inner)
            elif len(lists) == 1 or part[0] == "{":
                break
            elif part[0] == "}":
                lists.pop()
            elif part[1] is not None:
                lists[-1].append(element(_ESCAPE.sub(r"\1", part[1])))
            else:
                lists[-1].append(None if part[0] == "NULL" else element(part[0]))
        if len(lists) != 1 or len(lists[0]) != 1:
            raise DataError(f"PostgreSQL sent an array that is damaged: {text[:80]!r}")
        return lists[0][0]

    return convert


def cells_of(line: bytes) -> list[str | None]:
    """Of a row in the text format of COPY."""
    return [
        cell if "\\" not in cell else None if cell == r"\N" else _ESCAPE.sub(_unescaped, cell)
        for cell in line[:-1].decode().split("\t")
    ]


def _unescaped(escape: re.Match[str]) -> str:
    return _COPY_ESCAPES.get(escape[1], escape[1])
