"""The benchmarks' arithmetic and verdicts, on made-up figures."""

import pytest
from click.testing import CliRunner

from bench import go, report, results, table
from bench.harness import Absent
from bench.report import OURS, at_least, at_most


def measure(unit, runs, *targets):
    report.record("Work", unit, runs, *targets)
    [recorded] = report.take_recorded()
    return recorded


def test_systems_take_turns_and_an_absent_one_is_asked_once():
    calls = []

    def system(name):
        def run():
            calls.append(name)
            if name == "c":
                raise Absent("not installed")
            return len(calls)

        return run

    runs = report.in_turn(3, {name: system(name) for name in "abc"})
    assert "".join(calls) == "abcbaab"
    assert (runs["a"], runs["b"], str(runs["c"])) == ([1, 5, 6], [2, 4, 7], "not installed")


def test_a_target_is_judged_by_the_median_of_each_rounds_ratio():
    found = measure("MB/s", {OURS: [10, 20, 90], "Peer": [10, 2, 45]})
    assert found.judged(at_least(2, of="Peer")) == [1, 10, 2]
    assert [found.holds(at_least(bound, of="Peer")) for bound in (2, 2.1)] == [True, False]
    assert [found.holds(at_most(bound)) for bound in (20, 19)] == [True, False]


def test_a_target_on_a_system_that_was_not_run_is_refused():
    with pytest.raises(ValueError, match="Typo"):
        measure("s", {OURS: [1]}, at_most(1, of="Typo"))


def test_saved_results_print_as_markdown(tmp_path):
    runs = {OURS: [1234, 2345, 3456], "Peer": [1000] * 3, "Other": Absent("a | b")}
    found = measure("MB/s", runs, at_least(3, of="Peer"), at_least(1, of="Other"))
    results.save(tmp_path, results.Result("one", "A machine", 0.5, [found]))
    printed = CliRunner().invoke(table.main, ["--results", str(tmp_path)]).output
    lines = [" ".join(line.split()) for line in printed.splitlines()]
    assert "| Work [scale 0.5] | Gazette / Peer | 2.35 (1.23 to 3.46) | ≥ 3 | MISSED |" in lines
    assert "| | Gazette / Other | skipped | ≥ 1 | not judged |" in lines
    assert r"| | Other | skipped: a \| b |" in lines


def test_missing_results_name_the_command_that_makes_them(tmp_path):
    done = CliRunner().invoke(table.main, ["--results", str(tmp_path), "timers"])
    assert done.exit_code == 1
    assert "run `python -m bench timers`" in done.output


def test_the_chart_shows_a_shorter_time_as_a_lead():
    chart = pytest.importorskip("bench.chart", reason="matplotlib is in the bench extra")
    targets = at_most(2, of="Peer"), at_least(20, system="Peer", of=OURS)
    leads = chart.leads(measure("s", {OURS: [1], "Peer": [4]}, *targets))
    assert list(leads) == [chart.Lead("Peer", [4], 0.5), chart.Lead("Peer", [4], 20)]


def test_go_is_absent_without_its_programs(monkeypatch, tmp_path):
    monkeypatch.setenv("GO_GAZETTE_BIN", str(tmp_path))
    with pytest.raises(Absent, match="holds no bench-driver"):
        go.require()
    monkeypatch.delenv("GO_GAZETTE_BIN")
    with pytest.raises(Absent, match="is not set"):
        go.require()
