import pytest
from google.protobuf.json_format import MessageToDict, ParseDict

from gazette.protocol import broker_pb2, consumer_pb2, recoverylog_pb2
from tests.support.vectors import vector_cases

MODULES = {"protocol": broker_pb2, "consumer": consumer_pb2, "recoverylog": recoverylog_pb2}


@pytest.fixture(params=MODULES)
def cases(request):
    found = [
        (getattr(MODULES[request.param], case["type"].partition(".")[2]), case)
        for case in vector_cases("wire.jsonl")
        if case["type"].startswith(f"{request.param}.")
    ]
    assert found
    return found


def test_decodes_what_go_encodes(cases):
    for kind, case in cases:
        decoded = kind.FromString(bytes.fromhex(case["hex"]))
        assert MessageToDict(decoded) == MessageToDict(ParseDict(case["json"], kind())), case


def test_encodes_the_bytes_that_go_encodes(cases):
    for kind, case in cases:
        message = ParseDict(case["json"], kind())
        if case.get("unordered_map"):
            assert message == kind.FromString(bytes.fromhex(case["hex"])), case
        else:
            assert message.SerializeToString().hex() == case["hex"], case
