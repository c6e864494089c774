"""Runs this command line again as several processes, for `--workers`."""

import os
import signal
import subprocess
import sys
import threading

_SUPERVISED = "GAZETTE_SUPERVISOR_PIPE"


def supervise(count: int, port: int, member_id: str | None) -> int:
    """Return the exit status: that of the first worker to fail, which stops the others."""
    lifeline, _held_until_exit = os.pipe()
    workers = {}
    for index in range(count):
        # The last occurrence of a flag wins.
        flags = ["--workers=1", f"--consumer.port={port + index if port else 0}"]
        flags += [f"--consumer.id={member_id}-{index}"] if member_id else []
        worker = subprocess.Popen(
            [sys.executable, "-m", "gazette.cli", *sys.argv[1:], *flags],
            env=os.environ | {_SUPERVISED: str(lifeline)},
            pass_fds=[lifeline],
            stdin=subprocess.DEVNULL,
            # Out of the terminal's reach, or each would get Ctrl-C twice and skip its hand-over.
            start_new_session=True,
        )
        workers[worker.pid] = worker

    def stop_all(*_: object) -> None:
        for pid in workers:
            os.kill(pid, signal.SIGTERM)

    signal.signal(signal.SIGINT, stop_all)
    signal.signal(signal.SIGTERM, stop_all)
    failure = 0
    while workers:
        exited = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT)
        # Forgotten before it is reaped, so that no signal goes to a reused process id.
        if exited and (status := workers.pop(exited.si_pid).wait()) and not failure:
            failure = status if status > 0 else 128 - status
            stop_all()
    return failure


def exit_with_supervisor() -> None:
    """In a worker, begin a graceful exit if the supervisor is killed."""
    if lifeline := os.environ.pop(_SUPERVISED, None):

        def watch() -> None:
            os.read(int(lifeline), 1)
            os.kill(os.getpid(), signal.SIGTERM)

        threading.Thread(target=watch, name="supervisor", daemon=True).start()
