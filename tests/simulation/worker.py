"""Runs each scenario on its input, one JSON line each, and answers with its outcome.

With a scenario as its argument it prints that run's every message and log line instead.
"""

import gc
import json
import os
import signal
import sys
import tempfile
import traceback

import sqlite_utils  # noqa: F401  Loaded late by the product, and here once for all runs.

import gazette.allocator.solver  # noqa: F401
from tests.simulation.faults import Fault
from tests.simulation.scenario import Scenario, simulate

SPINNING_SECONDS = 200  # Of real time.


def _run_apart(line, *, verbose):
    seed, replication, faults, *rest = json.loads(line)
    scenario = Scenario(seed, replication, [Fault(*fault) for fault in faults], *rest)
    with tempfile.TemporaryDirectory() as folder:
        if child := os.fork():
            if status := os.waitpid(child, 0)[1]:
                died = {"anomaly": f"died: with status {status}", "reached": {}}
                print(json.dumps(died), flush=True)
            return
        try:
            signal.alarm(SPINNING_SECONDS)
            print(json.dumps(simulate(scenario, folder, verbose=verbose)), flush=True)
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)


if __name__ == "__main__":
    if os.environ.get("PYTHONHASHSEED") != "0":  # It decides the order of every set of names.
        settings = {**os.environ, "PYTHONHASHSEED": "0", "OPENBLAS_NUM_THREADS": "1"}
        os.execve(sys.executable, sys.orig_argv, settings)
    gc.disable()  # A collection runs finalizers, at a moment that no seed decides.
    for line in sys.argv[1:] or sys.stdin:
        _run_apart(line, verbose=bool(sys.argv[1:]))
