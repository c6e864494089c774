"""Times `import gazette`, and `gazette dev` from its launch, on a new folder and on a used one."""

import os
import subprocess
import sys
import tempfile
import time

from bench import harness, report
from tests.support.ports import free_port

APPLICATION = "examples.word_count.app:WordCount"
QUERY = "query/starting_with?prefix=a"  # Every shard must answer it.
PATIENCE = 60


def main(repeats: int) -> None:
    # An installed package has bytecode, whether or not this environment lets Python write any.
    with tempfile.TemporaryDirectory(prefix="gazette-bench-") as directory:
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = f"{directory}/bytecode"
        cold = _dev_seconds(f"{directory}/dev", [APPLICATION])
        note = "once; compiles the standard library too"
        report.record("gazette dev, with no bytecode", "s", {report.OURS: [cold]}, note=note)
        _measure(repeats)


def _measure(repeats: int) -> None:
    imports = [_import_seconds() for _ in range(repeats)]
    note = "with the interpreter's own start"
    report.record("import gazette", "s", {report.OURS: imports}, report.at_most(0.2), note=note)
    for what, arguments in (("gazette dev", []), ("gazette dev with four shards", [APPLICATION])):
        new, used = [], []
        for _ in range(repeats):
            with tempfile.TemporaryDirectory(prefix="gazette-bench-") as directory:
                new.append(_dev_seconds(directory, arguments))
                used.append(_dev_seconds(directory, arguments))
        for folder, seconds in (("a new", new), ("a used", used)):
            work = f"{what}, on {folder} folder"
            report.record(work, "s", {report.OURS: seconds}, report.at_most(2))


def _import_seconds() -> float:
    began = time.monotonic()
    subprocess.run([sys.executable, "-c", "import gazette"], cwd=harness.ROOT, check=True)
    return time.monotonic() - began


def _dev_seconds(directory: str, arguments: list[str]) -> float:
    """Until the broker is ready and the application, if there is one, has answered a query."""
    port, etcd_port = free_port(2), free_port()  # The application takes the broker's + 1.
    flags = [f"--dir={directory}", f"--port={port}", f"--etcd-port={etcd_port}"]
    began = time.monotonic()
    with harness.gazette_process(port, "dev", *arguments, *flags):
        while arguments and not _answers(f"http://127.0.0.1:{port + 1}/{QUERY}"):
            if time.monotonic() - began > PATIENCE:
                raise harness.WrongResult(f"{APPLICATION} did not answer in {PATIENCE} s")
            time.sleep(0.01)
        return time.monotonic() - began


def _answers(url: str) -> bool:
    try:
        with harness.DIRECT.open(url, timeout=PATIENCE):
            return True
    except OSError:
        return False
