"""`gazette dev --reload`: the applications run in a child process, which a change replaces.

A new child first only loads the code, so the old one serves on if that fails. A socket carries the
orders, the child's byte for "loaded", and then a byte each for "start" and "stop".
"""

import asyncio
import contextlib
import importlib.util
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Coroutine
from pathlib import Path
from typing import Any

import click
import msgspec

from gazette.cli.common import configure_logging, run_until_signal
from gazette.cli.own_logs import show_own_info
from gazette.cli.run import DevAddresses, serve_beside_dev
from gazette.errors import GazetteError, InvalidInput

_STOP_SECONDS = 15.0
_POLL_SECONDS = 0.05
_GATHER_MILLISECONDS = 300


class Orders(msgspec.Struct):
    references: tuple[str, ...]
    addresses: DevAddresses
    log_level: str
    log_format: str
    shows_own_info: bool


async def serve_and_reload(orders: Orders) -> None:
    """Until cancelled. No fault of the applications ends it."""
    changed = asyncio.Event()
    await _first(_watch(changed), _replace_on_change(orders, changed))


async def _watch(changed: asyncio.Event) -> None:
    import watchfiles

    try:
        async for changes in watchfiles.awatch(
            Path.cwd(),
            watch_filter=watchfiles.PythonFilter(),
            debounce=_GATHER_MILLISECONDS,
            ignore_permission_denied=True,
        ):
            paths = sorted({path for _, path in changes})
            for path in paths:
                # Python would trust it after an edit that kept the file's size and its second.
                with contextlib.suppress(OSError):
                    os.unlink(importlib.util.cache_from_source(path))
            click.echo(f"{os.path.relpath(paths[0])} changed; reloading", err=True)
            changed.set()
    except OSError as error:
        raise InvalidInput(
            f"cannot watch {Path.cwd()}: {error}; run from the application's own folder, or set "
            "WATCHFILES_FORCE_POLLING=true"
        ) from None


async def _replace_on_change(orders: Orders, changed: asyncio.Event) -> None:
    async with contextlib.AsyncExitStack() as serving:
        current: _Child | None = None
        while True:
            changed.clear()
            async with contextlib.AsyncExitStack() as trying:
                candidate = _Child()
                trying.push_async_callback(candidate.stop)
                await _first(candidate.load(orders), changed.wait())
                if changed.is_set():
                    continue
                if candidate.is_loaded:
                    await serving.aclose()
                    await serving.enter_async_context(trying.pop_all())
                    (current := candidate).start()
                elif current is not None and current.is_running:
                    click.echo("the previous code runs on until the next change", err=True)
            await _first(_report_end(current), changed.wait())


async def _report_end(child: "_Child | None") -> None:
    if child is None or await child.wait():
        click.echo("no application is running; waiting for a change", err=True)
    await asyncio.Event().wait()


async def _first(*work: Coroutine[Any, Any, object]) -> None:
    """Run them until one ends, and raise what that one does."""
    tasks = [asyncio.create_task(each) for each in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in done:
        task.result()


class _Child:
    """It keeps the terminal, so that a breakpoint in the application works."""

    def __init__(self) -> None:
        self.is_loaded = self._is_started = False
        self._socket, theirs = socket.socketpair()
        with theirs:
            command = [sys.executable, "-P", "-m", __name__, str(theirs.fileno())]
            self._process = subprocess.Popen(command, pass_fds=[theirs.fileno()])
        self._socket.setblocking(False)

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    async def load(self, orders: Orders) -> None:
        loop = asyncio.get_running_loop()
        with contextlib.suppress(ConnectionError):
            await loop.sock_sendall(self._socket, msgspec.json.encode(orders) + b"\n")
            self.is_loaded = bool(await loop.sock_recv(self._socket, 1))
        if not self.is_loaded:  # It has yet to say why.
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self.wait(), _STOP_SECONDS)

    def start(self) -> None:
        self._is_started = True
        self._nudge()

    async def wait(self) -> int:
        while self.is_running:
            await asyncio.sleep(_POLL_SECONDS)
        return self._process.returncode

    async def stop(self) -> None:
        try:
            if self._is_started:
                self._nudge()
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self.wait(), _STOP_SECONDS)
        finally:
            self._process.kill()
            self._process.wait()
            self._socket.close()

    def _nudge(self) -> None:
        with contextlib.suppress(ConnectionError):
            self._socket.send(b".")


def _main() -> None:
    from gazette.consumer.loading import load_applications

    parent = socket.socket(fileno=int(sys.argv.pop()))
    parent.set_inheritable(False)
    with parent.makefile("rb") as lines:
        orders = msgspec.json.decode(lines.readline(), type=Orders)
    configure_logging(orders.log_level, orders.log_format)
    if orders.shows_own_info:
        show_own_info(orders.references)
    loaded = load_applications(orders.references)
    parent.send(b".")

    async def serve(stop: asyncio.Event) -> None:
        loop = asyncio.get_running_loop()
        threading.Thread(target=obey, args=(loop, stop), daemon=True).start()
        await _first(serve_beside_dev(loaded, orders.addresses), stop.wait())

    def obey(loop: asyncio.AbstractEventLoop, stop: asyncio.Event) -> None:
        with contextlib.suppress(ConnectionError):
            while parent.recv(1):
                with contextlib.suppress(RuntimeError):  # Ctrl-C has ended the loop already.
                    loop.call_soon_threadsafe(stop.set)
        os._exit(1)  # The parent was killed, and its successor will want our ports.

    if parent.recv(1):
        run_until_signal(serve)


if __name__ == "__main__":
    try:
        _main()
    except GazetteError as failure:
        sys.exit(f"Error: {failure}")
    except KeyboardInterrupt:
        pass
