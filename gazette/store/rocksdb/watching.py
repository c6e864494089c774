"""Says when a directory is worth listing again. What to record is never decided here."""

import logging
import os
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Protocol

logger = logging.getLogger(__name__)


class Changed(NamedTuple):
    """Whether names may have come or gone since the last poll."""

    wals: bool
    anything: bool


class Watch(Protocol):
    def poll(self) -> Changed: ...

    def close(self) -> None: ...


class _Inotify:
    """One instance for the whole process, as a user may have as few as 128."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._instance: Any = None
        self._changed: dict[int, Changed] = {}

    def add(self, directory: Path) -> int:
        from inotify_simple import INotify, flags  # Linux only.

        with self._lock:
            self._instance = self._instance or INotify()
            mask = flags.CREATE | flags.DELETE | flags.MOVED_FROM | flags.MOVED_TO
            number: int = self._instance.add_watch(directory, mask)
            self._changed[number] = _NOTHING
            return number

    def take(self, number: int) -> Changed:
        with self._lock:
            for event in self._instance.read(timeout=0):
                if event.wd < 0:  # An overflow, which could hide any other event.
                    self._changed = dict.fromkeys(self._changed, Changed(True, True))
                elif before := self._changed.get(event.wd):
                    wals = before.wals or not event.name or event.name.endswith(".log")
                    self._changed[event.wd] = Changed(wals, True)
            changed, self._changed[number] = self._changed[number], _NOTHING
            return changed

    def remove(self, number: int) -> None:
        with self._lock, suppress(OSError):  # A watch ends by itself with its directory.
            del self._changed[number]
            self._instance.rm_watch(number)


_NOTHING = Changed(False, False)
_inotify = _Inotify()


class InotifyWatch:
    def __init__(self, directory: Path) -> None:
        self._number = _inotify.add(directory)

    def poll(self) -> Changed:
        return _inotify.take(self._number)

    def close(self) -> None:
        _inotify.remove(self._number)


class ListingWatch:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._names = set(os.listdir(directory))

    def poll(self) -> Changed:
        before, self._names = self._names, set(os.listdir(self._directory))
        # A listing that races with a rename can miss a name, so WALs are always looked for.
        return Changed(True, self._names != before)

    def close(self) -> None:
        pass


def watch(directory: Path) -> Watch:
    try:
        return InotifyWatch(directory)
    except (ImportError, OSError) as error:  # Another system, or one of the user's limits.
        logger.debug("listing %s at each commit, as inotify is unavailable: %s", directory, error)
        return ListingWatch(directory)
