"""An install that has no pyspark, as the image makes it."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.support.dev import DevProcess

ROOT = Path(__file__).resolve().parents[2]

CLIENT = """
import importlib.util, sys, gazette
assert importlib.util.find_spec("pyspark") is None
with gazette.Client(sys.argv[1]) as client:
    client.publish(notes := gazette.Topic("notes", dict), {"n": 1})
    assert list(client.read(notes)) == [{"n": 1}]
"""


def test_the_list_has_every_requirement_but_pyspark():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    script = ROOT / "scripts/without_spark.py"

    listed = subprocess.check_output([sys.executable, script, "gcs"], text=True).splitlines()

    required = project["dependencies"] + project["optional-dependencies"]["gcs"]
    assert set(required) ^ set(listed) == {"pyspark>=4.0"}


@pytest.mark.timeout(1200)
@pytest.mark.skipif(not os.environ.get("GAZETTE_SPARKS"), reason="it installs; run make sparks")
def test_the_images_install_runs_a_broker_and_says_what_a_backfill_lacks(tmp_path, monkeypatch):
    dockerfile = (ROOT / "deploy/Dockerfile").read_text()
    stage = re.search(r"(?ms)^FROM \S+ AS build(.*?)^FROM", dockerfile)[1]
    source, venv = tmp_path / "source", tmp_path / "venv"
    for name in " ".join(re.findall(r"(?m)^COPY (.*) \S+$", stage)).split():
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / name)
    steps = re.search(r"(?ms)^RUN (.*)", stage)[1].replace(" /venv", f" {venv}")
    steps = steps.replace(" install ", " install --no-compile ")  # That takes most of the time.
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    subprocess.run(steps, shell=True, check=True, cwd=source)

    dev = DevProcess(tmp_path)
    dev.command[:3] = [venv / "bin/gazette"]
    with dev:
        subprocess.run([venv / "bin/python", "-c", CLIENT, dev.broker], cwd=tmp_path, check=True)
        flags = [f"--broker.address={dev.broker}", f"--etcd.address={dev.etcd}"]
        backfill = [venv / "bin/gazette", "backfill", "app:App", *flags]
        refused = subprocess.run(backfill, cwd=tmp_path, capture_output=True, text=True)
    assert refused.returncode and "a backfill needs pyspark" in refused.stderr
