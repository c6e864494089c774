"""Processes on a virtual clock. Each has an event loop; one real thread runs them all in turn."""

import asyncio
import heapq
import itertools
import random
import sys
from collections import deque

_serials = itertools.count(1)
TURN_SECONDS = 20e-6


class Numbered:
    """Hashed by age and not by address, so that a set of these has the same order in each run."""

    def __hash__(self):
        if not hasattr(self, "_serial"):
            self._serial = next(_serials)
        return self._serial


class _Future(Numbered, asyncio.Future):
    pass


class _Task(Numbered, asyncio.Task):
    pass


class World:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.now = 0.0
        self.current = None  # The process whose code is running.
        self.anomalies = []
        self._events = []
        self._order = itertools.count()

    def at(self, when, action, *arguments):
        heapq.heappush(self._events, (when, next(self._order), action, arguments))

    def after(self, seconds, action, *arguments):
        self.at(self.now + seconds, action, *arguments)

    def run(self, seconds, until=lambda: False):
        """Whether `until` came true in time. The first anomaly ends every run."""
        end = self.now + seconds
        while self._events and self._events[0][0] <= end and not self.anomalies:
            when, _, action, arguments = heapq.heappop(self._events)
            self.now = max(self.now, when)
            action(*arguments)
            if until():
                return True
        self.now = self.now if self.anomalies else max(self.now, end)
        return until()

    def anomaly(self, kind, detail):
        self.anomalies.append(f"{kind}: {detail} (at {self.now:.3f} s)")


class Process(asyncio.BaseEventLoop):
    """A killed process is never run again, so none of its clean-up happens."""

    def __init__(self, world, name):
        super().__init__()
        self.world, self.name = world, name
        self.dead = False
        self.pauses = 0
        self.skew = 0.0  # Of its wall clock.
        self.tasks = set()  # Collecting a dead process's tasks would run their `finally` blocks.
        self._turn_is_due = False

    def start(self, coroutine):
        task = self.create_task(coroutine)
        task.add_done_callback(self._report_crash)
        return task

    def pause(self):
        self.pauses += 1

    def resume(self):
        self.pauses -= 1
        self._ask_for_turn()

    def time(self):
        return self.world.now

    def is_running(self):
        return True

    def set_debug(self, enabled):
        self._debug = False

    def create_future(self):
        return _Future(loop=self)

    def create_task(self, coro, **options):
        task = _Task(coro, loop=self, **options)
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)
        return task

    def call_soon(self, callback, *args, context=None):
        return self._make_ready(asyncio.Handle(callback, args, self, context))

    call_soon_threadsafe = call_soon

    def call_at(self, when, callback, *args, context=None):
        timer = asyncio.TimerHandle(when, callback, args, self, context)
        self.world.at(when, self._make_ready, timer)
        return timer

    def call_exception_handler(self, context):
        if not self.dead:  # Or it is about a future that the process did not live to look at.
            what = f"{context['message']} {context.get('exception')!r}"
            self.world.anomaly("crash", f"{self.name}: {what}")

    def _report_crash(self, task):
        if not task.cancelled() and (error := task.exception()):
            sys.excepthook(type(error), error, error.__traceback__)
            self.world.anomaly("crash", f"{self.name}: {error!r}")

    def _make_ready(self, handle):
        if not handle.cancelled():
            self._ready.append(handle)
            self._ask_for_turn()
        return handle

    def _ask_for_turn(self):
        if not self._turn_is_due and self._ready:
            self._turn_is_due = True
            self.world.after(TURN_SECONDS, self._take_turn)

    def _take_turn(self):
        self._turn_is_due = False
        if self.dead or self.pauses:
            return
        self.world.current = self
        asyncio._set_running_loop(self)
        sys.set_asyncgen_hooks(finalizer=self._asyncgen_finalizer_hook)
        try:
            for _ in range(len(self._ready)):
                if not (handle := self._ready.popleft()).cancelled() and not self.dead:
                    handle._run()
        finally:
            asyncio._set_running_loop(None)
            self.world.current = None


class Lane:
    """Stands for a thread: its jobs run in order, each all at once, after a short random wait."""

    def __init__(self, process):
        self._process = process
        self._jobs = deque()

    def add(self, job):
        self._jobs.append(job)
        if len(self._jobs) == 1:
            self._wait()

    def _wait(self):
        draw = self._process.world.random
        mean = 0.03 if draw.random() < 0.05 else 0.0005
        self._process.call_later(draw.expovariate(1 / mean), self._run_next)

    def _run_next(self):
        self._jobs[0]()
        self._jobs.popleft()
        if self._jobs:
            self._wait()
