"""Arrow to frames, split by partition. Values take the form that Client.publish gives them."""

import functools
import logging
import operator
import secrets
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gazette.errors import InvalidInput
from gazette.message.framing.avro_frames import AvroFrames
from gazette.message.partitions import Partitions
from gazette.message.record.binding import RecordCheck
from gazette.message.record.document import Schema
from gazette.message.record.schemas import choices, fields_of
from gazette.protocol.labels import FIXED_PROTOBUF, JSON_LINES
from gazette.spark.columns.formats import protobuf_class
from gazette.spark.columns.names import is_case_sensitive, respellings
from gazette.spark.write.placing import keys_of
from gazette.spark.write.protobuf_encoding import message_builder
from gazette.spark.write.target import Target

_log = logging.getLogger(__name__)

# JSON lines that the framing has yet to check, or else frames that it has made.
Encoded = bytes | list[bytes]


class Encoder:
    """For one task."""

    def __init__(self, target: Target) -> None:
        self.framing = target.framing()
        self._target = target
        self._partitions = Partitions(target.options.topic(), target.journals)
        self._fields = fields_of(target.schema)
        self._json = msgspec.json.Encoder()
        self._check: Callable[[bytes], bytes] = lambda lines: lines
        if (record := target.record) and record.schema and not record.tentative_schema:
            self._check = RecordCheck(target.options.topic().name, record).checked

    def encode(self, batch: pa.RecordBatch) -> Iterator[tuple[str, Encoded]]:
        """Each journal with its rows, which keep their order."""
        target = self._target
        if target.content_type == FIXED_PROTOBUF:
            rows, keys = self._messages(batch)
        else:
            rows, keys = self._rows(self._as_named(batch))
        if target.key:
            indexes = np.array(self._partitions.indexes_for_keys(keys), np.intp)
        else:
            first = secrets.randbelow(len(target.journals))
            indexes = np.arange(first, first + len(rows), dtype=np.intp) % len(target.journals)
        if len(target.journals) > 1:
            rows = list(map(rows.__getitem__, np.argsort(indexes, kind="stable").tolist()))
        begin = 0
        for index, count in enumerate(np.bincount(indexes).tolist()):
            if count:
                yield self._partitions.journals[index], self._frames(rows[begin : begin + count])
                begin += count

    def _messages(self, batch: pa.RecordBatch) -> tuple[list[Any], list[Any]]:
        kind, key = protobuf_class(self._target.options.message_type), self._target.key
        messages = list(map(message_builder(kind.DESCRIPTOR, batch.schema), batch.to_pylist()))
        # From the messages, as an enum's key is its number, and a missing column's its default.
        return messages, list(map(operator.attrgetter(*key), messages)) if key else []

    def _rows(self, batch: pa.RecordBatch) -> tuple[list[Any], list[Any]]:
        for name, column in zip(batch.schema.names, batch.columns, strict=True):
            _check_finite(name, column)
        key, is_given = self._target.key, self._target.is_key_given
        keys = keys_of(batch, key, self._fields, is_given=is_given) if key else []
        row = _row_class(tuple(batch.schema.names))
        return list(map(row, *map(_python_values, batch.columns))), keys

    def _frames(self, rows: list[Any]) -> Encoded:
        if self._target.content_type == FIXED_PROTOBUF:
            return list(map(self.framing.encode, rows))
        lines = self._json.encode_lines(rows)
        if self._target.content_type == JSON_LINES:
            return lines
        if isinstance(self.framing, AvroFrames):
            return list(map(self.framing.from_json, self._check(lines).splitlines()))
        # An empty cell would not be read as the default.
        defaults = {name: f["default"] for name, f in self._fields.items() if "default" in f}
        records = msgspec.json.Decoder().decode_lines(lines)
        return [self.framing.encode(defaults | record) for record in records]

    def _as_named(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """With its names spelt as those of the topic's fields."""
        given = pa.struct(list(batch.schema))
        named = _respelt(given, self._target.schema or {})
        if named == given:
            return batch
        if is_case_sensitive():
            before, after = next(p for p in zip(given, named, strict=True) if p[0] != p[1])
            text = (
                f"spark.sql.caseSensitive is set, and column {before.name} differs in the case of "
                f"a name from the topic's field {after.name!r}"
            )
            if {field.name for field in named}.intersection(self._target.key).difference(
                batch.schema.names
            ):
                raise InvalidInput(f"{text}, so the rows lack their key; rename it")
            _warn(f"{text}, so typed readers skip it")
            return batch
        columns = [c.view(field.type) for c, field in zip(batch.columns, named, strict=True)]
        return pa.RecordBatch.from_arrays(columns, schema=pa.schema(list(named)))


@functools.lru_cache(maxsize=1024)  # So that it is said once.
def _warn(text: str) -> None:
    _log.warning("%s", text)


@functools.lru_cache(maxsize=16)
def _row_class(columns: tuple[str, ...]) -> Any:
    # A column's name can be any text, so the fields have names of their own.
    names = {f"field_{i}": column for i, column in enumerate(columns)}
    return msgspec.defstruct("Row", list(names), rename=names, gc=False)


def _respelt(kind: pa.DataType, schema: Schema) -> pa.DataType:
    def within(field: pa.Field, keyword: str) -> pa.Field:
        inner: Schema = next((each[keyword] for each in choices(schema) if keyword in each), {})
        return field.with_type(_respelt(field.type, inner))

    if pa.types.is_map(kind):
        return pa.map_(kind.key_field, within(kind.item_field, "additionalProperties"))
    if pa.types.is_list(kind):
        return pa.list_(within(kind.value_field, "items"))
    if not pa.types.is_struct(kind):
        return kind
    fields = fields_of(schema)
    spelt = respellings((column.name for column in kind), fields)
    named = [column.with_name(spelt.get(column.name, column.name)) for column in kind]
    return pa.struct([c.with_type(_respelt(c.type, fields.get(c.name, {}))) for c in named])


def _python_values(column: pa.Array) -> list[Any]:
    values: list[Any]
    if _holds_map(column.type):  # Asking for dicts slows every other type down.
        values = column.to_pylist(maps_as_pydicts="strict")
    else:
        values = column.to_pylist()
    return values


def _holds_map(kind: pa.DataType) -> bool:
    children = (kind.field(i).type for i in range(kind.num_fields))
    return pa.types.is_map(kind) or any(map(_holds_map, children))


def _check_finite(name: str, values: pa.Array) -> None:
    """JSON has no NaN or infinity, and the encoder would write null in their place."""
    if pa.types.is_floating(values.type):
        if pc.any(pc.invert(pc.is_finite(values))).as_py():
            raise InvalidInput(f"column {name} has a NaN or an infinity, which JSON cannot hold")
    elif pa.types.is_struct(values.type):
        for child in values.flatten():
            _check_finite(name, child)
    elif pa.types.is_map(values.type):
        _check_finite(name, values.items)
    elif pa.types.is_list(values.type):
        _check_finite(name, values.flatten())
