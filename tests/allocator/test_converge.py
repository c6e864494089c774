"""The agenda, planner and solver together, against a model of etcd."""

from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from gazette.allocator.agenda import Agenda
from gazette.allocator.handover import Handover, awaited_handover
from gazette.allocator.solver import solve
from gazette.allocator.state import ClusterState
from gazette.etcd.operations import MAX_TXN_OPS, Delete, KeyValue, ModRevisionIs, Put
from tests.allocator.toy import READY, ToyScheme, process


class Cluster:
    def __init__(self):
        self.state = ClusterState("/r", ToyScheme())
        self.agenda = Agenda(self.state)
        self.values, self.revision, self.batches = {}, 1, 0

    def write(self, *ops):
        self.revision += 1
        changes = {}
        for op in ops:
            assert op.key not in changes, "etcd refuses a key given twice"
            old = self.values.pop(op.key, None)
            changes[op.key] = None
            if isinstance(op, Put):
                created = old.create_revision if old else self.revision
                kv = KeyValue(op.key, op.value, created, self.revision, op.lease)
                changes[op.key] = self.values[op.key] = kv
        self.agenda.note(self.state.apply(changes))

    def set_item(self, name, replication):
        key = self.state.item_key(name)
        self.write(Delete(key) if replication is None else Put(key, b"%d" % replication))

    def join(self, name, limit=1000, exiting=False):
        """The first letter of a name is its zone."""
        known = self.state.members.get((name[0], name))
        value = self.state.scheme.encode_member(process(name[0], name), limit, exiting)
        lease = known.lease if known else self.revision
        self.write(Put(self.state.member_key(name[0], name), value, lease))

    def kill(self, name):
        if member := self.state.members.get((name[0], name)):
            self.write(*(Delete(k) for k, kv in self.values.items() if kv.lease == member.lease))

    def assignments(self):
        return [
            a for item in sorted(self.state.item_ids()) for a in self.state.assignments_of(item)
        ]

    def catch_up(self, name=None):
        new = [a for a in self.assignments() if not a.value and name in (None, a.suffix)]
        self.write(*(Put(a.key, READY, a.lease) for a in new))
        return bool(new)

    def solve(self):
        if self.agenda.needs_solving:
            question = self.agenda.question()
            self.agenda.answer(question, solve(question.problem))

    def plan(self):
        leader = self.state.leader()
        return leader and self.agenda.next_batch(leader)

    def commit(self, batch, item_ids):
        assert max(len(batch.checks), len(batch.ops)) <= MAX_TXN_OPS
        if not all(map(self._holds, batch.checks)):
            self.agenda.note(item_ids)
            return False
        before = {item: self._ready(item) for item in self.state.items}
        self.write(*batch.ops)
        self.batches += bool(batch.ops)
        for item, ready in before.items():
            self._check_invariants(item, *ready)
        return True

    def settle(self, catching_up=True):
        for _ in range(200):
            self.solve()
            if planned := self.plan():
                assert self.commit(*planned), "a check failed against the very state it came from"
            elif not (catching_up and self.catch_up()):
                return
        raise AssertionError("the allocator never comes to rest")

    def slots(self, item):
        return {a.suffix: a.slot for a in self.state.assignments_of(item)}

    def primaries(self):
        return Counter(a.suffix for a in self.assignments() if a.slot == 0)

    def _holds(self, check):
        kv = self.values.get(check.key, KeyValue("", b"", 0, 0))
        found = kv.mod_revision if isinstance(check, ModRevisionIs) else kv.create_revision
        return found == check.revision

    def _ready(self, item):
        current = self.state.assignments_of(item)
        return {a.suffix for a in current}, {a.suffix for a in current if a.value}

    def _check_invariants(self, item, held_before, ready_before):
        current = self.state.assignments_of(item)
        assert len({a.slot for a in current}) == len({a.suffix for a in current}) == len(current)
        assert all(a.lease == self.state.members[a.member_id].lease for a in current)
        held, ready = self._ready(item)
        if held_before - held:
            assert len(ready) >= self.state.items[item].spec, "removed a replica that was needed"
        elif ready_before:
            assert ready


names = st.sampled_from(["a1", "a2", "b1", "b2", "c1"])
events = st.one_of(
    st.tuples(st.just("set_item"), st.sampled_from("pqrstu"), st.none() | st.integers(0, 3)),
    st.tuples(st.just("join"), names, st.sampled_from([2, 50]), st.booleans()),
    st.tuples(st.sampled_from(["kill", "catch_up", "join"]), names),
    st.tuples(st.sampled_from(["solve", "settle"])),
)


def cluster_of(members, items=0, replication=2):
    cluster = Cluster()
    for name in members:
        cluster.join(name)
    for n in range(items):
        cluster.set_item(f"i{n}", replication)
    cluster.settle()
    return cluster


@given(st.lists(st.tuples(events, st.none() | events), max_size=12))
def test_invariants_hold_whatever_races_the_leader_and_it_comes_to_rest(script):
    cluster = Cluster()
    cluster.join("a1")
    cluster.join("b1")
    for item, replication in zip("pqrs", (1, 2, 2, 3), strict=True):
        cluster.set_item(item, replication)
    cluster.settle()
    for (action, *arguments), race in script:
        getattr(cluster, action)(*arguments)
        if action != "kill":
            cluster.solve()
        planned = cluster.plan()
        if race and race[0] != "settle":  # Between a plan and its commit, unknown to the plan.
            getattr(cluster, race[0])(*race[1:])
        if planned:
            cluster.commit(*planned)

    for name in ("d1", "e1", "f1"):
        cluster.join(name)
    cluster.settle()
    state = cluster.state
    assert state.item_ids() == set(state.items)
    for item in state.items.values():
        assert sorted(cluster.slots(item.id).values()) == list(range(item.spec))
        zones = Counter(a.zone for a in state.assignments_of(item.id))
        assert max(zones.values(), default=0) <= max(item.spec - 1, 1)
    for member in state.members.values():
        assert len(state.assigned_to(*member.id)) <= member.effective_limit
        assert state.primary_counts[member.id] == cluster.primaries()[member.suffix]

    cluster.agenda, batches = Agenda(state), cluster.batches
    cluster.settle()
    assert cluster.batches == batches, "a new leader found something to change"


def test_new_items_get_even_primaries_in_few_transactions():
    cluster = cluster_of(["a1", "b1", "c1"], items=120, replication=3)
    assert cluster.primaries() == {"a1": 40, "b1": 40, "c1": 40}
    assert cluster.batches == 3


def test_primaries_even_out_once_a_second_member_has_caught_up():
    cluster = cluster_of(["a1"], items=5)
    cluster.join("b1")
    cluster.settle(catching_up=False)
    assert cluster.primaries() == {"a1": 5}

    cluster.catch_up()
    cluster.settle(catching_up=False)
    assert cluster.primaries() == {"a1": 3, "b1": 2}
    restarted = [(a.suffix, a.slot) for a in cluster.assignments() if not a.value]
    assert restarted == [("a1", 1)] * 2
    batches = cluster.batches
    cluster.settle()
    assert cluster.batches == batches


def test_a_new_leader_promotes_a_consistent_standby_before_any_solve():
    cluster = Cluster()
    for name in ("a1", "b1", "c1"):
        cluster.join(name)
    cluster.set_item("x", 3)
    cluster.settle(catching_up=False)
    cluster.catch_up("c1")
    cluster.kill("a1")
    cluster.agenda = Agenda(cluster.state)
    cluster.commit(*cluster.plan())
    assert cluster.slots("x") == {"c1": 0, "b1": 1}
    assert cluster.state.assigned_to("c", "c1")["x"].value == READY


def test_a_replaced_leader_commits_nothing():
    cluster = cluster_of(["a1", "b1"], items=1, replication=1)
    cluster.set_item("i0", None)
    cluster.join("a1", exiting=True)
    planned = cluster.plan()
    cluster.write(Delete(cluster.state.leader().key))
    assert planned[0].ops and not cluster.commit(*planned)


def test_an_exit_is_add_then_catch_up_then_remove():
    cluster = cluster_of(["a1"], items=1, replication=1)
    assert awaited_handover(cluster.state, ("a", "a1"))[0] == Handover.NOTHING
    cluster.join("b1")
    cluster.join("a1", exiting=True)
    cluster.settle(catching_up=False)
    assert cluster.slots("i0") == {"a1": 0, "b1": 1}
    assert awaited_handover(cluster.state, ("a", "a1")) == (Handover.REPLACEMENT, "i0")
    cluster.settle()
    assert cluster.slots("i0") == {"b1": 0}
    assert awaited_handover(cluster.state, ("a", "a1"))[0] == Handover.NOTHING


def test_a_member_that_cannot_be_replaced_waits_only_for_a_successor():
    cluster = cluster_of(["a1"], items=1)
    cluster.join("b1")
    cluster.join("a1", exiting=True)
    cluster.settle(catching_up=False)
    assert awaited_handover(cluster.state, ("a", "a1")) == (Handover.SUCCESSOR, "i0")
    cluster.settle()
    assert awaited_handover(cluster.state, ("a", "a1"))[0] == Handover.NOTHING


def test_an_item_waiting_for_room_is_placed_when_another_is_deleted():
    cluster = Cluster()
    cluster.join("a1", limit=1)
    cluster.set_item("z", 1)
    cluster.settle()
    cluster.set_item("x", 1)
    cluster.settle()
    assert (cluster.slots("x"), cluster.slots("z")) == ({}, {"a1": 0})
    cluster.set_item("z", None)
    cluster.settle()
    assert cluster.slots("x") == {"a1": 0}


def test_undecodable_values_are_ignored_and_block_nothing(caplog):
    cluster = cluster_of(["a1"], items=1, replication=1)
    state = cluster.state
    (assignment,), member = state.assignments_of("i0"), state.leader()
    cluster.write(
        Put(state.item_key("i0"), b"?"),
        Put(state.item_key("never-valid"), b"?"),
        Put(state.assignment_key("never-valid", member.id, 0), b"", member.lease),
        Put(assignment.key, b"?", member.lease),
        Put(member.key, b"\xff", member.lease),
        Put("/r/assign/no-slot", b""),
    )
    assert caplog.text.count("ignoring the value") == 5
    assert (state.items["i0"].spec, state.assignments_of("i0")[0].value) == (1, READY)
    cluster.join("b1")
    cluster.join("a1", exiting=True)
    cluster.settle()
    assert (cluster.slots("i0"), cluster.slots("never-valid")) == ({"b1": 0}, {"a1": 0})
