"""The soak's instruments must be able to fail."""

import os
import random
import subprocess
import sys

import pytest

from tests.soak.counts import Counts
from tests.soak.judge import FLAT, drift, excesses, surge
from tests.soak.usage import MIB, Usage, measure

SAMPLES = 360
BASE = Usage(memory=150 * MIB, descriptors=60, threads=30, disk=2 * MIB)


def verdict(resource, shape):
    """`shape` gives the growth, in allowances, at each fraction of the run."""
    noise, unit = random.Random(1), getattr(FLAT, resource)
    extras = (unit * (shape(n / SAMPLES) + noise.uniform(-0.5, 0.5)) for n in range(SAMPLES))
    series = [BASE._replace(**{resource: getattr(BASE, resource) + extra}) for extra in extras]
    return excesses({"broker-0": drift(series)}, FLAT)


LEAKS = {
    "steady": lambda at: 3 * at,
    "one step": lambda at: 2 * (at > 0.6),
    "late": lambda at: 20 * max(0, at - 0.8),
    "under a sawtooth": lambda at: 3 * at + 5 * (at * 60 % 1),
}
HEALTHY = {
    "level": lambda at: 0,
    "warming up": lambda at: 30 * min(at, 0.3),
    "sawtooth": lambda at: 5 * (at * 60 % 1),
    "a spike at the end": lambda at: 50 * (at > 0.98),
    "shrinking": lambda at: -3 * at,
}


@pytest.mark.parametrize("resource", Usage._fields)
def test_every_leak_is_named_and_no_healthy_series_is(resource):
    for name, shape in LEAKS.items():
        [finding] = verdict(resource, shape)
        assert finding.startswith(f"broker-0: {resource} grew by"), name
    for name, shape in HEALTHY.items():
        assert not verdict(resource, shape), name


def test_too_short_a_run_is_not_passed():
    with pytest.raises(ValueError, match="too few"):
        drift([BASE] * 5)


def test_a_surge_counts_although_it_is_over():
    assert surge([BASE, BASE._replace(threads=90), BASE]) == Usage(0, 0, 60, 0)


LEAKER = """
import sys, tempfile, threading
print(flush=True), input()
memory = b"x" * (32 << 20)
files = [tempfile.TemporaryFile(buffering=0) for _ in range(20)]
files[0].write(memory[: 2 << 20])
with open(sys.argv[1], "wb") as named:
    named.write(memory[: 1 << 20])
for _ in range(5):
    threading.Thread(target=threading.Event().wait, daemon=True).start()
print(flush=True), input()
"""


@pytest.mark.skipif(not os.path.exists("/proc/self/fd"), reason="it reads Linux's /proc")
def test_what_a_real_process_leaks_is_measured(tmp_path):
    command = [sys.executable, "-S", "-c", LEAKER, tmp_path / "named"]
    with subprocess.Popen(command, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as leaker:
        samples = []
        for _ in range(2):
            leaker.stdout.readline()
            samples.append(measure(leaker.pid, tmp_path))
            leaker.stdin.write(b"\n")
    growth = surge(samples)
    assert growth[1:] == (20, 5, 3 * MIB)
    assert len(excesses({"leaker": growth}, FLAT)) == 4


@pytest.mark.parametrize(
    ("delivered", "counted", "finding"),
    [
        ([1, 2], 2, None),
        ([1], 2, "1 of 2 events never reached the ledger"),
        ([1, 2, 2], 2, "1 entries of the ledger are repeats, or of no event"),
        ([1, 2], 3, "tally counted 3 of 2 events"),
    ],
)
def test_an_event_that_is_lost_or_doubled_is_found(delivered, counted, finding):
    counts = Counts()
    counts.record("publish", ids=[1, 2])
    for id in delivered:
        counts.record("delivered", id=id)
    counts.record("answer", final=True, stage="tally", key="ann", count=counted)
    assert counts.findings(["tally"]) == ([finding] if finding else [])
