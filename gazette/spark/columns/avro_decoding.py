"""Avro frames to Arrow, by way of JSON lines, whose rules for names and defaults they share."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from gazette.message.frames import Frames
from gazette.message.framing.avro_frames import as_json
from gazette.message.framing.base import Invalid, decode_each
from gazette.spark.columns.json_decoding import BAD_VALUE, Decoder, each_of, with_lines


class AvroDecoder(Decoder):
    def __init__(self, lines: Decoder) -> None:
        self._lines = lines

    def decode(self, frames: Frames) -> pa.Table:
        return self._lines.decode(_as_lines(frames))

    def salvage(self, frame: Frames) -> dict[str, Any]:
        with contextlib.suppress(*BAD_VALUE):
            return self._lines.salvage(_as_lines(frame))
        return {}


def readable_lines(pieces: Iterable[Frames], *, strict: bool) -> Iterator[Frames]:
    for frames in pieces:
        for decoded in decode_each(frames, as_json, "the frame is not Avro"):
            if not isinstance(decoded, Invalid):
                yield with_lines(decoded.frames, decoded.messages)
            elif strict:
                raise decoded.error


def _as_lines(frames: Frames) -> Frames:
    return with_lines(frames, list(map(as_json, each_of(frames))))
