"""Makes the topic's messages out of rows, which are JSON objects."""

import functools
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec

from gazette.connectors.batch import Rejected
from gazette.connectors.postgres.cursor import Moment
from gazette.errors import InvalidInput
from gazette.message.framing.json_codecs import json_codec
from gazette.message.scalars import typed_scalar
from gazette.message.topic import Topic

ADDED_FIELDS = ("_op", "_deleted", "_at", "_lsn")

_YEAR_2000 = datetime(2000, 1, 1, tzinfo=UTC)
_UNFIT = (msgspec.DecodeError, ValueError, RecursionError)


class Messages:
    def __init__(self, topic: Topic[Any]) -> None:
        self._topic = topic
        shape = topic.shape
        self.wanted = None if shape.attributes is None else shape.encoded_names
        """The columns that the topic has room for, or None for all."""
        if self.wanted is not None and not self.wanted & {"_op", "_deleted"}:
            raise InvalidInput(
                f"a deleted row would look like any other {shape.name}; give that type the field "
                "`_deleted: bool = False`, or `_op: str`"
            )
        if topic.key is None and topic.partitions != 1:
            raise InvalidInput(
                f"topic {topic.name} has no key, so a row's changes would lose their order among "
                "its partitions; key it by the table's key"
            )
        self._codec = json_codec(topic.type, shape)
        self._decode: Callable[[bytes], Any] = self._codec.decode
        if shape.library == "msgspec":  # Not strict, so a numeric's text may fill a float.
            decoder = msgspec.json.Decoder(topic.type, strict=False, dec_hook=typed_scalar)
            self._decode = decoder.decode

    def check_columns(self, columns: dict[str, int], binary: list[str]) -> None:
        for name in columns.keys() & ADDED_FIELDS:
            raise InvalidInput(f"the column {name} has the name of a field that changes are given")
        if binary and self._topic.shape.library == "pydantic":
            fields = self._codec.schema().get("properties", {})
            for name in binary:
                if b'"format":"binary"' in msgspec.json.encode(fields.get(name)):
                    raise InvalidInput(
                        f"{self._topic.shape.name}.{name} would hold base64 in place of its bytes; "
                        'give the model val_json_bytes="base64" and ser_json_bytes="base64"'
                    )

    def of(self, row: bytes, op: str, moment: Moment) -> object:
        line = row[:-1] + _ending(op, moment)
        if self.wanted is None:
            return line
        try:
            return self._decode(line)
        except _UNFIT as error:
            return Rejected(line, error)

    def has_moved(self, key: tuple[str, ...], old: bytes, new: bytes) -> bool:
        """Whether two versions of a row, with the table's `key`, differ in the topic's."""
        names = self._topic.key if isinstance(self._topic.key, tuple) else (self._topic.key,)
        if (key_of := self._topic.key_of) is None or all(name in key for name in names):
            return False
        ending = _ending("update", Moment(0, 0))
        try:
            before, after = (key_of(self._decode(row[:-1] + ending)) for row in (old, new))
        except Exception:  # Such a version is refused when it is published, with the reason.
            return False
        return bool(before != after)


@functools.lru_cache(maxsize=8)
def _ending(op: str, moment: Moment) -> bytes:
    values = op, op == "delete", _YEAR_2000 + timedelta(microseconds=moment.time), moment.lsn
    return b"," + msgspec.json.encode(dict(zip(ADDED_FIELDS, values, strict=True)))[1:]
