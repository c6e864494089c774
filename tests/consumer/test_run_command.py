"""`gazette run` as a user meets it: the documented sample, and one clear line for bad input."""

import re
import socket
import subprocess
import sys

import pytest

import gazette
from tests.support.apps import Click
from tests.support.consumers import ROOT, ConsumerProcess
from tests.support.dev import DevProcess
from tests.support.ports import free_port

APP = """
import gazette
from gazette.store import RocksDBStore

class App(gazette.Application):
    name = "app"
    sources = [gazette.Topic("three", dict, partitions=2)]
    def open_store(self, shard): return RocksDBStore(shard)
    def consume(self, txn, message): pass
"""


def refusal(cwd, reference, *flags):
    command = [sys.executable, "-m", "gazette.cli", "run", reference, "--consumer.port=0", *flags]
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=120)
    assert done.returncode == 1
    [line] = done.stderr.splitlines()
    return line


@pytest.mark.parametrize(
    ("source", "reference", "text"),
    [
        (APP, "app", "as module:Class"),
        (APP, "absent:App", "No module named 'absent'"),
        (APP, "app:Other", "named Other; it has App"),
        ("\n\ndef (", "app:App", "app.py, line 3"),
        ("\n1 / 0", "app:App", "app.py, line 2: ZeroDivisionError"),
        (APP.replace('name = "app"', ""), "app:App", "App.name must be"),
        (APP.replace("def consume", "def consumes"), "app:App", "must define consume"),
    ],
    ids=["no class", "no module", "other class", "syntax", "raises", "no name", "no consume"],
)
def test_application_that_cannot_be_loaded(tmp_path, source, reference, text):
    (tmp_path / "app.py").write_text(source)
    assert text in refusal(tmp_path, reference)


def test_port_in_use(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        line = refusal(tmp_path, "app:App", "--consumer.host=127.0.0.1", f"--consumer.port={port}")
    assert str(port) in line and "in use" in line


@pytest.mark.long
def test_unreachable_broker(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    address = f"127.0.0.1:{free_port()}"
    assert address in refusal(tmp_path, "app:App", f"--broker.address=http://{address}")


def test_wrong_partition_count(dev, tmp_path):
    (tmp_path / "app.py").write_text(APP)
    with gazette.Client(dev.broker) as client:
        client.publish(gazette.Topic("three", Click, partitions=3, key="user"), Click("ann"))
    line = refusal(tmp_path, "app:App", f"--broker.address={dev.broker}")
    assert "three" in line and "3" in line and "2" in line


def test_sample_application_runs_as_written(tmp_path):
    readme = (ROOT / "README.md").read_text()
    application, script = re.findall(r"```python\n(.*?)```", readme, re.DOTALL)[:2]
    (tmp_path / "app.py").write_text(application)
    with (
        DevProcess(tmp_path / "dev") as dev,
        ConsumerProcess("app:Totals", dev.broker, dev.etcd, tmp_path, "solo", cwd=tmp_path) as solo,
    ):
        script = script.replace("http://localhost:8080", dev.broker)
        script = script.replace("http://localhost:8081", solo.wait_ready().address)
        command = [sys.executable, "-c", f"from app import *\n{script}"]
        printed = subprocess.check_output(command, cwd=tmp_path, text=True, timeout=120)
    first, *totals = printed.splitlines()
    assert first == "1"
    assert "Total(user='ann', total=1)" in totals
