"""What a quick check passes must be what a round trip would have passed."""

import enum
from datetime import date
from typing import Annotated, Any, Literal

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gazette.layers.cells import pack_values
from gazette.layers.flat import exactness_check
from gazette.message.values import pack_value
from gazette.store.encoding import decoder_of, encode


class Level(enum.IntEnum):
    LOW = 1


class Doubled(msgspec.Struct):
    n: int

    def __post_init__(self):
        self.n *= 2


PLAIN = [int, float, bool, str, bytes, int | None, int | float, str | None]
OTHERS = [Annotated[int, msgspec.Meta(ge=2)], Literal["a"], Level, Any, date | int, list[int]]
VALUES = [None, True, 1, -1, 1.0, "b", b"b", bytearray(b"b"), Level.LOW, date(2030, 1, 2), [1]]


@pytest.mark.parametrize("options", [{}, {"array_like": True, "tag": True}, {"rename": "upper"}])
def test_a_value_that_passes_comes_back_with_the_same_types(options):
    for declared in PLAIN + OTHERS:
        kind = msgspec.defstruct("One", [("field", declared)], **options)
        passed = list(filter(exactness_check(kind), map(kind, VALUES)))
        assert bool(passed) == (declared in PLAIN)
        for value in passed:
            assert repr(decoder_of(kind).decode(encode(value))) == repr(value)


def test_a_hook_or_an_odd_name_is_left_to_the_round_trip():
    odd = msgspec.defstruct("Odd", [("from", int)])
    assert not exactness_check(odd)(odd(1))
    assert not exactness_check(Doubled)(Doubled(1))


leaves = st.sampled_from([*VALUES[:7], Level.LOW, 1 << 63, 1 << 64, "\ud800", (1,), {1: 2}])


@given(st.lists(st.recursive(leaves, lambda inner: st.lists(inner, max_size=3), max_leaves=4)))
def test_values_are_packed_together_as_each_would_be_alone(values):
    assert pack_values(values) == list(map(pack_value, values))
