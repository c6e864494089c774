from google.protobuf.wrappers_pb2 import UInt64Value
from hypothesis import given
from hypothesis import strategies as st

from gazette.protocol.varints import read_varint, varint


@given(st.integers(1, 2**64 - 1))
def test_a_varint_is_what_the_library_writes(value):
    assert b"\x08" + varint(value) == UInt64Value(value=value).SerializeToString()


@given(st.integers(0, 2**35 - 1))
def test_a_varint_reads_back_unless_it_is_cut_off(value):
    raw = b"\x08" + varint(value)
    assert read_varint(raw + b"\xff", 1) == (value, len(raw))
    assert read_varint(raw[:-1], 1)[0] == -1


def test_a_long_varint_is_left_to_the_library():
    assert read_varint(varint(2**35), 0)[0] == -1
