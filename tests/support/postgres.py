"""A real PostgreSQL server, on loopback."""

import itertools
import os
import pwd
import signal
import subprocess
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path

import psycopg
import pytest

from tests.support.ports import free_port
from tests.support.waiting import wait_until


def _programs(as_user):
    """The folder of a server that this user may run."""
    folders = [
        *map(Path, os.get_exec_path()),
        Path(__file__).parents[2] / ".tools/postgres/bin",
        *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True),
    ]
    for folder in folders:
        with suppress(OSError, subprocess.CalledProcessError):
            program = (folder / "postgres").resolve(strict=True)
            subprocess.run([program, "--version"], check=True, capture_output=True, **as_user)
            return program.parent
    pytest.skip("needs a PostgreSQL server that a user other than root can run")


class Postgres:
    def __init__(self, directory):
        self.port = free_port()
        self._directory = directory
        self._schemas = (f"test_{n}" for n in itertools.count())
        self._process = None
        self._as = {"cwd": directory}
        if os.geteuid() == 0:  # It refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            os.chown(directory, nobody.pw_uid, nobody.pw_gid)
            self._as |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        self._programs = _programs(self._as)
        options = ["--username=tester", "--auth=trust", "--no-sync", "--no-locale", "-E", "UTF8"]
        command = [self._programs / "initdb", "-D", "data", *options]
        done = subprocess.run(command, capture_output=True, text=True, **self._as)
        assert done.returncode == 0, done.stderr

    def start(self):
        settings = ["listen_addresses=127.0.0.1", "unix_socket_directories=", "fsync=off"]
        command = [self._programs / "postgres", "-D", "data", "-p", str(self.port)]
        with open(self._directory / "log", "a") as log:
            command += [f"--{setting}" for setting in settings]
            self._process = subprocess.Popen(command, stdout=log, stderr=log, **self._as)
        wait_until(self._answers)

    def stop(self):
        if self._process is not None:
            self._process.send_signal(signal.SIGINT)
            self._process.wait()
            self._process = None

    def connect(self, **options):
        defaults = {"host": "127.0.0.1", "port": self.port, "user": "tester", "dbname": "postgres"}
        return psycopg.connect(**defaults | options)

    def fresh(self):
        """A function that connects to an empty schema of its own."""
        schema = next(self._schemas)
        with self.connect() as connection:
            connection.execute(f"CREATE SCHEMA {schema}")
        return partial(self.connect, options=f"-c search_path={schema}")

    def _answers(self):
        assert self._process.poll() is None, (self._directory / "log").read_text()
        try:
            self.connect().close()
        except psycopg.OperationalError:
            return False
        return True


@pytest.fixture(scope="session")
def postgres():
    # Not under pytest's folder, which only its owner may enter.
    with tempfile.TemporaryDirectory(prefix="gazette-postgres-") as directory:
        server = Postgres(Path(directory))
        try:
            server.start()
            yield server
        finally:
            server.stop()
