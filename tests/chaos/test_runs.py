"""A minute of faults, and one of the planted bugs, through the command itself."""

import contextlib
import os
import re
import signal
import subprocess
import sys

import psutil
import pytest

from tests.chaos.bugs import BUGS
from tests.chaos.processes import ROOT
from tests.chaos.schedule import KINDS
from tests.support.waiting import wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and prlimit")


@contextlib.contextmanager
def chaos(*arguments):
    command = [sys.executable, "-m", "tests.chaos", *arguments]
    with subprocess.Popen(
        command, cwd=ROOT, stdout=subprocess.PIPE, text=True, process_group=0
    ) as process:
        try:
            yield process
        finally:
            process.terminate()


def output_of(*arguments):
    with chaos(*arguments) as process:
        output = process.communicate()[0]
    assert process.returncode == 0, output
    return output


@pytest.mark.timeout(600)
def test_a_minute_of_every_fault_breaks_no_promise():
    # This seed has every kind of fault in three episodes, which with the start take a minute.
    *_, kinds, _, pruned, last = output_of("--seed=56", "--minutes=0.5", "--lease=4").splitlines()
    # That one counts as a kill if its consumer happens to be no primary.
    assert {*re.findall(r"[1-9]\d* ([a-z-]+)", kinds), "crash-before-ack"} == {*KINDS, "split"}
    assert int(pruned.split()[0]) > 0
    counts = re.fullmatch(r"(\d+) faults injected, (\d+) operations checked, 0 anomalies", last)
    assert int(counts[1]) >= 21
    assert int(counts[2]) >= 500


@pytest.mark.long
def test_a_planted_bug_is_caught(monkeypatch):
    monkeypatch.setenv("S3_SERVER", "moto")  # It starts sooner.
    output = output_of("--planted", "no-fence")
    assert output.endswith("1 of 1 bugs caught; 1 of 1 schedules clean\n")


def test_every_planted_bug_still_finds_what_it_replaces():
    plant_all = "from tests.chaos.bugs import BUGS; print(len([b.plant() for b in BUGS.values()]))"
    planted = subprocess.check_output([sys.executable, "-c", plant_all], cwd=ROOT)
    assert int(planted) == len(BUGS) >= 8


def test_ctrl_c_leaves_no_process_behind(tmp_path, monkeypatch):
    def is_alive(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    def started():
        found = psutil.Process(run.pid).children(recursive=True)
        return len(found) >= 15 and found  # The servers, the launcher, and members with keepers.

    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("S3_SERVER", "moto")
    with chaos("--minutes=1") as run:
        processes = wait_until(started, "the cluster", timeout=120)
        os.killpg(run.pid, signal.SIGINT)
        assert run.communicate()[0].endswith("interrupted\n")
    assert run.returncode == 130
    wait_until(lambda: not any(map(is_alive, processes)), "its processes to end", timeout=10)
