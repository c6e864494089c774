"""The demo as a user runs it."""

import collections
import contextlib
import os
import random
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from tests.support.waiting import wait_until

PROJECT = Path(__file__).resolve().parents[2]


class Demo:
    def __init__(self, temporary):
        self.temporary = temporary

    def start(self, *arguments):
        self.process = subprocess.Popen(
            [sys.executable, "-m", "examples.word_count.demo", *map(str, arguments)],
            cwd=PROJECT,
            env=os.environ | {"TMPDIR": self.temporary, "DEMO_UNDER_TEST": self.temporary},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def finish(self):
        out, err = self.process.communicate()
        assert self.processes() == []
        assert os.listdir(self.temporary) == []
        return self.process.returncode, out, err

    def processes(self, argument=""):
        """The demo's processes, orphans included, known by the variable that they inherited."""
        return [
            process
            for process in psutil.process_iter(["environ", "cmdline"])
            if (process.info["environ"] or {}).get("DEMO_UNDER_TEST") == self.temporary
            and argument in " ".join(process.info["cmdline"] or [])
        ]


@pytest.fixture
def demo():
    with tempfile.TemporaryDirectory() as temporary:
        demo = Demo(temporary)
        yield demo
        for process in demo.processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


def test_every_count_is_exact_through_a_kill_midway(demo, tmp_path):
    vocabulary = [first + second for first in "abcdé" for second in "uvwxyz"]
    words = random.Random(1).choices(vocabulary, weights=range(1, 31), k=6000)
    (tmp_path / "text").write_text(" ".join(words).title())
    ranked = sorted(collections.Counter(words).items(), key=lambda pair: (-pair[1], pair[0]))

    demo.start("--text", tmp_path / "text", "--prefix", "A")
    status, out, err = demo.finish()

    assert (status, err) == (0, "")
    shown = [(word, int(n)) for word, n in re.findall(r"^  (\w+) +(\d+)$", out, re.MULTILINE)]
    assert shown == ranked[:20] + [pair for pair in ranked if pair[0].startswith("a")]
    assert f'"{ranked[0][0]}", its shard answers {ranked[0][1]}.' in out
    assert 0 < int(re.search(r"SIGKILL when (\d+) of 6000 words were committed", out)[1]) < 6000
    assert re.search(r"Take-over took \d+\.\d+ s", out)
    assert "Every count matched" in out


def test_ctrl_c_leaves_nothing_behind(demo):
    demo.start()
    wait_until(lambda: demo.processes("SparkSubmit") and demo.processes("consumer-b"))

    os.killpg(demo.process.pid, signal.SIGINT)

    status, _, err = demo.finish()
    assert (status, err) == (130, "Interrupted.\n")


def test_sigterm_leaves_nothing_behind(demo):
    demo.start()
    wait_until(lambda: demo.processes("--etcd-port"))

    demo.process.terminate()

    assert demo.finish()[0] == 143


def test_a_server_that_dies_ends_the_demo_with_an_error(demo):
    demo.start()
    wait_until(lambda: demo.processes("--etcd-port"))[0].kill()

    status, _, err = demo.finish()
    assert status == 1
    assert err.startswith("Error: broker exited with status -9")


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--text=no such.txt", "cannot read no such.txt: No such file or directory"),
        ("--ngram=0", "the n-gram size must be from 1 to 100, not '0'"),
    ],
)
def test_bad_input_gets_one_line_before_anything_starts(demo, argument, message):
    demo.start(argument)

    assert demo.finish() == (1, "", f"Error: {message}\n")
