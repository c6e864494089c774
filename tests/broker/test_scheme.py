import pytest

from gazette.allocator.state import ClusterState
from gazette.broker.scheme import JournalScheme
from gazette.errors import InvalidInput
from gazette.etcd.operations import KeyValue
from tests.broker.calls import spec_of
from tests.support.vectors import vector_cases


def test_go_s_cluster_decodes_as_consistent():
    scheme, cases = JournalScheme(9), vector_cases("etcd.jsonl")
    state = ClusterState("/gazette/cluster", scheme)
    state.apply(
        {c["key"]: KeyValue(c["key"], bytes.fromhex(c["value_hex"]), 1, 1, 0) for c in cases}
    )
    assignments = [state.assignments_of(journal) for journal in state.items]
    assert len(state.items) + len(state.members) + sum(map(len, assignments)) == len(cases)
    for item, held in zip(state.items.values(), assignments, strict=True):
        assert len(held) == scheme.replication(item.spec)
        assert scheme.is_consistent(held[0], held)
        assert len(held) == 1 or not scheme.is_consistent(held[0], held[:1])


@pytest.mark.parametrize("raw", [b"\xff", b"", spec_of("other/name").SerializeToString()])
def test_an_invalid_spec_is_not_taken(raw):
    with pytest.raises(InvalidInput):
        JournalScheme(9).decode_item("some/name", raw)
