"""A small process that renews a worker's lease, so that renewal does not need the worker's GIL.

The worker sends its orders as one line on the keeper's input, then a byte for each heartbeat.
The keeper answers each renewal with its expiry on the monotonic clock, which processes share.
It also speaks for a worker that a witness takes for dead, however busy the worker is, and
reports where a worker was when it died (`lookout.py`).
"""

import asyncio
import contextlib
import logging
import os
import signal
import struct
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import psutil

from gazette.allocator.lookout import Lookout, is_stopped
from gazette.allocator.standing import Standing, restate, standing_of
from gazette.errors import GazetteError, Unavailable
from gazette.etcd.client import EtcdClient
from gazette.etcd.mirror import Mirror
from gazette.rpc.security import Security

RENEWALS_PER_LEASE = 4
REVOKE_SECONDS = 2.0
_RETRY_SECONDS = 0.05
_EXPIRY = struct.Struct("d")
_INPUT, _OUTPUT = 0, 1


@dataclass(frozen=True)
class Orders:
    endpoints: tuple[str, ...]
    security: Security
    lease: int
    lease_seconds: float
    member_key: str
    whereabouts: str = ""  # The folder in which the worker says what it is doing, if it does.
    # A worker that is silent for longer is taken to be hung, not busy.
    silence_seconds: float = 30.0
    worker: int = field(default_factory=os.getpid)


class Keeper:
    """The worker's handle on its keeper. Leaving the context ends the keeper, not the lease."""

    def __init__(self, orders: Orders) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,  # Out of reach of the terminal's Ctrl-C and Ctrl-Z.
        )
        self._input, self._output = (
            pipe.fileno() for pipe in (self._process.stdin, self._process.stdout) if pipe
        )
        with contextlib.suppress(BrokenPipeError):
            os.write(self._input, msgspec.json.encode(orders, enc_hook=os.fspath) + b"\n")
        os.set_blocking(self._input, False)
        os.set_blocking(self._output, False)

    def __enter__(self) -> "Keeper":
        return self

    def __exit__(self, *error: object) -> None:
        with self._process:  # Closes the pipes and reaps it.
            self._process.kill()

    def heartbeat(self) -> bool:
        """Whether the keeper is alive."""
        with contextlib.suppress(BlockingIOError, BrokenPipeError):
            os.write(self._input, b".")
        return self._process.poll() is None

    def renewed_until(self) -> float:
        """The latest expiry reported since the last call, or 0."""
        try:
            reports = os.read(self._output, 8192 * _EXPIRY.size)
        except BlockingIOError:
            return 0.0
        return max((expiry for (expiry,) in _EXPIRY.iter_unpack(reports)), default=0.0)


class _Vigil:
    """The keeper's own side."""

    def __init__(self, orders: Orders) -> None:
        self._orders = orders
        self._etcd = EtcdClient(orders.endpoints, orders.security)
        self._heard_at = time.monotonic()
        self._worker_gone = asyncio.Event()
        self._lookout = None
        if orders.whereabouts:
            self._lookout = Lookout(
                self._etcd,
                orders.worker,
                Path(orders.whereabouts),
                orders.silence_seconds,
                lambda: self._heard_at,
            )

    async def run(self) -> None:
        asyncio.get_running_loop().add_reader(_INPUT, self._listen)
        async with asyncio.TaskGroup() as tasks:
            own = Mirror(self._etcd, self._orders.member_key, lambda changes: None)
            duties = [tasks.create_task(c) for c in (self._renew(), own.watch(), self._vouch(own))]
            if self._lookout:
                duties.append(tasks.create_task(self._lookout.run()))
            await self._worker_gone.wait()
            for duty in duties:
                duty.cancel()
        if self._lookout:  # First, so that whoever takes over finds it.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(REVOKE_SECONDS):
                    await self._lookout.report_death()
        # The worker's items can move now, rather than when the lease runs out.
        with contextlib.suppress(GazetteError, TimeoutError):
            async with asyncio.timeout(REVOKE_SECONDS):
                await self._etcd.revoke(self._orders.lease)

    def _listen(self) -> None:
        if os.read(_INPUT, 4096):
            self._heard_at = time.monotonic()
        else:
            asyncio.get_running_loop().remove_reader(_INPUT)
            self._worker_gone.set()

    async def _renew(self) -> None:
        interval = self._orders.lease_seconds / RENEWALS_PER_LEASE
        # A child that the worker forked can hold the pipe open after the worker has died.
        while os.getppid() == self._orders.worker:
            sent_at = time.monotonic()
            if self._worker_is_running():
                with contextlib.suppress(Unavailable, BlockingIOError, BrokenPipeError):
                    if left := await self._etcd.renew(self._orders.lease, timeout=2 * interval):
                        os.write(_OUTPUT, _EXPIRY.pack(sent_at + left))
            await asyncio.sleep(sent_at + interval - time.monotonic())
        self._worker_gone.set()

    async def _vouch(self, own: Mirror) -> None:
        while True:
            member = own.values.get(self._orders.member_key)
            ours = member and member.lease == self._orders.lease
            if not (member and ours and standing_of(member.value) == Standing.QUESTIONED):
                await own.next_change()
            elif os.getppid() != self._orders.worker:
                return self._worker_gone.set()
            else:
                try:
                    answer = await self._etcd.txn(*restate(member, Standing.WATCHED))
                    await own.wait_for(answer.revision)
                except Unavailable:
                    await asyncio.sleep(_RETRY_SECONDS)

    def _worker_is_running(self) -> bool:
        silence, allowed = time.monotonic() - self._heard_at, self._orders.silence_seconds
        if silence > allowed and not (self._lookout and silence <= self._lookout.silence_allowed()):
            return False
        try:
            return not is_stopped(psutil.Process(self._orders.worker))
        except psutil.NoSuchProcess:
            return False


def _main() -> None:
    # A service manager signals every process, and the worker needs its lease to exit gracefully.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    logging.disable(logging.WARNING)  # The worker meets the same trouble, and reports it.
    os.set_blocking(_OUTPUT, False)
    if line := sys.stdin.buffer.readline():
        orders = msgspec.json.decode(line, type=Orders, dec_hook=lambda kind, text: kind(text))
        asyncio.run(_Vigil(orders).run())
    os._exit(0)  # There is nothing to save, and a supervisor may be waiting for us to go.


if __name__ == "__main__":
    _main()
