import pytest
from google.protobuf.message import DecodeError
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


@given(contents | st.just(bytes(20_000)), st.integers(0, 2**63 - 1), st.binary(max_size=3))
def test_replicated_content_is_understood_as_protobuf_understands_it(content, delta, trailer):
    def outcome(decode):
        try:
            found = decode(wire.replicate_request(delta, content) + trailer)
        except DecodeError:
            return None
        if isinstance(found, tuple):
            return pb.ReplicateRequest(content_delta=found[0], content=bytes(found[1]))
        return found

    assert outcome(wire.replicated) == outcome(pb.ReplicateRequest.FromString)
    if not trailer:
        assert outcome(wire.replicated) == pb.ReplicateRequest(content_delta=delta, content=content)


def test_content_beside_parameters_is_refused():
    with pytest.raises(InvalidInput, match="offset"):
        wire.append_content(pb.AppendRequest(content=b"x", offset=1).SerializeToString())
