"""Dicts as the messages of a topic that has a class."""

import functools
import reprlib
from collections.abc import Callable, Mapping
from typing import Any

import msgspec
from google.protobuf import json_format

from gazette.errors import InvalidInput
from gazette.message.framing.base import UNENCODABLE
from gazette.message.framing.json_codecs import json_codec
from gazette.message.framing.non_finite import check_finite
from gazette.message.record.schemas import written_names
from gazette.message.scalars import plain_scalar
from gazette.message.topic import Topic

_ENCODER = msgspec.json.Encoder(enc_hook=plain_scalar)


class Converter:
    """A field goes by its attribute's name, or by the one that it has in a journal."""

    def __init__(self, topic: Topic[Any]) -> None:
        self._topic, shape = topic, topic.shape
        self._written = {name: name for name in shape.encoded_names}
        for attribute in set(shape.attributes or ()) - shape.encoded_names:
            self._written[attribute] = min(written_names(topic.type, attribute))
        self._keeps_extras = getattr(topic.type, "model_config", {}).get("extra") == "allow"
        self._build = self._builder()

    def names(self) -> Mapping[str, str]:
        """Each name that a dict may use, with the field's name in a journal."""
        return self._written

    def message_of(self, fields: Mapping[str, Any]) -> Any:
        try:
            if not self._keeps_extras:
                for name in fields.keys() - self._written.keys():  # It would be lost.
                    known = ", ".join(sorted(self._topic.shape.encoded_names))
                    raise ValueError(f"it has no field {name!r}, only {known}")
            return self._build({self._written.get(n, n): value for n, value in fields.items()})
        except (*UNENCODABLE, json_format.Error) as error:
            name = self._topic.shape.name
            raise InvalidInput(f"{reprlib.repr(fields)} is not a valid {name}: {error}") from None

    def _builder(self) -> Callable[[dict[str, Any]], Any]:
        kind, shape = self._topic.type, self._topic.shape
        if shape.library == "pydantic":
            import pydantic

            return functools.partial(pydantic.TypeAdapter(kind).validate_python, by_name=True)
        if shape.library == "protobuf":
            return lambda fields: json_format.Parse(_as_json(fields), kind())
        decode = json_codec(kind, shape).decode
        return lambda fields: decode(_as_json(fields))


def _as_json(fields: dict[str, Any]) -> bytes:
    if b"null" in (encoded := _ENCODER.encode(fields)):
        check_finite(fields)
    return encoded


@functools.lru_cache(maxsize=256)
def converter_for(topic: Topic[Any]) -> Converter:
    return Converter(topic)
