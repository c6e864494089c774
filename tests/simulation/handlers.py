"""Messages that their handler cannot get past, until the fault ends as if a fix were deployed."""

from collections import Counter
from dataclasses import dataclass
from functools import partial

from gazette.allocator.whereabouts import CRASH_FILE, Page
from gazette.consumer.transaction import context_of
from tests.simulation.applications import First, Second
from tests.simulation.probes import around

_MOST_DEATHS = 2


@dataclass(eq=False)
class _Poison:
    application: str
    strike: object
    number: int = 0  # Of the first message that the application meets.


class Handlers:
    def __init__(self, cluster, history, kill):
        self._world, self._history, self._kill = cluster.world, history, kill
        self._poisons, self._deaths = [], Counter()
        self._latest = None  # The page that was last written, and what it says.
        for application in (First, Second):
            around(application, "consume")(self._consume)

        @around(Page, "write")
        def _(write, page, sighting):
            if not self._world.current.dead:
                write(page, sighting)
                self._latest = page, sighting

    def make_raise(self, application):
        return self._poison(_Poison(application, self._raise))

    def make_crash(self, application):
        return self._poison(_Poison(application, self._crash))

    def _poison(self, poison):
        self._poisons.append(poison)
        return partial(self._poisons.remove, poison)

    def _consume(self, consume, application, txn, message):
        consume(application, txn, message)  # So that there is work to undo.
        for poison in self._poisons:
            if poison.application == application.name:
                poison.number = poison.number or message.number
                if poison.number == message.number:
                    poison.strike(context_of(txn).envelope())

    def _raise(self, place):
        self._history.excuses.add(text := f"cannot handle {place.journal} at {place.begin}.")
        raise ValueError(text)

    def _crash(self, place):
        """As a segfault would, which leaves a dump. Hosts share a disk, so it needs no keeper."""
        page, sighting = self._latest
        dump = f"Fatal Python error: Segmentation fault\n\nCurrent thread 0x{sighting.thread:x}\n"
        (page.path.parent / CRASH_FILE).write_text(dump)
        self._history.reached["handlers crashed"] += 1
        self._history.excuses.add(blame := f"{place.journal} at offset {place.begin} killed")
        self._deaths[blame] += 1
        if self._deaths[blame] > _MOST_DEATHS:
            self._world.anomaly("crash loop", f"{blame} {self._deaths[blame]} consumers")
        self._world.after(0.2, self._kill(self._world.current.name))
        raise SystemExit  # Nothing of a dead process runs, so this only ends the call.
