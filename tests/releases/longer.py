"""What takes too long for `make test`, mostly as it starts Spark. `make releases` runs it."""

import contextlib
import subprocess
import sys
from collections import Counter

import pytest

import gazette
from gazette.rpc.loops import LoopThread
from tests.releases.apps import COMMITTED, USERS, Click, clicks, copy_clicks, gazctl
from tests.releases.history import ROOT, check_out
from tests.releases.test_folders import check_cluster, first_releases_cluster
from tests.support.outside.spark import spark
from tests.support.waiting import DEADLINE

__all__ = ["spark"]


async def test_counting_carries_on_in_a_cluster_that_was_only_stopped(tmp_path):
    async with first_releases_cluster(tmp_path, "stopped") as (broker, etcd):
        await gazctl(broker, "journals reset-head -l name")
        await check_cluster(broker, etcd, tmp_path, accept_loss=True)


def test_a_spark_stream_carries_on_from_its_checkpoint(spark, tmp_path):
    with contextlib.closing(LoopThread()) as loop, contextlib.ExitStack() as stack:
        cluster = contextlib.AsyncExitStack()
        stack.callback(lambda: loop.call(cluster.aclose()))
        starting = cluster.enter_async_context(first_releases_cluster(tmp_path, "suspended"))
        broker, _ = loop.call(starting)
        client = stack.enter_context(gazette.Client(broker, patience=DEADLINE))
        client.publish(clicks, [Click(user, 60) for user in USERS])
        copy_clicks(spark, broker, tmp_path / "cluster")
        copies = client.read(gazette.Topic("copies", Click, key="user"))
        found = Counter((click.user, click.at) for click in copies)
    assert found == {(user, at): 1 for user in USERS for at in (*range(1, COMMITTED + 1), 60)}


@pytest.mark.timeout(1800)
def test_the_first_releases_examples_and_manual_pass_their_own_tests(tmp_path):
    release = check_out(tmp_path, "README.md", "docs", "examples", "pyproject.toml", "tests")
    (release / "gazette").symlink_to(ROOT / "gazette")
    files = "tests/examples", "tests/docs/test_samples.py", "tests/docs/test_tutorial.py"
    assert subprocess.run([sys.executable, "-m", "pytest", *files], cwd=release).returncode == 0
