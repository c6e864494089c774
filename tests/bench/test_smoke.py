"""The benchmarks still run, and still refuse a wrong answer. No figure is judged here."""

import importlib
import subprocess
import sys
from pathlib import Path

import pytest

from bench import harness, results
from bench.keyed_count import ceiling, job, on_brokers
from bench.keyed_count.gazette_app import Total
from gazette.message.uuids import OUTSIDE, format_stamp


@pytest.mark.parametrize(
    "run", sorted(harness.ROOT.glob("bench/*/run.py")), ids=lambda p: p.parent.name
)
def test_every_benchmark_loads(run):
    assert callable(importlib.import_module(f"bench.{run.parent.name}.run").main)


def test_the_command_saves_what_it_measured(tmp_path):
    flags = ["--repeats=2", "--scale=0.05", f"--results={tmp_path}"]
    subprocess.check_output([sys.executable, "-m", "bench", "allocator", *flags], cwd=harness.ROOT)
    [saved] = results.load(tmp_path)
    assert (saved.benchmark, saved.scale) == ("allocator", 0.05)
    assert len(saved.measures[0].values[results.OURS]) == 2


def test_the_keyed_count_runs_on_a_real_broker(tmp_path, monkeypatch):
    monkeypatch.setenv(harness.SCALE_VARIABLE, "0.002")
    prepared = job.prepare(tmp_path)
    assert len(prepared.lines.read_bytes().splitlines()) == prepared.messages == 2000
    assert on_brokers.ours(prepared, "PublishingCount") > 0


def test_wrong_counts_and_outputs_are_refused():
    twice = job.Job(Path(), 2, {"a": 2})
    for counts in ({}, {"a": 1}, {"a": 2, "b": 1}):
        with pytest.raises(harness.WrongResult):
            twice.rate("Peer", 1, counts)
    for totals in ([1], [2], [1, 1, 2], [1, 2, 3]):
        with pytest.raises(harness.WrongResult):
            twice.check_outputs("Peer", [Total("a", total) for total in totals])


def test_the_ceiling_does_drop_duplicates():
    def kept(*stamps):
        uuids = [format_stamp((1 << 60) + clock, who, OUTSIDE).decode() for who, clock in stamps]
        events = [ceiling.Event(uuid, "key", n, "") for n, uuid in enumerate(uuids)]
        return [event.n for event in ceiling.without_duplicates(events, clocks)]

    clocks = {}
    assert kept((1, 5), (2, 3), (1, 5), (1, 4), (1, 1 << 40)) == [0, 1, 4]
    assert kept((1, 6), (2, 4)) == [1]
