"""Runs this command line again in child processes: for several workers, and in a container."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time

import psutil

from gazette.errors import InvalidInput

_SUPERVISED = "GAZETTE_SUPERVISOR_PIPE"
_APPLICATION = "GAZETTE_WORKER_APPLICATION"
_CONTAINER_INITS = ("docker-init", "tini", "dumb-init", "catatonit", "podman-init")
_LAST_REPORT_SECONDS = 1.0


def ends_its_container() -> bool:
    """Whether this process's death would kill its keeper, before that could say where it died."""
    with contextlib.suppress(psutil.Error):
        if os.getppid() == 1:
            return psutil.Process(1).name() in _CONTAINER_INITS
    return os.getpid() == 1


def supervise(count: int, port: int, member_id: str | None, applications: int = 1) -> int:
    """Return the exit status: that of the first worker to fail, which stops the others.

    Each application gets `count` workers. Their first workers have consecutive ports.
    """
    if port and (last := port + count * applications - 1) > 65535:
        raise InvalidInput(f"the workers need ports up to {last}; choose another --consumer.port")
    lifeline, _held_until_exit = os.pipe()
    workers = {}
    for number in range(count * applications):
        index, application = divmod(number, applications)
        # The last occurrence of a flag wins.
        flags = ["--workers=1", f"--consumer.port={port + number if port else 0}"]
        flags += [f"--consumer.id={member_id}-{index}"] if member_id and count > 1 else []
        worker = subprocess.Popen(
            [sys.executable, "-m", "gazette.cli", *sys.argv[1:], *flags],
            env=os.environ | {_SUPERVISED: str(lifeline), _APPLICATION: str(application)},
            pass_fds=[lifeline],
            stdin=subprocess.DEVNULL if count * applications > 1 else None,
            # Out of the terminal's reach, or each would get Ctrl-C twice and skip its hand-over.
            start_new_session=True,
        )
        workers[worker.pid] = worker

    def stop_all(*_: object) -> None:
        for pid in workers:
            with contextlib.suppress(ProcessLookupError):  # It has only just been reaped.
                os.kill(pid, signal.SIGTERM)

    signal.signal(signal.SIGINT, stop_all)
    signal.signal(signal.SIGTERM, stop_all)
    failure = 0
    while workers:
        pid, ending = os.wait()
        if pid not in workers:  # A container's first process inherits every orphan.
            continue
        status = workers.pop(pid).returncode = os.waitstatus_to_exitcode(ending)
        if status and not failure:
            failure = status if status > 0 else 128 - status
            stop_all()
    if failure and ends_its_container():
        time.sleep(_LAST_REPORT_SECONDS)
    return failure


def own_application() -> int | None:
    """In a worker, which of the command's applications it is to run."""
    index = os.environ.pop(_APPLICATION, None)
    return None if index is None else int(index)


def exit_with_supervisor() -> None:
    """In a worker, begin a graceful exit if the supervisor is killed."""
    if lifeline := os.environ.pop(_SUPERVISED, None):

        def watch() -> None:
            os.read(int(lifeline), 1)
            os.kill(os.getpid(), signal.SIGTERM)

        threading.Thread(target=watch, name="supervisor", daemon=True).start()
