"""Says when a directory is worth listing again. What to record is never decided here."""

import logging
import os
from pathlib import Path
from typing import NamedTuple, Protocol

logger = logging.getLogger(__name__)


class Changed(NamedTuple):
    """Whether names may have come or gone since the last poll."""

    wals: bool
    anything: bool


class Watch(Protocol):
    def poll(self) -> Changed: ...

    def close(self) -> None: ...


class InotifyWatch:
    def __init__(self, directory: Path) -> None:
        from inotify_simple import INotify, flags  # Linux only.

        self._inotify = INotify()
        try:
            mask = flags.CREATE | flags.DELETE | flags.MOVED_FROM | flags.MOVED_TO
            self._inotify.add_watch(directory, mask)
        except OSError:
            self._inotify.close()
            raise

    def poll(self) -> Changed:
        names = [event.name for event in self._inotify.read(timeout=0)]
        # An event without a name is an overflow, which could hide any other.
        return Changed(any(not name or name.endswith(".log") for name in names), bool(names))

    def close(self) -> None:
        self._inotify.close()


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
    except (ImportError, OSError) as error:  # Another system, or the user's limit on instances.
        logger.debug("listing %s at each commit, as inotify is unavailable: %s", directory, error)
        return ListingWatch(directory)
