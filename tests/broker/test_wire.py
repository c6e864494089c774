import pytest
from hypothesis import given
from hypothesis import strategies as st

from gazette.broker import wire
from gazette.errors import InvalidInput
from gazette.protocol import broker_pb2 as pb

contents = st.binary(max_size=200) | st.sampled_from([16383, 16384, 1 << 21]).map(bytes)


@given(contents, st.integers(0, 2**63 - 1))
def test_content_is_coded_as_protobuf_codes_it(content, offset):
    assert wire.append_content(pb.AppendRequest(content=content).SerializeToString()) == content
    decoded = pb.ReadResponse.FromString(wire.read_response(offset, content))
    assert decoded == pb.ReadResponse(offset=offset, content=content)


def test_content_beside_parameters_is_refused():
    with pytest.raises(InvalidInput, match="offset"):
        wire.append_content(pb.AppendRequest(content=b"x", offset=1).SerializeToString())
