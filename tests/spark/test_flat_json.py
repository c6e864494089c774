"""Cutting columns out of lines gives just what parsing them does, or declines."""

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gazette.spark.columns.json_flat import cut_columns
from tests.fuzz.columns import SCHEMA, check_flat_json, frames_of

LINE = b'{"uuid":"u","s":"%s","n":%s,"x":%s,"b":%s,"other":%s}\n'
USUAL = (b"text", b"12", b"-0.5", b"true", b"7")
ODD = [
    *(b"", b"0", b"-0", b"007", b"-01", b"0.0", b"00.5", b".5", b"-.5", b"5.", b"1.2.3", b"-"),
    *(b"+1", b"1e5", b"0x1f", b"nan", b"NaN", b"null", b"false", b"True", b"1 ", b"1-2", b"[1]"),
    *(b'"1"', b"9" * 19, b"9" * 400, b"0.1000000000000000055511151231257827", b'1,"n":2'),
    *(b":", b'":', b"\\n", b"\\", b"\t", b"\x7f", b"\xff", "é".encode(), b'a","n":1}', b"}\r"),
]


def test_the_usual_lines_are_cut():
    lines = LINE % USUAL + LINE % ("a: é,}".encode(), b"-3", b"2", b"false", b"0.25")
    assert cut_columns(frames_of(lines), SCHEMA).to_pylist() == [
        {"s": "text", "n": 12, "x": -0.5, "b": True, "absent": None},
        {"s": "a: é,}", "n": -3, "x": 2.0, "b": False, "absent": None},
    ]


def test_a_number_is_not_cut_to_fit_a_smaller_column():
    narrow = pa.schema([("n", pa.int32())])
    assert cut_columns(frames_of(b'{"n":2147483647}\n'), narrow)["n"].to_pylist() == [2**31 - 1]
    assert cut_columns(frames_of(b'{"n":2147483648}\n'), narrow) is None


@pytest.mark.parametrize("place", range(len(USUAL)))
def test_an_odd_value_is_cut_as_it_is_parsed_or_not_at_all(place):
    outcomes = set()
    for value in ODD:
        odd = LINE % (*USUAL[:place], value, *USUAL[place + 1 :])
        outcomes |= {check_flat_json(each) for each in (odd, LINE % USUAL + odd + LINE % USUAL)}
    assert outcomes == {True, False}


@settings(max_examples=300)
@given(
    st.lists(st.tuples(st.integers(0, 200), st.integers(0, 2), st.sampled_from(ODD)), max_size=3)
)
def test_damaged_lines_are_cut_as_they_are_parsed_or_not_at_all(edits):
    lines = bytearray(LINE % USUAL * 3)
    for at, length, text in edits:
        lines[at : at + length] = text
    check_flat_json(bytes(lines))
