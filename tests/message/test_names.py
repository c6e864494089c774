"""A field whose name is outside ASCII is read by a process that has never written one."""

import dataclasses
import itertools
from typing import NotRequired, TypedDict

import attrs
import msgspec
import pytest

import gazette
from gazette.layers.packing import Packing
from gazette.store.encoding import decoder_of

_numbers = itertools.count()
KINDS = {
    "dataclass": lambda name: dataclasses.make_dataclass("Box", [(name, int, 0)]),
    "attrs": lambda name: attrs.make_class("Box", {name: attrs.field(type=int, default=0)}),
    "TypedDict": lambda name: TypedDict("Box", {name: NotRequired[int]}),
}
READERS = {
    "json": lambda kind, sent: gazette.Topic("t", kind).framing.decode_one(
        msgspec.json.encode(sent)
    ),
    "store": lambda kind, sent: decoder_of(list[kind]).decode(msgspec.msgpack.encode([sent]))[0],
    "layer": lambda kind, sent: Packing(kind, "a value").unpack(msgspec.msgpack.encode(sent)),
}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("kind", KINDS)
def test_the_field_keeps_its_value(kind, reader):
    # Two equal strings, so that encoding the one does nothing for the other.
    number = next(_numbers)
    declared, sent = f"größe{number}", f"größe{number}"

    box = READERS[reader](KINDS[kind](declared), {sent: 7})

    assert msgspec.to_builtins(box) == {sent: 7}
