import pytest

from gazette.errors import InvalidInput
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.selectors import format_selector, matches, parse_selector
from tests.support.vectors import vector_cases


def triples(labels):
    return [[label.name, label.value, label.prefix] for label in labels.labels]


def labels_of(pairs):
    return pb.LabelSet(labels=[pb.Label(name=name, value=value) for name, value in pairs])


def cases(*, ok):
    found = [case for case in vector_cases("selectors.jsonl") if case["ok"] == ok]
    assert found
    return found


def test_refuses_what_go_refuses():
    for case in cases(ok=False):
        with pytest.raises(InvalidInput, match="selector"):
            parse_selector(case["selector"])


def test_parses_prints_and_matches_as_go_does():
    for case in cases(ok=True):
        selector = parse_selector(case["selector"])
        assert triples(selector.include) == case["include"], case["selector"]
        assert triples(selector.exclude) == case["exclude"], case["selector"]
        assert format_selector(selector) == case["string"]
        assert all(matches(selector, labels_of(pairs)) for pairs in case["match"]), case
        assert not any(matches(selector, labels_of(pairs)) for pairs in case["no_match"]), case
