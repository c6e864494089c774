from gazette.allocator.state import ClusterState
from gazette.etcd.operations import KeyValue
from gazette.protocol import broker_pb2 as pb
from tests.allocator.toy import ToyScheme
from tests.support.vectors import vector_cases


class JournalScheme(ToyScheme):
    def decode_item(self, id, raw):
        return pb.JournalSpec.FromString(raw)

    def decode_assignment(self, raw):
        return pb.Route.FromString(raw)


def test_the_keys_of_a_go_cluster_give_the_routes_that_it_stored():
    values = {}
    for row in vector_cases("etcd.jsonl"):
        stamp = (row["create_revision"], row["mod_revision"], row["lease"])
        values[row["key"]] = KeyValue(row["key"], bytes.fromhex(row["value_hex"]), *stamp)
    state = ClusterState("/gazette/cluster", JournalScheme())
    assert state.apply(values) == set(state.items)
    assert state.leader().id == ("zone-a", "broker-1")

    keys = {state.member_key(*member) for member in state.members}
    for name in state.items:
        route, assignments = state.route_of(name), state.assignments_of(name)
        assert list(route.endpoints) == [state.members[a.member_id].endpoint for a in assignments]
        route.ClearField("endpoints")
        assert all(a.value == route for a in assignments)
        keys.add(state.item_key(name))
        keys.update(state.assignment_key(name, a.member_id, a.slot) for a in assignments)
    assert keys == set(values)
