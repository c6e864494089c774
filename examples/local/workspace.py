"""A demo's temporary folder and processes, and the one way out that removes them all."""

import contextlib
import ctypes
import os
import shutil
import signal
import sys
import tempfile
import traceback
from pathlib import Path
from typing import NoReturn

import psutil

from gazette.errors import GazetteError

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
PR_SET_CHILD_SUBREAPER = 36
SPARK_LOG = "spark.log"


class Workspace:
    def __init__(self, name: str) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix=f"{name}-"))
        # A killed process cannot remove its temporary files, so all of them go in here.
        tempfile.tempdir = os.environ["TMPDIR"] = str(self.folder)
        # Our own copies of the screen, as the usual descriptors will lead to a log.
        self._out = open(os.dup(1), "w", errors="backslashreplace")  # noqa: SIM115
        self._err = open(os.dup(2), "w", errors="backslashreplace")  # noqa: SIM115
        for number in STOP_SIGNALS:
            signal.signal(number, lambda number, _: self.exit(128 + number, "Interrupted."))
        if sys.platform == "linux":
            # Adopt the children of a killed process, so that they can still be found.
            ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

    def say(self, text: str = "") -> None:
        print(text, file=self._out, flush=True)

    def divert_output(self) -> None:
        """Send all but `say` to a log. The JVM inherits that, and Spark's noise with it."""
        with (self.folder / SPARK_LOG).open("ab") as log:
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)

    def log_tail(self, log_name: str) -> str:
        lines = (self.folder / log_name).read_text(errors="replace").splitlines()
        return "".join(f"\n  {line}" for line in lines[-15:])

    def fail(self, error: BaseException) -> NoReturn:
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, GazetteError | BrokenPipeError):
            self.exit(1, f"Error: {error}")
        details = "".join(traceback.format_exception(error))
        if (self.folder / SPARK_LOG).exists():
            details += f"Spark's log ends:{self.log_tail(SPARK_LOG)}"
        self.exit(1, details)

    def exit(self, status: int, message: str = "") -> NoReturn:
        """Leave from any point. Nothing here outlasts the demo, so nothing needs a clean stop."""
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        kill_descendants()
        shutil.rmtree(self.folder, ignore_errors=True)
        if message:
            with contextlib.suppress(OSError):  # The terminal may be gone.
                print(message, file=self._err, flush=True)
        kill_descendants()  # Spark's thread may have been about to launch the JVM.
        os._exit(status)  # That thread cannot be cancelled, so do not wait for it.


def kill_descendants() -> None:
    while descendants := psutil.Process().children(recursive=True):
        for process in descendants:
            with contextlib.suppress(psutil.NoSuchProcess):
                if process.name() == "postgres":  # Killed, it would leave its shared memory.
                    process.send_signal(signal.SIGQUIT)
                else:
                    process.kill()
        for process in psutil.wait_procs(descendants, timeout=5)[1]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
