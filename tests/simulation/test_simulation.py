"""Whole clusters of the product's own servers, on a virtual clock and a faulty network.

Real: brokers, links, consumers with JSON and SQLite stores, the allocator, the clients, and the
embedded etcd. Simulated: event loops, threads, clocks, chance, TCP, gRPC and the blob store.
Absent: HTTP, TLS, full buffers, the lease's keeper process, RocksDB, and etcd's consensus.
"""

import json
import os
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import pytest
from hypothesis import Phase, event, given, settings
from hypothesis import strategies as st

from tests.simulation.cluster import BROKERS
from tests.simulation.faults import KINDS, Fault
from tests.simulation.planted import BUGS

IS_LONG = os.environ.get("HYPOTHESIS_PROFILE") == "long"
SEEDS_TO_TRY = 12  # Any change to the product changes what a given seed does.

FAULTS = st.sampled_from(sorted(KINDS)).flatmap(
    lambda kind: st.builds(
        Fault,
        st.just(kind),
        st.sampled_from(KINDS[kind]),
        start_ms=st.sampled_from(range(0, 8000, 50)),
        length_ms=st.sampled_from(range(0, 7000, 100)),
    )
)
CONSUMERS_KILLED = [Fault("kill_at_commit", host, 0, 2000) for host in ("first1", "first2")]
OUTPUTS_REFUSED = Fault("full_disk", "firsts/part-000", 0, 2000)
FIRST_STAGE_LOST = [Fault("kill", host, 1900, 0) for host in ("first1", "first2")]
BROKERS_RESTARTED = [Fault("restart", host, 1000 * turn, 0) for turn, host in enumerate(BROKERS)]
CONSUMERS_DEPOSED = [Fault("depose", host, 0, 2500) for host in ("first1", "second1")] + [
    Fault("depose", host, 3000, 2500) for host in ("first2", "second2")
]
BROKERS_LOST = [Fault("cut_from_zone", "east1", 0, 5000), Fault("kill", "east1", 1500, 4000)]


@contextmanager
def simulator():
    command = [sys.executable, "-m", "tests.simulation"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], text=True, **pipes) as process:

        def run(seed, replication, faults, bug=""):
            print(line := json.dumps([seed, replication, faults, bug]), file=process.stdin)
            process.stdin.flush()
            outcome = json.loads(process.stdout.readline())
            return {**outcome, "replay": f"python -m tests.simulation '{line}'"}

        yield run


@pytest.fixture(scope="module")
def simulate():
    with simulator() as run:
        yield run


def assert_sound(outcome):
    assert not outcome["anomalies"], f"to see it happen: {outcome['replay']}"


@pytest.mark.timeout(3600 if IS_LONG else 300)
@settings(
    max_examples=200 if IS_LONG else 3,
    derandomize=not IS_LONG,
    phases=list(Phase) if IS_LONG else [Phase.generate],  # Shrinking takes hundreds of runs.
)
@given(st.integers(0, 2**32), st.sampled_from([2, 3]), st.lists(FAULTS, min_size=3, max_size=12))
def test_promises_hold_and_progress_resumes(simulate, seed, replication, faults):
    outcome = simulate(seed, replication, faults)
    assert_sound(outcome)
    for state in +Counter(outcome["reached"]):
        event(state)


def test_a_primary_that_dies_ahead_of_its_peers_leaves_no_hole(simulate):
    faults = [Fault("full_disk", host, 1500, 600) for host in ("east1", "east2")]
    faults += [Fault("store_outage", "client", 1500, 2100), Fault("lose_zone", "west1", 3500, 0)]
    for seed in range(SEEDS_TO_TRY):
        assert_sound(simulate(seed, 2, faults))


def test_a_seed_decides_the_whole_trace(simulate):
    faults = [Fault("lossy", "client", 0, 1000), Fault("lose_zone", "east1", 200, 500)]
    faults += [Fault("kill", "first1", 300, 0), Fault("restart", "second1", 0, 0)]
    assert_sound(first := simulate(1, 2, faults))
    with simulator() as in_another_interpreter:
        assert in_another_interpreter(1, 2, faults) == first
    assert simulate(1, 2, [])["trace"] != simulate(2, 2, [])["trace"]


@pytest.mark.parametrize(
    ("faults", "states"),
    [
        (CONSUMERS_DEPOSED, {"fail-overs", "fenced appends", "outputs rolled back"}),
        (
            [*BROKERS_LOST, Fault("lossy", "client", 0, 5000)],
            {"broken calls", "appends rolled back", "replicas that differed", "fragments pruned"},
        ),
    ],
    ids=["consumers", "brokers"],
)
def test_runs_reach_the_hard_states(simulate, faults, states):
    for seed in range(SEEDS_TO_TRY):
        assert_sound(outcome := simulate(seed, 2, faults))
        if not (states := states - set(+Counter(outcome["reached"]))):
            return
    pytest.fail(f"no run reached {states}")


EXPOSURES = {
    "acknowledge_before_replicas": ([], "not on every replica"),
    "commit_abandoned_appends": ([Fault("skew", "east1", 0, 3000)], "partial append"),
    "reveal_before_replicas": (BROKERS_LOST, "two contents"),
    "spools_never_stored": (BROKERS_RESTARTED, "no progress"),
    "no_fence": (CONSUMERS_DEPOSED, "deposed primary committed"),
    "ack_before_commit": (CONSUMERS_DEPOSED, "not exactly once"),
    "answer_before_commit": ([OUTPUTS_REFUSED, *FIRST_STAGE_LOST], "answer undone"),
    "commit_before_outputs": ([OUTPUTS_REFUSED, *CONSUMERS_KILLED], "not exactly once"),
    "acks_not_repeated": (CONSUMERS_KILLED, "not exactly once"),
}


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_caught(simulate, bug):
    faults, expected = EXPOSURES[bug]
    runs = (simulate(seed, 2, faults, bug) for seed in range(SEEDS_TO_TRY))
    assert any(found.startswith(expected) for run in runs for found in run["anomalies"])
