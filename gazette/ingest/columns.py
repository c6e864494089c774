"""Arrow's columns as JSON lines. Usual values never become Python objects."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gazette.errors import InvalidInput
from gazette.ingest.cells import Cells
from gazette.ingest.options import FileOptions
from gazette.ingest.rows import BadRow, Rows, field_names
from gazette.message.framing.base import UNENCODABLE
from gazette.message.framing.non_finite import check_finite
from gazette.message.record.document import Schema
from gazette.message.record.schemas import kinds_of
from gazette.message.scalars import plain_scalar

_ENCODER = msgspec.json.Encoder(enc_hook=plain_scalar)
_TEXT: Schema = {"type": "string"}


class JsonColumn(NamedTuple):
    name: str
    values: pa.Array
    """The JSON of each row, between `quote`s. Null leaves the field out."""
    quote: str = ""
    errors: Mapping[int, str] = {}


def of_cells(texts: pa.Array, cells: Cells) -> JsonColumn:
    if cells.is_text and _is_plain_text(texts, cells):
        return JsonColumn(cells.name, texts, cells.quote)
    odd = pc.invert(pc.match_substring_regex(texts, cells.usual)).fill_null(False)
    if not odd.true_count:
        return JsonColumn(cells.name, texts, cells.quote)
    indexes = pc.indices_nonzero(odd).to_pylist()
    json_of = functools.cache(cells.json_of)
    converted, errors = _each(texts.filter(odd).to_pylist(), indexes, json_of)
    quoted = pc.binary_join_element_wise(cells.quote, texts, cells.quote, "")
    return JsonColumn(cells.name, pc.replace_with_mask(quoted, odd, converted), "", errors)


def _is_plain_text(texts: pa.Array, cells: Cells) -> bool:
    """Whether every cell is usual, by a look at the bytes that is much faster than the pattern."""
    octets = np.frombuffer(texts.buffers()[2] or b"", np.uint8)
    if not len(octets) or octets.min() < ord(" "):
        return False
    if (octets == ord('"')).any() or (octets == ord("\\")).any():
        return False
    return not (cells.is_nullable and pc.min(pc.binary_length(texts)).as_py() == 0)


def as_rows(
    columns: Sequence[JsonColumn], places: Sequence[int], original: Callable[[int], bytes]
) -> Rows:
    parts: list[Any] = []
    for name, values, quote, _ in columns:
        piece = [f",{_ENCODER.encode(name).decode()}:{quote}", values, quote]
        if values.null_count:
            piece = [pc.binary_join_element_wise(*piece, "").fill_null("")]
        parts += piece
    if isinstance(parts[0], str):
        lines = pc.binary_join_element_wise("{" + parts[0][1:], *parts[1:], "}\n", "")
    else:
        fields = pc.ascii_ltrim(pc.binary_join_element_wise(*parts, ""), ",")
        lines = pc.binary_join_element_wise("{", fields, "}\n", "")
    errors = {at: (c.name, text) for c in reversed(columns) for at, text in c.errors.items()}
    bad = [
        BadRow(places[at], f"field {name!r}: {text}", name, original(places[at]))
        for at, (name, text) in errors.items()
    ]
    if bad:
        kept = np.delete(np.arange(len(places)), list(errors))
        lines, places = lines.take(kept), np.asarray(places)[kept].tolist()
    size = pc.sum(pc.binary_length(lines)).as_py()
    return Rows(lines.buffers()[2][:size].to_pybytes() if size else b"", places, bad, original)


def rows_of_batch(
    batch: pa.RecordBatch, fields: Mapping[str, Schema], options: FileOptions, done: int
) -> Rows:
    """Of Parquet, after `done` earlier rows."""
    names = field_names(batch.schema.names, fields)
    check_distinct(names)

    def original(place: int) -> bytes:
        values = (column.slice(place - done - 1, 1) for column in batch.columns)
        row = {name: python_values(each)[0] for name, each in zip(names, values, strict=True)}
        return msgspec.json.encode(row, enc_hook=str) + b"\n"

    columns = []
    for name, values in zip(names, batch.columns, strict=True):
        try:
            columns.append(_of_values(name, values, fields.get(name, {}), options))
        except (pa.ArrowException, ValueError, OverflowError, KeyError) as error:
            raise InvalidInput(f"the column {name!r} cannot be read: {error}") from None
    return as_rows(columns, range(done + 1, done + 1 + batch.num_rows), original)


def with_named_index(
    batches: Iterable[pa.RecordBatch], schema: pa.Schema, rows: int
) -> Iterator[Any]:
    """An index of pandas is a column just if it has a name. The table has so many `rows`."""
    unnamed = [name for name in schema.names if name.startswith("__index_level_")]
    # One that counts evenly, as ids often do, is only described. That outlasts a table's filter.
    ranges = {
        str(index["name"]): range(index["start"], index["stop"], index["step"])
        for index in (schema.pandas_metadata or {}).get("index_columns", ())
        if isinstance(index, dict) and index["name"] not in (None, *schema.names)
    }
    done = 0
    for batch in batches:
        for name, values in ranges.items():
            if len(values) == rows:
                batch = batch.append_column(name, pa.array(values[done : done + len(batch)]))
        done += len(batch)
        yield batch.drop_columns(unnamed)


def as_declared(values: pa.Array, field: Schema) -> pa.Array:
    """Undoes the types that tables use for want of a field's own. Raises ValueError."""
    kinds, kind = kinds_of(field) - {"null"}, values.type
    if kinds == {"date"} and pa.types.is_timestamp(kind):
        if pc.floor_temporal(values, unit="day").equals(values):
            return values.cast(pa.date32())
    elif kinds == {"string"} and "binary" in str(kind) and not pa.types.is_nested(kind):
        return values.cast(pa.string())  # JSON would have it in base64.
    elif kinds == {"integer"} and pa.types.is_floating(kind):  # As in pandas, if one is missing.
        if (pc.max(pc.abs(values)).as_py() or 0) >= 2 ** (
            np.finfo(f"f{kind.byte_width}").nmant + 1
        ):
            raise ValueError("floats this large have lost digits; use integers, as pandas' Int64")
        with contextlib.suppress(pa.ArrowInvalid):
            return values.cast(pa.int64())
    return values


def check_distinct(names: Sequence[str]) -> None:
    if not names:
        raise InvalidInput("it has no columns")
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise InvalidInput(f"two columns stand for the field {repeated!r}; rename one")


def _of_values(name: str, values: pa.Array, field: Schema, options: FileOptions) -> JsonColumn:
    kinds = kinds_of(field)
    if pa.types.is_dictionary(values.type):
        values = values.dictionary.cast(_plain(values.type.value_type)).take(values.indices)
    values = as_declared(values.cast(_plain(values.type)), field)
    if options.time_zone and pa.types.is_timestamp(values.type) and not values.type.tz:
        values = pc.assume_timezone(values, options.time_zone)
    if pa.types.is_string(values.type):
        cells = Cells(name, field, options)
        column = of_cells(values, Cells(name, _TEXT, options) if cells.is_text else cells)
    elif pa.types.is_integer(values.type) or pa.types.is_boolean(values.type):
        column = JsonColumn(name, values.cast(pa.string()))
    elif pa.types.is_floating(values.type) and pc.all(pc.is_finite(values)).as_py():
        texts = values.cast(pa.string())
        # Arrow writes 2.0 as 2, which suits the integers that pandas holds as floats.
        if "integer" not in kinds:
            texts = pc.replace_substring_regex(texts, r"^(-?[0-9]+)$", r"\1.0")
        column = JsonColumn(name, texts)
    else:
        texts, errors = _each(python_values(values), range(len(values)), _json_of)
        column = JsonColumn(name, texts, "", errors)
    if column.values.null_count and kinds & {"null", ""}:
        quoted = pc.binary_join_element_wise(column.quote, column.values, column.quote, "")
        column = column._replace(values=quoted.fill_null("null"), quote="")
    return column


def _plain(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_large_string(kind) or pa.types.is_string_view(kind):
        return pa.string()
    return kind


def python_values(values: pa.Array) -> list[Any]:
    options = {"maps_as_pydicts": "strict"} if "map<" in str(values.type) else {}
    return list(values.to_pylist(**options))


def _json_of(value: Any) -> str | None:
    if value is None:
        return None
    if b"null" in (encoded := _ENCODER.encode(value)):
        check_finite(value)
    return encoded.decode()


def _each(
    values: list[Any], indexes: Sequence[int], json_of: Callable[[Any], str | None]
) -> tuple[pa.Array, dict[int, str]]:
    converted, errors = [], {}
    for index, value in zip(indexes, values, strict=True):
        try:
            converted.append(json_of(value))
        except UNENCODABLE as error:
            converted.append(None)
            errors[index] = str(error).removesuffix(" - at `$`")
    return pa.array(converted, pa.string()), errors
