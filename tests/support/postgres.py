"""A real PostgreSQL server, on loopback."""

import itertools
import os
import pwd
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import psutil
import psycopg
import pytest

from tests.support.freezing import freeze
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
        self.settings = {
            "listen_addresses": "127.0.0.1",
            "unix_socket_directories": "",
            "fsync": "off",
            "wal_level": "logical",
        }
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
        command = [self._programs / "postgres", "-D", "data", "-p", str(self.port)]
        with open(self._directory / "log", "a") as log:
            command += [f"--{name}={value}" for name, value in self.settings.items()]
            self._process = subprocess.Popen(command, stdout=log, stderr=log, **self._as)
        wait_until(self._answers)

    def stop(self):
        if self._process is not None:
            self.thaw()
            self._process.send_signal(signal.SIGINT)
            self._process.wait()
            self._process = None

    def freeze(self):
        """Each backend leads a process group of its own, so each needs the signal."""
        freeze(self._process)
        self._signal(self._backends(), signal.SIGSTOP)

    def thaw(self):
        self._signal([*self._backends(), self._process], signal.SIGCONT)

    def kill(self):
        freeze(self._process)
        backends = self._backends()
        self._signal([*backends, self._process], signal.SIGKILL)
        self._process.wait()
        self._process = None
        # The next server will not start while any of them has its shared memory.
        wait_until(lambda: not any(map(_is_alive, backends)), "PostgreSQL's backends to end")

    def copy_data(self, source, target):
        """While it is stopped. Its own folder is named "data"."""
        subprocess.run(["rm", "-rf", target], check=True, **self._as)
        subprocess.run(["cp", "-a", source, target], check=True, **self._as)

    def dsn(self, user="tester", database="postgres"):
        return f"postgresql://{user}@127.0.0.1:{self.port}/{database}"

    def connect(self, **options):
        defaults = {"host": "127.0.0.1", "port": self.port, "user": "tester", "dbname": "postgres"}
        return psycopg.connect(**defaults | options)

    def fresh(self):
        """A function that connects to an empty schema of its own."""
        schema = next(self._schemas)
        with self.connect() as connection:
            connection.execute(f"CREATE SCHEMA {schema}")
        return partial(self.connect, options=f"-c search_path={schema}")

    def _backends(self):
        return psutil.Process(self._process.pid).children()

    @staticmethod
    def _signal(processes, number):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    def _answers(self):
        assert self._process.poll() is None, (self._directory / "log").read_text()
        try:
            self.connect().close()
        except psycopg.OperationalError:
            return False
        return True


def _is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@contextmanager
def running_postgres(**settings):
    # Not under pytest's folder, which only its owner may enter.
    with tempfile.TemporaryDirectory(prefix="gazette-postgres-") as directory:
        server = Postgres(Path(directory))
        server.settings |= settings
        try:
            server.start()
            yield server
        finally:
            server.stop()


@pytest.fixture(scope="session")
def postgres():
    with running_postgres() as server:
        yield server
