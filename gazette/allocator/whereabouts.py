"""What a worker's threads are doing, in files that its keeper reads and that outlive it."""

import contextlib
import mmap
import re
import time
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path

import msgspec
from msgspec.structs import replace

CRASH_FILE = "crash"
"""Where `faulthandler` writes."""
WATCHED_FILE = "watched"
"""Made by the keeper once it has started."""
EXPENDABLE_FILE = "expendable"
"""Made by a worker that has its process to itself, which the keeper may then kill if it hangs."""

_PAGE_BYTES = 8192
_KEPT_SECONDS = 3600.0
_CRASHED_THREAD = re.compile(r"^Current thread 0x([0-9a-f]+).*\n((?:  .*\n){0,8})", re.MULTILINE)


class Cause(StrEnum):
    """Evidence that a death came from within. A kill from outside leaves none."""

    CRASH = "crash"
    EXIT = "exit"
    # These three are true of the process, and so of every call that was under way in it.
    CRASH_ELSEWHERE = "crash-elsewhere"
    MEMORY = "memory"
    HANG = "hang"

    @property
    def names_the_thread(self) -> bool:
        return self in (Cause.CRASH, Cause.EXIT)


class Place(msgspec.Struct, frozen=True, omit_defaults=True):
    """A call into the application. For messages: their journal, offsets and number."""

    kind: str
    name: str = ""
    begin: int = 0
    end: int = 0
    count: int = 0

    def overlaps(self, other: "Place") -> bool:
        same = (self.kind, self.name) == (other.kind, other.name)
        return same and (not self.count or (self.begin < other.end and other.begin < self.end))

    def __str__(self) -> str:
        if self.count == 1:
            return f"the message of {self.name} at offset {self.begin}"
        if self.count:
            return f"one of the messages of {self.name} from offset {self.begin} to {self.end}"
        return self.name


class Sighting(msgspec.Struct, frozen=True, omit_defaults=True):
    key: str
    """Where in etcd to report it."""
    term: str
    thread: int
    """As Python knows it."""
    native_thread: int = 0
    """0 if the calls may run on another."""
    place: Place | None = None
    also: tuple[Place, ...] = ()
    """With async handlers, the messages of other journals that are in flight."""
    since: float = 0.0
    """On the monotonic clock, which processes share."""
    cpu_before: float = 0.0
    """The thread's CPU time when the call began."""
    retrial: bool = False
    """The call has brought a process down before, so it is given longer."""
    cause: Cause | None = None
    trace: str = ""
    last: bool = False
    """Nothing came after it. Otherwise it was sent ahead, in case nobody lives to report."""


class Page:
    """One thread's latest sighting. A write makes no system call, so it keeps the GIL."""

    def __init__(self, folder: Path, term: str) -> None:
        self.path = folder / f"{term}.page"
        with self.path.open("w+b", buffering=0) as file:
            file.write(bytes(_PAGE_BYTES))  # On a full disk, a sparse file would end in SIGBUS.
            self._memory = mmap.mmap(file.fileno(), _PAGE_BYTES)

    def write(self, sighting: Sighting) -> None:
        line = msgspec.json.encode(sighting) + b"\n"
        self._memory[: len(line)] = line


def sightings(folder: Path) -> Iterator[Sighting]:
    for path in folder.glob("*.page"):
        # Its thread may have just ended, or be writing.
        with contextlib.suppress(OSError, msgspec.DecodeError):
            yield msgspec.json.decode(path.read_bytes().partition(b"\n")[0], type=Sighting)


def last_sightings(folder: Path) -> list[Sighting]:
    """Of a worker that has died. If one thread is known to be the cause, the others are clear."""
    found = [replace(sighting, last=True) for sighting in sightings(folder)]
    if dump := crash_dump(folder):
        crashed = _CRASHED_THREAD.search(dump)
        thread, stack = (int(crashed[1], 16), crashed[2]) if crashed else (None, "")
        trace = f"{dump.splitlines()[0]}\n{stack}".rstrip()
        found = [
            replace(
                s, cause=Cause.CRASH if s.thread == thread else Cause.CRASH_ELSEWHERE, trace=trace
            )
            for s in found
        ]
    if culprits := [s for s in found if s.cause and s.cause.names_the_thread]:
        return [s if s in culprits else replace(s, place=None) for s in found]
    return found


def crash_dump(folder: Path) -> str:
    with contextlib.suppress(OSError):
        return (folder / CRASH_FILE).read_text(errors="replace")
    return ""


def may_be_wanted(folder: Path) -> bool:
    """Whether a dead worker's folder has sightings that its keeper did not live to report."""
    return any(page.stat().st_mtime > time.time() - _KEPT_SECONDS for page in folder.glob("*.page"))
