from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gazette.allocator.standing import Standing, standing_of, with_standing
from gazette.allocator.state import ClusterState, Member
from gazette.allocator.succession import may_have_to_solve
from gazette.allocator.suspicion import still_replicated, survivors, watched_by
from gazette.etcd.operations import KeyValue, ModRevisionIs
from gazette.protocol import broker_pb2 as pb
from tests.allocator.toy import READY, ToyScheme


def member(number, zone, host, standing=Standing.WATCHED):
    endpoint = f"http://127.0.0.{host}:{8000 + number}"
    return Member(f"/{zone}#{number}", zone, str(number), endpoint, 1, False, 1, 1, 1, standing)


places = st.tuples(st.sampled_from("abc"), st.integers(1, 4), st.sampled_from(Standing))
clusters = st.lists(places, max_size=12).map(lambda of: [member(n, *p) for n, p in enumerate(of)])


def witnesses(members):
    watching = {each: watched_by(each.id, members) for each in members}
    return {each: {w for w in members if each in watching[w]} for each in members}


@given(clusters)
def test_a_member_has_a_few_witnesses_of_which_some_outlive_its_host_and_zone(members):
    for watched, found in witnesses(members).items():
        if watched.standing in (Standing.ALOOF, Standing.EXEMPT):
            assert not found
            continue
        able = {m for m in members if m.standing and m != watched}
        assert found <= able and min(2, len(able)) <= len(found) <= 4
        for place in (lambda m: m.zone, lambda m: m.endpoint.rpartition(":")[0]):
            elsewhere = {m for m in able if place(m) != place(watched)}
            assert bool(found & elsewhere) == bool(elsewhere)


@given(clusters, st.data())
def test_a_loss_takes_no_surviving_witness_off_a_member(members, data):
    left = [m for m in members if data.draw(st.booleans())]
    before = witnesses(members)
    for watched, found in witnesses(left).items():
        assert found >= before[watched] & set(left)


@pytest.mark.parametrize(
    ("value", "lease", "survives"), [(READY, 1, True), (b"", 1, False), (READY, 2, False)]
)
def test_a_survivor_has_synchronised_the_item_in_its_present_life(value, lease, survives):
    state, (suspect, other) = ClusterState("", ToyScheme()), (member(n, "a", 1) for n in (0, 1))
    state.members = {suspect.id: suspect, other.id: other}
    keys = [
        KeyValue("/items/x", b"2", 1, 1),
        KeyValue("/assign/x#a#0#0", READY, 1, 1, 1),
        KeyValue("/assign/x#a#1#1", value, 1, 1, lease),
    ]
    state.apply({kv.key: kv for kv in keys})
    assert survivors(state, suspect, lambda spec: True) == ([other] if survives else None)


@pytest.mark.parametrize(("surplus", "fits"), [(8, True), (9, False)])
def test_the_assignments_that_an_allocator_may_remove_next_are_always_named(surplus, fits):
    state, (suspect, other) = ClusterState("", ToyScheme()), (member(n, "a", 1) for n in (0, 1))
    state.members = {suspect.id: suspect, other.id: other}
    for item in range(200):
        keys = [KeyValue(f"/items/{item}", b"1" if item >= 200 - surplus else b"2", 1, 1)]
        keys += [KeyValue(f"/assign/{item}#a#{n}#{n}", READY, 1, 1, 1) for n in (0, 1)]
        state.apply({kv.key: kv for kv in keys})
    checks = still_replicated(state, 1, suspect, [other], bool, room=10)
    if fits:
        assert checks[2:] == [ModRevisionIs(f"/assign/{n}#a#1#1", 1) for n in range(192, 200)]
    else:
        assert checks is None


def test_an_endpoint_without_a_tcp_port_is_not_watched():
    ours = member(0, "a", 1)
    for endpoint in ("unix:///socket", "http://", "http://127.0.0.1:port", "http://[::1", ""):
        assert not watched_by(ours.id, [ours, replace(member(1, "a", 1), endpoint=endpoint)])


@given(st.integers(0, 2**32 - 1), st.booleans(), st.lists(st.sampled_from(list(Standing)[1:])))
def test_a_standing_changes_nothing_that_go_reads(limit, exiting, standings):
    spec = pb.BrokerSpec(process_spec={"endpoint": "x"}, journal_limit=limit, exiting=exiting)
    value = plain = spec.SerializeToString()
    assert standing_of(plain) == Standing.ALOOF
    for standing in standings:
        value = with_standing(value, standing)
        assert standing_of(value) == standing and len(value) == len(plain) + 3
        read = pb.BrokerSpec.FromString(value)
        read.DiscardUnknownFields()
        assert read == spec


def test_only_likely_heirs_with_a_choice_to_make_load_the_solver():
    def heirs(zones, replication):
        state = ClusterState("", ToyScheme())
        state.apply({"/items/x": KeyValue("/items/x", b"%d" % replication, 1, 1)})
        for age, zone in enumerate(zones):
            state.members[zone, str(age)] = replace(member(age, zone, 1), create_revision=age)
        return [int(each[1]) for each in state.members if may_have_to_solve(state, each)]

    assert heirs("aaabbbcc", 2) == [1, 3]
    assert heirs("aabb", 2) == [1]
    assert heirs("abcd", 3) == heirs("ab", 1) == heirs("a", 1) == []
