"""Where every asyncio task of a process waits, for a run that is stuck."""

import asyncio
import gc
import signal
import sys

PRINT_STACKS = signal.SIGUSR2
LAST_LINE = "end of stacks"


def print_on_signal():
    signal.signal(PRINT_STACKS, lambda *_: print(stacks(), file=sys.stderr, flush=True))


def stacks():
    """Of all loops. Task.print_stack() would show only the outermost frame of each."""
    tasks = [each for each in gc.get_objects() if issubclass(type(each), asyncio.Task)]
    lines = []
    for task in tasks:
        if not task.done():
            lines += [f"task {task.get_name()}", *_places(task.get_coro())]
    return "\n".join([*lines, LAST_LINE])


def _places(awaited):
    while awaited is not None:
        if type(awaited).__name__.startswith("async_generator_a"):  # It hides its generator.
            awaited = gc.get_referents(awaited)[0]
        for kind, inner in (("cr", "cr_await"), ("ag", "ag_await"), ("gi", "gi_yieldfrom")):
            if frame := getattr(awaited, f"{kind}_frame", None):
                yield f"  {frame.f_code.co_filename}:{frame.f_lineno} in {frame.f_code.co_name}"
                awaited = getattr(awaited, inner)
                break
        else:
            return
