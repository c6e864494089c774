"""A real PostgreSQL server on loopback, which can be frozen, killed and restored."""

import itertools
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import psutil
import pytest

from examples.local.postgres import LocalPostgres
from gazette.errors import NotFound
from tests.support.freezing import freeze
from tests.support.ports import free_port
from tests.support.waiting import wait_until


class Postgres(LocalPostgres):
    def __init__(self, directory):
        try:
            super().__init__(directory, free_port())
        except NotFound as reason:
            pytest.skip(str(reason))
        self._schemas = (f"test_{n}" for n in itertools.count())

    def stop(self):
        if self._process is not None:
            self.thaw()
        super().stop()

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
