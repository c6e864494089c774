"""Takes away from this process what Windows or macOS lacks."""

import asyncio
import importlib
import os
import signal
import socket
import sys
import tempfile

# Python 3.11's documentation gives these as not available there.
NOT_ON_MACOS = {
    os: """O_DIRECT O_NOATIME O_PATH O_TMPFILE copy_file_range eventfd fdatasync getrandom
        memfd_create pidfd_open pipe2 posix_fadvise posix_fallocate sched_getaffinity
        sched_setaffinity splice waitid""",
    signal: "pidfd_send_signal sigtimedwait sigwaitinfo",
    socket: "SOCK_CLOEXEC SOCK_NONBLOCK TCP_CORK TCP_KEEPIDLE TCP_QUICKACK TCP_USER_TIMEOUT",
}
_NOT_ON_WINDOWS = {
    os: """O_CLOEXEC O_DIRECTORY O_NOFOLLOW O_NONBLOCK fchmod fork geteuid getuid killpg pread
        preadv pwrite register_at_fork set_blocking setsid statvfs wait writev""",
    signal: "SIGCONT SIGHUP SIGKILL SIGPIPE SIGSTOP SIGUSR1 alarm pthread_kill setitimer",
    socket: "AF_UNIX",
}
_MODULES_NOT_ON_WINDOWS = ("fcntl", "grp", "pty", "pwd", "resource", "termios", "tty", "uvloop")
# Loaded first, as on Linux they count on what is about to go.
_LIBRARIES = "aiohttp.web click concurrent.futures.thread grpc.aio psutil rich.console uuid"


def pretend(platform):
    for library in _LIBRARIES.split():
        importlib.import_module(library)
    sys.modules["inotify_simple"] = None
    tempfile._O_TMPFILE_WORKS = False
    for lacking in [NOT_ON_MACOS, *([_NOT_ON_WINDOWS] if platform == "win32" else [])]:
        for module, names in lacking.items():
            for name in names.split():
                vars(module).pop(name, None)
    if platform == "win32":
        sys.modules.update(dict.fromkeys(_MODULES_NOT_ON_WINDOWS))
        socket.socketpair = lambda: _socketpair(1)
        asyncio.new_event_loop = asyncio.SelectorEventLoop
        del asyncio.SelectorEventLoop.add_signal_handler
    sys.platform = _OursAlone(platform)


_socketpair = socket.socketpair


class _OursAlone(str):
    """Is the pretended platform to Gazette's code, and the real one to every library."""

    def __new__(cls, pretended):
        self = super().__new__(cls, sys.platform)
        self.pretended = pretended
        return self

    def __eq__(self, other):
        is_ours = sys._getframe(1).f_globals["__name__"].startswith("gazette")
        return other == (self.pretended if is_ours else str(self))

    def __ne__(self, other):
        is_ours = sys._getframe(1).f_globals["__name__"].startswith("gazette")
        return other != (self.pretended if is_ours else str(self))

    __hash__ = str.__hash__
