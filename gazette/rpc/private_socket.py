"""A Unix socket address that other users cannot reach."""

import functools
import os
import shutil
import socket
import sys
import tempfile

# Addresses hold about 100 bytes, and we add a directory and a file name.
_LONGEST_PARENT = 70


class PrivateSocket:
    """Bind a listener to `path`, call `hide()`, then connect to `path` as it is by then.

    The socket starts in a directory that only we may enter. On Linux, `hide()` keeps a descriptor
    of it and removes both, so that not even kill -9 leaves a file behind. An abstract address would
    leave none either, but every local user could connect to it, around the front door.
    """

    def __init__(self) -> None:
        short_enough = len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_PARENT
        self._directory = tempfile.mkdtemp(prefix="gazette-", dir=None if short_enough else "/tmp")
        self._descriptor: int | None = None
        self.path = os.path.join(self._directory, "grpc")

    def hide(self) -> None:
        if _removed_sockets_are_reachable():
            self._remove_files()

    def close(self) -> None:
        if self._descriptor is None:
            shutil.rmtree(self._directory, ignore_errors=True)
        else:
            os.close(self._descriptor)
            self._descriptor = None

    def _remove_files(self) -> None:
        self._descriptor = os.open(self.path, os.O_PATH)
        self.path = f"/proc/self/fd/{self._descriptor}"
        shutil.rmtree(self._directory)


@functools.cache
def _removed_sockets_are_reachable() -> bool:
    """Found by trying, since a sandbox may lack /proc or imitate it loosely."""
    if sys.platform != "linux":
        return False
    trial = PrivateSocket()
    try:
        with socket.socket(socket.AF_UNIX) as listener, socket.socket(socket.AF_UNIX) as client:
            listener.bind(trial.path)
            listener.listen()
            trial._remove_files()
            client.connect(trial.path)
    except OSError:
        return False
    finally:
        trial.close()
    return True
