"""Runs the real `gazette` and `gazctl` commands, each in a process forked from this one.

The imports are paid once, so a restart costs milliseconds. Orders arrive as JSON lines on the
input, and news of each process leaves on the output. When the input ends, every process is killed.
"""

import contextlib
import functools
import importlib
import json
import os
import selectors
import signal
import sys
import traceback

import psutil

from tests.chaos.adaptations import adapt

_PRELOADED = [
    "boto3",
    "scipy.sparse.csgraph",
    "gazette.broker.service",
    "gazette.cli.gazctl",
    "gazette.cli.gazctl.output",
    "gazette.cli.gazctl.selection",
    "gazette.cli.gazette",
    "gazette.cli.run",
    "gazette.cli.serve",
    "gazette.consumer.admin.client",
    "gazette.consumer.service",
    "gazette.fragment.clouds.s3",
    "tests.chaos.apps",
]


class Launcher:
    def __init__(self):
        self._selector = selectors.DefaultSelector()
        self._selector.register(0, selectors.EVENT_READ)
        self._unread = b""

    def serve(self):
        while True:
            for key, _ in self._selector.select():
                if key.data:
                    key.data(key.fd)
                elif not self._take_orders():
                    return

    def _take_orders(self):
        data = os.read(0, 1 << 16)
        *lines, self._unread = (self._unread + data).split(b"\n")
        for line in lines:
            self._start(json.loads(line))
        return bool(data)

    def _start(self, order):
        # Output passes through us, so that a process whose disk is full still has a log.
        output, their_end = os.pipe()
        if not (pid := os.fork()):
            _become(order, their_end)
        os.close(their_end)
        self._watch(output, functools.partial(self._copy, order["log"]))
        self._watch(os.pidfd_open(pid), functools.partial(self._reap, order["id"], pid))
        _report(id=order["id"], pid=pid)

    def _watch(self, descriptor, on_ready):
        self._selector.register(descriptor, selectors.EVENT_READ, on_ready)

    def _forget(self, descriptor):
        self._selector.unregister(descriptor)
        os.close(descriptor)

    def _copy(self, path, descriptor):
        if not (data := os.read(descriptor, 1 << 16)):
            return self._forget(descriptor)
        with open(path, "ab") as log:
            log.write(data)

    def _reap(self, order_id, pid, descriptor):
        self._forget(descriptor)
        _report(id=order_id, status=os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


def _report(**news):
    os.write(1, json.dumps(news).encode() + b"\n")


def _become(order, output):
    status = 70
    try:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.closerange(3, 4096)
        # Every lease is renewed through the proxies and etcd, which busy members must not starve.
        os.nice(order["nice"])
        os.environ.update(order["environment"])
        adapt(**order["adaptations"])
        command, *arguments = order["command"]
        importlib.import_module(f"gazette.cli.{command}").main(arguments, prog_name=command)
    except SystemExit as ending:
        status = ending.code or 0
    except BaseException:
        traceback.print_exc()
    finally:
        with contextlib.suppress(Exception):
            sys.stdout.flush()
        os._exit(status)


def main():
    os.setpgid(0, 0)  # It must outlive a Ctrl-C to clean up.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Threads do not survive a fork.
    for module in _PRELOADED:
        importlib.import_module(module)
    try:
        with contextlib.suppress(BrokenPipeError):
            Launcher().serve()
    finally:
        descendants = psutil.Process().children(recursive=True)
        for process in descendants:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(signal.SIGKILL)
        with contextlib.suppress(ChildProcessError):
            while True:
                os.wait()


if __name__ == "__main__":
    main()
