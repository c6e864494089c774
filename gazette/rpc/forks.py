"""gRPC does not survive a fork: its threads stay behind, so it hangs or crashes the child."""

import ctypes
import os
import threading

from gazette.errors import InvalidInput

_POLLER = "_poll_wrapper"  # gRPC runs this thread for as long as any channel or server exists.

_is_running = _is_inherited = False
_locks: dict[int, threading.Lock] = {}


def grpc_is_inherited() -> bool:
    return _is_inherited


def needs_grpc(what: str) -> InvalidInput:
    return InvalidInput(
        f"{what} needs gRPC, which cannot work here, as this process was forked from one that was "
        "using it; connect only after the fork, or spawn the process"
    )


def lock_of_process() -> threading.Lock:
    """Unlike an inherited lock, it cannot be held by a thread that stayed behind."""
    return _locks.setdefault(os.getpid(), threading.Lock())


def abandon(inherited: object) -> None:
    """Never free it, even at exit: closing its sockets and polls would act on the parent's."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))


def _before_fork() -> None:
    global _is_running
    _is_running = any(_POLLER in thread.name for thread in threading.enumerate())


def _in_child() -> None:
    global _is_inherited
    _is_inherited = _is_inherited or _is_running


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
