"""A new PostgreSQL server on loopback, which allows logical replication."""

import os
import pwd
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psycopg

from examples.local.jars import TOOLS
from gazette.errors import NotFound

_PATIENCE_SECONDS = 60


class LocalPostgres:
    """It refuses to run as root, so then `directory` must be within the reach of nobody."""

    def __init__(self, directory: Path, port: int) -> None:
        self.port = port
        self.settings = {
            "listen_addresses": "127.0.0.1",
            "unix_socket_directories": "",
            "fsync": "off",
            "wal_level": "logical",
        }
        self._directory = directory
        self._process: subprocess.Popen[bytes] | None = None
        self._as: dict[str, Any] = {"cwd": directory}
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            os.chown(directory, nobody.pw_uid, nobody.pw_gid)
            self._as |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        self._programs = _programs(self._as)
        options = ["--username=tester", "--auth=trust", "--no-sync", "--no-locale", "-E", "UTF8"]
        command = [str(self._programs / "initdb"), "-D", "data", *options]
        done = subprocess.run(command, capture_output=True, text=True, **self._as)
        if done.returncode:
            raise RuntimeError(f"PostgreSQL's initdb failed: {done.stderr}")

    def start(self) -> None:
        command = [str(self._programs / "postgres"), "-D", "data", "-p", str(self.port)]
        command += [f"--{name}={value}" for name, value in self.settings.items()]
        log = self._directory / "log"
        with log.open("a") as output:
            self._process = process = subprocess.Popen(
                command, stdout=output, stderr=output, **self._as
            )
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not self._answers():
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"PostgreSQL did not start: {log.read_text()}")
            time.sleep(0.02)

    def stop(self) -> None:
        if self._process is not None:
            self._process.send_signal(signal.SIGINT)
            self._process.wait()
            self._process = None

    def dsn(self, user: str = "tester", database: str = "postgres") -> str:
        return f"postgresql://{user}@127.0.0.1:{self.port}/{database}"

    def connect(self, **options: Any) -> psycopg.Connection[Any]:
        return psycopg.connect(self.dsn(), **options)

    def _answers(self) -> bool:
        try:
            self.connect().close()
        except psycopg.OperationalError:
            return False
        return True


def _programs(as_user: dict[str, Any]) -> Path:
    """The folder of a server that this user may run."""
    folders = [
        *map(Path, os.get_exec_path()),
        TOOLS / "postgres/bin",
        *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True),
    ]
    for folder in folders:
        with suppress(OSError, subprocess.CalledProcessError):
            program = (folder / "postgres").resolve(strict=True)
            subprocess.run([program, "--version"], check=True, capture_output=True, **as_user)
            return program.parent
    raise NotFound("there is no PostgreSQL server that a user other than root can run")
