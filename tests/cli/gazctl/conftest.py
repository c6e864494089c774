import contextlib
import os

import pytest

from gazette.cli import common
from gazette.rpc.loops import LoopThread
from tests.cli.gazctl.harness import Cluster, Gazctl
from tests.support.dev import in_process_dev

_VARIABLES = ("BROKER_", "CONSUMER_", "ETCD_", "LOG_", "ZONE", "GAZ_EDITOR")


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    """The commands run inside pytest's process, and see none of the developer's settings."""
    monkeypatch.setattr(common, "configure_logging", lambda *_: None)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in [name for name in os.environ if name.startswith(_VARIABLES)]:
        monkeypatch.delenv(name)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with contextlib.closing(LoopThread()) as loop:
        stack = contextlib.AsyncExitStack()
        dev = loop.call(stack.enter_async_context(in_process_dev(tmp_path_factory.mktemp("dev"))))
        yield Cluster(loop, dev.broker_endpoint, dev.etcd_endpoint, dev.folder.fragments)
        loop.call(stack.aclose())


@pytest.fixture
def gazctl(cluster):
    return cluster.gazctl()


@pytest.fixture
def offline():
    """For the commands that ask no server."""
    return Gazctl()
