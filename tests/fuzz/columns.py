"""The short cut from JSON lines to columns."""

import json

import pyarrow as pa

from gazette.message.frames import Frames
from gazette.message.framing.json_lines import JsonLines
from gazette.spark.columns.json_decoding import parse_at_once
from gazette.spark.columns.json_flat import cut_columns
from tests.fuzz.target import Target

SCHEMA = pa.schema(
    {"s": pa.string(), "n": pa.int64(), "x": pa.float64(), "b": pa.bool_(), "absent": pa.string()}
)
FRAMING = JsonLines(dict)


def frames_of(data):
    splitter = FRAMING.splitter("a/journal", 0)
    return Frames.join([splitter.push(data), splitter.finish()])


def check_flat_json(data):
    frames = frames_of(data)
    if not len(frames) or (table := cut_columns(frames, SCHEMA)) is None:
        return False
    assert repr(table.to_pylist()) == repr(parse_at_once(frames, SCHEMA).to_pylist())
    assert len([json.loads(line) for line in frames.data.splitlines()]) == len(table)
    return True


def seeds():
    yield b'{"s":"a","n":1,"x":0.5,"b":true,"c":"d"}\n{"s":"","n":-20,"x":3,"b":false,"c":""}\n'
    yield b'{"n":1}\n{"n":01}\n'


TARGETS = [Target("flat-json", check_flat_json, seeds, max_length=400)]
