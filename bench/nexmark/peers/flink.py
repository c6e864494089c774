"""A Flink cluster inside this program: one slot, on loopback, with RocksDB and checkpoints."""

# mypy: disable-error-code="import-not-found"

import os
import sys
import sysconfig
from pathlib import Path
from typing import Any

from pyflink.common import Configuration

_LOOPBACK = (
    "jobmanager.bind-host",
    "jobmanager.rpc.address",
    "taskmanager.bind-host",
    "taskmanager.host",
    "rest.bind-address",
    "rest.address",
)

# By default, a local job runs its functions in a server here that listens on every interface.
os.environ["_python_worker_execution_mode"] = "process"  # noqa: SIM112
# An interpreter that is embedded in the JVM knows nothing of this virtual environment.
os.environ["PYTHONPATH"] = os.pathsep.join([os.getcwd(), sysconfig.get_path("purelib")])


def configuration(folder: Path, more: dict[str, str]) -> Any:
    settings = dict.fromkeys(_LOOPBACK, "127.0.0.1") | {
        "parallelism.default": "1",
        "pipeline.object-reuse": "true",
        "io.tmp.dirs": str(folder),
        "restart-strategy.type": "none",
        "taskmanager.memory.managed.size": "1g",
        "state.backend.type": "rocksdb",
        "execution.checkpointing.dir": (folder / "checkpoints").as_uri(),
        "execution.checkpointing.interval": "5s",
        "execution.checkpointing.incremental": "true",
        "python.executable": sys.executable,
    }
    made = Configuration()
    for name, value in (settings | more).items():
        made.set_string(name, value)
    return made
