"""Messages to and from JSON, by whichever library their type belongs to."""

import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import msgspec

from gazette.errors import InvalidInput
from gazette.message.framing.non_finite import check_finite, may_hide_in
from gazette.message.framing.shapes import Shape
from gazette.message.scalars import plain_scalar, typed_scalar


class JsonCodec(NamedTuple):
    """Decoding checks the type, and raises msgspec's errors. `_lines` functions take a batch."""

    encode: Callable[[Any], bytes]
    encode_lines: Callable[[Sequence[Any]], bytes]
    decode: Callable[[bytes], Any]
    decode_lines: Callable[[bytes], list[Any]]
    schema: Callable[[], dict[str, Any]]
    convert: Callable[[Any], Any]
    """As decode, from plain values, among which may be NaN and infinity."""


def json_codec(message_type: Any, shape: Shape, uuid_names: Sequence[str] = ()) -> JsonCodec:
    if shape.library == "protobuf":
        raise InvalidInput(f"{shape.name} is a protobuf class; leave out content_type")
    if shape.library == "pydantic":
        return _Pydantic(message_type, uuid_names).codec()
    encoder = msgspec.json.Encoder(enc_hook=plain_scalar)
    decoder = msgspec.json.Decoder(message_type, dec_hook=typed_scalar)
    must_look = may_hide_in(msgspec.inspect.type_info(message_type))
    return JsonCodec(
        _only_finite(encoder.encode) if must_look else encoder.encode,
        _only_finite(encoder.encode_lines) if must_look else encoder.encode_lines,
        decoder.decode,
        decoder.decode_lines,
        lambda: msgspec.json.schema(message_type),
        lambda plain: msgspec.convert(plain, message_type, str_keys=True, dec_hook=typed_scalar),
    )


def _only_finite(encode: Callable[[Any], bytes]) -> Callable[[Any], bytes]:
    def checked(value: Any) -> bytes:
        if (encoded := encode(value)).find(b"null") >= 0:
            check_finite(value)
        return encoded

    return checked


class _Pydantic:
    def __init__(self, model: Any, uuid_names: Sequence[str]) -> None:
        import pydantic

        self._adapter = pydantic.TypeAdapter(model)
        self._invalid = pydantic.ValidationError
        self._uuid_names = uuid_names
        config = getattr(model, "model_config", None) or getattr(model, "__pydantic_config__", {})
        # Such a model would refuse the UUID, or keep it and write it a second time.
        self._minds_extras = config.get("extra") in ("allow", "forbid")
        self._nulls_nan = config.get("ser_json_inf_nan", "null") == "null"

    def codec(self) -> JsonCodec:
        return JsonCodec(
            self._encode,
            lambda messages: b"".join([self._encode(message) + b"\n" for message in messages]),
            self._decode,
            lambda lines: [self._decode(line) for line in lines.removesuffix(b"\n").split(b"\n")],
            lambda: self._adapter.json_schema(mode="serialization"),
            lambda plain: self._validate(json.dumps(plain).encode()),
        )

    def _encode(self, message: Any) -> bytes:
        for name in getattr(message, "__pydantic_extra__", None) or ():
            if name in self._uuid_names:
                raise ValueError(f"its extra field {name!r} is where the message UUID goes")
        line = self._adapter.dump_json(
            message, by_alias=True, round_trip=True, warnings="error", fallback=plain_scalar
        )
        if self._nulls_nan and b"null" in line:
            check_finite(self._adapter.dump_python(message, round_trip=True, warnings=False))
        return line

    def _decode(self, line: bytes) -> Any:
        if self._minds_extras:
            fields = msgspec.json.decode(line, type=dict[str, msgspec.Raw])
            line = msgspec.json.encode(
                {n: v for n, v in fields.items() if n not in self._uuid_names}
            )
        return self._validate(line)

    def _validate(self, line: bytes) -> Any:
        try:
            return self._adapter.validate_json(line, by_alias=True, by_name=True)
        except self._invalid as error:
            first = error.errors()[0]
            place = "".join(f".{part}" for part in first["loc"])
            raise msgspec.ValidationError(f"{first['msg']} - at `${place}`") from None
