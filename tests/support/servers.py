"""A server process on loopback that can be stopped and started again with its data."""

import os
import shutil
import socket
import subprocess
from pathlib import Path

from tests.support.waiting import wait_until

TOOLS = Path(__file__).resolve().parents[2] / ".tools"


def find_program(name):
    return shutil.which(name) or shutil.which(name, path=TOOLS / name / "bin")


class ServerProcess:
    def __init__(self, command, directory, port, environment=None):
        self._command = [str(word) for word in command]
        self._directory = directory
        self._port = port
        # Nothing of the developer's own cloud settings reaches the server.
        self._environment = {"PATH": os.environ["PATH"], "HOME": str(directory)}
        self._environment |= environment or {}
        self._process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.stop()

    def start(self, is_ready=None):
        with open(self._directory / "log", "ab") as log:
            self._process = subprocess.Popen(
                self._command,
                cwd=self._directory,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

        def is_up():
            assert self._process.poll() is None, (self._directory / "log").read_text()[-3000:]
            return self._accepts() and (is_ready is None or is_ready())

        try:
            wait_until(is_up, f"{self._command[0]} to start", timeout=120)
        except BaseException:
            self.stop()
            raise

    def _accepts(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self._port)) == 0

    def stop(self):
        if self._process:
            self._process.kill()
            self._process.wait()
