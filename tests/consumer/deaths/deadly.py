"""An application that does what each click's user says, set up through the environment."""

import asyncio
import ctypes
import functools
import os
import resource
import signal
import time
from pathlib import Path

import psutil

import gazette
from gazette.allocator import keeper, lease
from tests.support.apps import counter

FOLDER = Path(os.environ["DEADLY_FOLDER"])
OPTIONS = os.environ["DEADLY_OPTIONS"].split()

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
if "impatient" in OPTIONS:
    lease.Orders = functools.partial(keeper.Orders, silence_seconds=2.0)


def act(deed):
    if deed == "ok" or (FOLDER / "mended").exists():
        return
    with (FOLDER / deed).open("a") as tries:
        tries.write("x")
    match deed:
        case "segfault":
            ctypes.string_at(0)
        case "exit":
            os._exit(3)
        case "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        case "hang":
            ctypes.PyDLL(None).pause()
        case "dawdle":
            ctypes.PyDLL(None).sleep(4)
        case "wait":
            while not (FOLDER / "go").exists():
                time.sleep(0.02)
        case "swell":  # The test is the OOM killer.
            hoard = []
            while True:
                hoard.append(b"x" * ((32 << 20) if len(hoard) < 8 else (2 << 20)))
                time.sleep(0.05 if len(hoard) < 100 else 60)
        case "wipe":  # As when the whole container is killed.
            for child in psutil.Process().children():
                child.kill()
            ctypes.string_at(0)


class Deadly(counter(os.environ["DEADLY_NAME"], partitions=2)):
    dead_letters = "letters" in OPTIONS

    def consume(self, txn, click):
        if click.user.startswith("timer:"):
            txn.set_timer(click.user.removeprefix("timer:"), txn.now)
        else:
            act(click.user)
        super().consume(txn, click)

    def on_timer(self, txn, key):
        act(key)

    @gazette.query(key="deed")
    def dare(self, store, deed: str) -> str:
        act(deed)
        return deed

    if "async" in OPTIONS:
        concurrency, plain = 8, consume

        async def consume(self, txn, click):
            await asyncio.sleep(0.01)
            self.plain(txn, click)

    if "batches" in OPTIONS:

        def consume_batch(self, txn, clicks):
            for click in clicks:
                self.consume(txn, click)
