from tests.chaos.cluster import BROKERS, ETCD_NODES
from tests.chaos.schedule import KINDS, plan, replication_of

SEEDS = range(200)
ENDINGS = ("kill", "lose-machine", "lose-zone", "freeze", "depose", "refuse", "delay-across-move")


def brokers_at_risk(episode):
    for fault in episode.faults:
        ends = {*fault.names, *fault.others}
        if fault.kind in ENDINGS:
            yield from BROKERS.keys() & fault.names
        elif fault.kind == "stall-then-lose-zone":
            yield from fault.others
        elif ends & set(ETCD_NODES):
            one = fault.others if set(fault.names) & set(ETCD_NODES) else fault.names
            yield from BROKERS.keys() & one


def test_a_seed_gives_one_schedule_however_long_it_runs():
    assert plan(1, 1, 3) == plan(1, 5, 3)[: len(plan(1, 1, 3))]
    assert plan(1, 1, 3) != plan(2, 1, 3)


def test_a_minute_holds_every_kind_of_fault():
    for seed in SEEDS:
        kinds = [{fault.kind for fault in episode.faults} for episode in plan(seed, 1, 3)]
        assert set.union(*kinds) == {*KINDS, "split"}, seed
        assert all("split" in each for each in kinds)


def test_no_episode_can_take_every_replica_of_a_journal():
    for seed in SEEDS:
        for episode in plan(seed, 2, 3):
            at_risk = set(brokers_at_risk(episode))
            assert len({BROKERS[name] for name in at_risk}) <= 1
            if any(f.kind == "restart" and f.names[0] in BROKERS for f in episode.faults):
                assert not at_risk
            if episode.outlasted:
                assert len(BROKERS) - len(at_risk) >= replication_of(seed)
