"""`gazette dev` for tests: in this process, or as a real one that can be killed."""

import signal
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

from gazette.broker.dev import DevCluster
from tests.support.ports import free_port
from tests.support.waiting import DEADLINE, wait_until

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def in_process_dev(tmp_path):
    """Use with `async with`."""
    return DevCluster(Path(tmp_path) / "dev", port=0, etcd_port=0)


def is_ready(url):
    try:
        with _DIRECT.open(f"{url}/debug/ready", timeout=5) as response:
            return response.status == 200
    except OSError:
        return False


class DevProcess:
    """Started on entry and stopped on exit. A restart keeps the folder and the ports."""

    def __init__(self, directory, app=None, *, cwd=None, env=None):
        self.directory = Path(directory)
        apps = [app] if isinstance(app, str) else app or []
        port = free_port(count := max(len(apps), 1) + 2)
        urls = [f"http://127.0.0.1:{port + i}" for i in range(count)]
        self.broker, self.consumer, self.etcd = urls[0], urls[1], urls[-1]
        self.command = [sys.executable, "-m", "gazette.cli", "dev", *apps]
        self.command += [f"--dir={self.directory}", f"--port={port}"]
        self.command += [f"--etcd-port={port + count - 1}"]
        self.process = None
        self._servers = urls[: 1 + len(apps)]
        self._options = {"cwd": cwd, "env": env}
        self._log = tempfile.NamedTemporaryFile("a", prefix="gazette-dev-")  # noqa: SIM115

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, kind, error, traceback):
        try:
            self.stop()
        finally:
            self.kill()
            if error is not None:
                print(self.output(), file=sys.stderr)

    def start(self):
        self.process = subprocess.Popen(
            self.command, stdout=self._log, stderr=subprocess.STDOUT, **self._options
        )

        def serves():
            assert self.process.poll() is None, f"gazette dev exited:\n{self.output()}"
            return all(map(is_ready, self._servers))

        wait_until(serves, "gazette dev to be ready")

    def kill(self):
        if self.process is not None:
            self.process.kill()
            self.process.wait()

    def stop(self, how=signal.SIGTERM):
        """Return the exit status."""
        self.process.send_signal(how)
        return self.process.wait(DEADLINE)

    def output(self):
        return Path(self._log.name).read_text()
