"""JSON lines that all have the same flat fields in the same order, as one publisher writes them.

Their values lie between known runs of bytes, so columns can be cut out by the array, which is
faster than parsing. Whatever is not proved to be that simple is left to the parser.
"""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gazette.message.frames import Frames
from gazette.message.framing.json_splitter import windows

Places = NDArray[np.int64]

_FIELD = re.compile(rb'[{,]"([^"]*)":(?:("[^"]*")|[-.0-9]+|true|false)')
_QUOTE, _COLON, _SPACE, _MINUS, _ZERO = b'": -0'
_LONGEST_NUMBER = 40
_LEAST_LINES = 1000  # With fewer, the many calls cost more than they save.
_TYPES = (pa.string(), pa.int64(), pa.int32(), pa.float64(), pa.bool_())
_FLAGS = pa.array(["false", "true"])


class _Field(NamedTuple):
    name: str
    before: bytes  # All that lies between the previous value and this one.
    is_text: bool


class Cutter:
    """After a piece that it cannot cut, it passes over more and more of those that follow."""

    def __init__(self, schema: pa.Schema) -> None:
        self._schema = schema
        self._is_flat = len(schema) > 0 and all(f.type in _TYPES and f.nullable for f in schema)
        self._rest = self._next_rest = 0

    def cut(self, frames: Frames) -> pa.Table | None:
        if not self._is_flat or len(frames) < _LEAST_LINES:
            return None
        if self._rest:
            self._rest -= 1
            return None
        if (table := cut_columns(frames, self._schema)) is None:
            self._rest, self._next_rest = self._next_rest, min(2 * self._next_rest + 1, 64)
        else:
            self._next_rest = 0
        return table


def cut_columns(frames: Frames, schema: pa.Schema) -> pa.Table | None:
    """What the parser would give, or None. The columns must be nullable, and of _TYPES."""
    data, bounds = frames.data, frames.bounds
    if b"\\" in data or not (fields := _fields_of(data[: bounds[1]])):
        return None
    if (spans := _spans(frames, fields)) is None:
        return None
    columns = {}
    try:
        if not data.isascii():
            data.decode()
        for field, (begins, ends) in zip(fields, spans, strict=True):
            kind = schema.field(field.name).type if field.name in schema.names else None
            if field.is_text and kind is None:
                continue
            if kind is not None and field.is_text != (kind == pa.string()):
                return None
            values = _cut(data, begins, ends)
            columns[field.name] = values if field.is_text else _converted(values, kind)
    except ValueError:  # Which pyarrow's errors over values are too.
        return None
    arrays = [columns.get(each.name) or pa.nulls(len(frames), each.type) for each in schema]
    return pa.Table.from_arrays(arrays, schema=schema)


def _fields_of(line: bytes) -> list[_Field]:
    """A guess, which _spans then holds this line to as well."""
    fields: list[_Field] = []
    end = 0
    while found := _FIELD.match(line, end):
        closing = b'"' * bool(fields and fields[-1].is_text) + (b"," if fields else b"{")
        before = b'%s"%s":%s' % (closing, found[1], b'"' * bool(found[2]))
        fields.append(_Field(found[1].decode(errors="replace"), before, bool(found[2])))
        end = found.end()
    is_whole = line[end:] == b"}\n" and len({field.name for field in fields}) == len(fields)
    return fields if is_whole else []


def _spans(frames: Frames, fields: list[_Field]) -> list[tuple[Places, Places]] | None:
    """Where each field's values begin and end, if the bytes around them are alike in every line."""
    count, octets = len(frames), np.frombuffer(frames.data, np.uint8)
    runs = [*(field.before for field in fields), b'"' * fields[-1].is_text + b"}\n"]
    # With this count, the runs have all the quotes and control characters, and no value any.
    swapped = octets ^ (_QUOTE ^ _SPACE)  # The quote is now next to the control characters.
    special = np.less_equal(swapped, _SPACE, out=swapped.view(bool))
    if np.count_nonzero(special) != count * (b"".join(runs).count(b'"') + 1):
        return None
    colons = np.flatnonzero(octets == _COLON)
    if len(colons) > count * len(fields):  # Some are in the text.
        colons = colons[octets.take(colons - 1) == _QUOTE]
    if len(colons) != count * len(fields):
        return None
    starts = [
        colons[index :: len(fields)] - field.before.rindex(b":")
        for index, field in enumerate(fields)
    ]
    starts.append(frames.bounds[1:] - len(runs[-1]))
    spans = [(starts[i] + len(runs[i]), starts[i + 1]) for i in range(len(fields))]
    if (starts[0] != frames.bounds[:-1]).any() or any((a > b).any() for a, b in spans):
        return None
    for run, places in zip(runs, starts, strict=True):
        if windows(frames.data, len(run))[places].tobytes() != run * count:
            return None
    return spans


def _cut(data: bytes, begins: Places, ends: Places) -> pa.Array:
    """Takes every second of the values and the stretches between them."""
    edges = np.empty(2 * len(begins), np.int32)
    edges[::2], edges[1::2] = begins, ends
    buffers = [None, pa.py_buffer(edges), pa.py_buffer(data)]
    both = pa.Array.from_buffers(pa.string(), len(edges) - 1, buffers)
    return pc.take(both, np.arange(0, len(edges), 2, dtype=np.int32), boundscheck=False)


def _converted(values: pa.Array, kind: pa.DataType | None) -> pa.Array:
    """Also without a kind, as a field that is not wanted must still be JSON. Raises ValueError."""
    if kind == pa.bool_() or (kind is None and values[0] in _FLAGS):
        if (flags := pc.index_in(values, _FLAGS)).null_count:
            raise ValueError("expected true or false")
        return flags.cast(pa.bool_())
    # The cast takes more than JSON does, such as 007, .5 and nan.
    bounds = np.frombuffer(values.buffers()[1], np.int32, len(values) + 1)
    text = values.buffers()[2][: bounds[-1]].to_pybytes()
    if text.translate(None, b"-.0123456789") or np.diff(bounds).max() > _LONGEST_NUMBER:
        raise ValueError("expected a plain number")
    numbers = values.cast(kind or pa.float64())
    octets = np.frombuffer(text + b" ", np.uint8)
    firsts = bounds[:-1] + (octets.take(bounds[:-1]) == _MINUS)
    leading = octets.take(firsts)
    is_padded = (leading == _ZERO) & (octets.take(firsts + 1) >= _ZERO) & (firsts + 1 < bounds[1:])
    if (is_padded | (leading < _ZERO) | (octets.take(bounds[1:] - 1) < _ZERO)).any():
        raise ValueError("expected a plain number")
    return numbers
