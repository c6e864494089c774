"""Types what a page says into a shell, with only the ports changed."""

import contextlib
import os
import re
import subprocess
import sys
from pathlib import Path

from tests.docs.pages import ROOT, blocks
from tests.support.dev import is_ready
from tests.support.ports import free_port
from tests.support.waiting import DEADLINE, wait_until


class Terminal(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        first = free_port(4)
        self.ports = {port: first + i for i, port in enumerate((8080, 8081, 8082, 2379))}
        self._environment = os.environ | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": str(ROOT),
            "no_proxy": "*",
            "BROKER_ADDRESS": self.url(8080),
            "CONSUMER_ADDRESS": self.url(8081),
            "ETCD_ADDRESS": self.url(2379),
        }

    def url(self, port):
        return f"http://localhost:{self.ports[port]}"

    def localize(self, text):
        return re.sub(r"\b808[012]\b", lambda port: str(self.ports[int(port[0])]), text)

    def save_files(self, page):
        for block in blocks(page):
            if block.file_name:
                (self.folder / block.file_name).write_text(self.localize(block.code))

    def run(self, command):
        process = self._spawn(command, stdout=subprocess.PIPE, text=True)
        output, _ = process.communicate(timeout=DEADLINE)
        assert process.returncode == 0, f"{command}\n{output}"
        return output

    def start(self, command, port):
        """Leave a server running, once it is ready on `port`."""
        if command.startswith("gazette dev"):
            command = f"{command.strip()} --port 8080 --etcd-port {self.ports[2379]}"
        process = self._spawn(f"exec {command}")

        def serves():
            assert process.poll() is None, f"{command} exited"
            return is_ready(self.url(port))

        wait_until(serves, command)
        return process

    def replay(self, transcript):
        """Run the lines that start with `$`, and expect what follows each. `...` is anything."""
        for step in re.split(r"^\$ ", transcript, flags=re.MULTILINE)[1:]:
            command, _, expected = step.partition("\n")
            self._expect(command, expected.strip())

    def _expect(self, command, expected):
        if "/query/" in command:  # It may overtake the append before it; a person is slower.
            wait_until(lambda: self.run(command).strip() == expected, f"{expected} from {command}")
        else:
            pattern = ".*".join(map(re.escape, expected.split("...")))
            output = self.run(command).strip()
            assert re.fullmatch(pattern, output, re.DOTALL), f"{command}\n{output}"

    def _spawn(self, command, **options):
        process = subprocess.Popen(
            ["bash", "-eo", "pipefail", "-c", self.localize(command)],
            cwd=self.folder,
            env=self._environment,
            **options,
        )
        self.callback(process.wait)
        self.callback(process.kill)
        return process
