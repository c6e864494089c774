"""Marks each call into the application, and retries the suspects so that a death names one."""

import contextlib
import ctypes
import faulthandler
import functools
import hashlib
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import FrameType
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from gazette.allocator.whereabouts import CRASH_FILE, Cause, Page, Place, Sighting
from gazette.consumer.deaths.suspects import Suspect
from gazette.consumer.transaction import Context, Transaction, context_of
from gazette.errors import DataError
from gazette.message.frames import Frames

BEGIN = Place("hook", "the application's begin")
FINALIZE = Place("hook", "the application's finalize")
ON_SPLIT = Place("hook", "the application's on_split")
TIMERS = Place("hook", "on_timer or a layer's callback")

# After what was likely an ordinary kill, messages go singly for only this long.
_SINGLY_SECONDS = 0.25
# One stall, such as a first call or a slow write to etcd, must not use all of that up.
_MOST_CHARGED_SECONDS = _SINGLY_SECONDS / 4
# Who dies with its keeper writes to etcd before each call, so it splits batches only this finely.
_ANNOUNCED_PIECES = 64
_ANNOUNCING_SECONDS = 5.0
_LONGEST_QUEUE_SECONDS = 120.0
_MOST_JOURNALS_SHOWN = 10  # So that a sighting fits its page.
_ENDS_THE_PROCESS = (os._exit, os.kill, os.killpg, signal.raise_signal, signal.pthread_kill)

_one_at_a_time = threading.Lock()


class Guard:
    """Used on the shard's thread. With no arguments it does nothing.

    `idle` is what the page says between calls. `announce` sends a sighting ahead.
    """

    def __init__(
        self,
        page: Page | None = None,
        idle: Sighting = Sighting("", "", 0),  # noqa: B008 (it is frozen)
        suspects: Sequence[Suspect] = (),
        announce: Callable[[Sighting], None] | None = None,
    ) -> None:
        self._page = page
        self._shown = idle
        self._announce = announce
        self._announce_until: float | None = None
        self._singly_left = _SINGLY_SECONDS
        self._elsewhere = False
        self.suspects = suspects
        self.passed: dict[Suspect, float] = {}
        """When each suspect first returned, or was set aside."""
        self.exit_watch: Callable[..., None] | None = None
        """During a trial, the profile function for any other thread that runs the call."""

    def deliver(
        self,
        txn: Transaction[Any],
        frames: Frames,
        consume: Callable[[Transaction[Any], Frames], None],
        set_aside: Callable[[Transaction[Any], Frames, Exception], None] | None,
    ) -> None:
        for piece in self._pieces(frames) if self.suspects else (frames,):
            place = place_of(piece)
            suspect = self._suspect_at(place)
            if suspect and suspect.guilty and set_aside:
                set_aside(txn, piece, DataError(str(suspect)))
                self.passed[suspect] = time.monotonic()
            else:
                with self.at(place, context_of(txn)):
                    consume(txn, piece)

    @contextlib.contextmanager
    def at(self, place: Place, context: Context | None = None) -> Iterator[None]:
        """Around a call into the application. Raises rather than let a guilty one run."""
        outer = self._shown
        suspect = self._suspect_at(place)
        if suspect and suspect.guilty:
            raise DataError(f"{suspect}\n{_remedy(place)}")
        with self._on_trial(suspect, place, context) if suspect else contextlib.nullcontext():
            retrial = outer.retrial or bool(suspect and suspect.cause)
            now, cpu = time.monotonic(), time.thread_time()
            self._show(replace(outer, place=place, since=now, cpu_before=cpu, retrial=retrial))
            self._send_ahead(on_trial=suspect is not None)
            try:
                yield
            finally:
                self._show(outer)

    def calls_run_elsewhere(self) -> None:
        """From now on, what this thread does says nothing of the application's coroutines."""
        self._elsewhere = True

    def show_in_flight(self, spans: Iterable[Place]) -> None:
        """Async handlers outlast the call that starts them, so this stands until the next."""
        by_journal: dict[str, Place] = {}
        for new in spans:
            if (old := by_journal.get(new.name)) is not None:
                begin, end = min(old.begin, new.begin), max(old.end, new.end)
                new = replace(new, begin=begin, end=end, count=old.count + new.count)
            by_journal[new.name] = new
        places = [*by_journal.values()][:_MOST_JOURNALS_SHOWN]
        place, also = places[0] if places else None, places[1:]
        self._show(replace(self._shown, place=place, also=tuple(also), since=time.monotonic()))
        if place is not None:
            self._send_ahead(on_trial=False)

    def accused(self, frames: Frames) -> NDArray[np.bool_]:
        """Which of them must run with no other in flight. That is too dear for the doubtful."""
        accused = np.zeros(len(frames), np.bool_)
        for suspect in self.suspects:
            if (place := suspect.place).count and place.name == frames.journal:
                inside = (frames.ends > place.begin) & (frames.begins < place.end)
                accused |= inside & (not suspect.is_doubtful)
        return accused

    def clear_doubtful(self, read_through: Mapping[str, int]) -> None:
        """Those that were not tried alone have passed once all before their end is handled."""
        for suspect in self.suspects:
            if suspect.is_doubtful and 0 < suspect.place.end <= read_through.get(
                suspect.place.name, 0
            ):
                self.passed.setdefault(suspect, time.monotonic())

    def _suspect_at(self, place: Place) -> Suspect | None:
        found = [suspect for suspect in self.suspects if suspect.place.overlaps(place)]
        return max(found, key=lambda suspect: suspect.guilty) if found else None

    def _show(self, sighting: Sighting) -> None:
        self._shown = sighting
        if self._page is not None:
            self._page.write(replace(sighting, native_thread=0) if self._elsewhere else sighting)

    def _send_ahead(self, *, on_trial: bool) -> None:
        if self._announce is not None:
            self._announce_until = self._announce_until or time.monotonic() + _ANNOUNCING_SECONDS
            if on_trial or time.monotonic() < self._announce_until:
                self._announce(self._shown)

    def _pieces(self, frames: Frames) -> Iterator[Frames]:
        """The frames in order, with the guilty alone, and the suspects as nearly so as is cheap.

        Frames come in the order of their commits, not of their offsets. No piece reaches across a
        suspect, or it would be taken for that suspect.
        """
        sizes = np.zeros(len(frames), np.int64)  # Of a piece that starts here; 0 for no bound.
        doubtful = np.zeros(len(frames), np.bool_)
        cuts = np.zeros(len(frames) - 1, np.bool_)
        for suspect in sorted(self.suspects, key=lambda suspect: suspect.guilty):
            if (place := suspect.place).count and place.name == frames.journal:
                before, after = frames.ends <= place.begin, frames.begins >= place.end
                cuts |= np.diff(before) | np.diff(after)
                inside = ~(before | after)
                sizes[inside] = math.ceil(place.count / _ANNOUNCED_PIECES) if self._announce else 1
                doubtful[inside] = suspect.is_doubtful
        edges = np.flatnonzero(cuts) + 1
        start = 0
        for stop in (*edges.tolist(), len(frames)):
            while start < stop:
                size, began = int(sizes[start]), time.monotonic()
                if not size or (doubtful[start] and self._singly_left <= 0):
                    size = len(frames)
                end = min(stop, start + size)
                yield frames[start:end]
                if doubtful[start]:
                    self._singly_left -= min(time.monotonic() - began, _MOST_CHARGED_SECONDS)
                start = end

    @contextlib.contextmanager
    def _on_trial(self, suspect: Suspect, place: Place, context: Context | None) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            # So that what the keeper sees of the whole process is no other suspect's doing.
            must_queue = suspect.cause and not self._shown.retrial
            if must_queue and _one_at_a_time.acquire(timeout=_LONGEST_QUEUE_SECONDS):
                stack.callback(_one_at_a_time.release)
            # The keeper cannot learn how its parent ended, so an exit is caught on its way out.
            if sys.getprofile() is None:
                stack.callback(sys.setprofile, None)
                stack.callback(setattr, self, "exit_watch", None)
                self.exit_watch = functools.partial(self._notice_exit, os.getpid(), context)
                sys.setprofile(self.exit_watch)
            yield
        if place.end >= suspect.place.end:
            self.passed.setdefault(suspect, time.monotonic())

    def _notice_exit(
        self, pid: int, context: Context | None, frame: FrameType, event: str, function: object
    ) -> None:
        if event[:2] != "c_" or function not in _ENDS_THE_PROCESS or os.getpid() != pid:
            return
        seen = self._shown
        if event == "c_call":
            trace = f"  at line {frame.f_lineno} of {frame.f_code.co_filename[-500:]}"
            seen = replace(seen, cause=Cause.EXIT, trace=trace)
            one, place = context.envelope() if context else None, seen.place
            if one and place and place.count > 1 and one.journal == place.name:
                seen = replace(seen, place=replace(place, begin=one.begin, end=one.end, count=1))
        if self._page is not None:
            self._page.write(seen)
        if self._announce is not None:
            self._announce(seen)


def place_of_query(name: str, arguments: Mapping[str, object]) -> Place:
    """Arguments may be long or private, so only their hash is stored."""
    digest = hashlib.blake2s(repr(sorted(arguments.items())).encode(), digest_size=8).hexdigest()
    return Place("query", f"the query {name} (with arguments whose hash is {digest})")


def record_crashes(folder: Path, *, take_over: bool) -> None:
    """Have a fatal signal say in which thread it arose. Unless somebody else handles it.

    A virtual machine in the process, such as Java's, needs its own handler to come first.
    """
    handler_of = ctypes.pythonapi.PyOS_getsig
    handler_of.restype = ctypes.c_void_p
    if not handler_of(int(signal.SIGSEGV)) or (take_over and faulthandler.is_enabled()):
        faulthandler.enable(_crash_file(folder))


@functools.cache
def _crash_file(folder: Path) -> int:
    """Never closed: a signal may come at any time, and must not write to a reused descriptor."""
    return os.open(folder / CRASH_FILE, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)


def place_of(frames: Frames) -> Place:
    begin, end = int(frames.begins.min()), int(frames.ends.max())
    return Place("messages", frames.journal, begin, end, len(frames))


def _remedy(place: Place) -> str:
    if place.kind == "query":
        return "Mend the application, and allow it again with `gazctl shards unassign`"
    retry = "Mend the application, and retry with `gazctl shards unassign --failed`"
    if not place.count:
        return retry
    return f"{retry}; or restart with dead_letters = True, which sets this message aside unread"
