"""What each broker and consumer holds, with its helper processes, as the kernel tells it."""

import asyncio
import contextlib
import os
import stat
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import psutil

MIB = 1 << 20


class Usage(NamedTuple):
    memory: float  # Resident bytes.
    descriptors: float
    threads: float
    disk: float  # Bytes.

    def shown(self, resource, sign=""):
        value = getattr(self, resource)
        is_bytes = resource in ("memory", "disk")
        return f"{value / MIB:{sign}.1f} MiB" if is_bytes else f"{value:{sign}.0f}"


def measure(pid, directory):
    root = psutil.Process(pid)
    memory = descriptors = threads = 0
    files = [Path(folder, name) for folder, _, names in os.walk(directory) for name in names]
    sizes = {file.st_ino: file.st_size for file in _regular(files)}
    for process in (root, *root.children(recursive=True)):
        memory += process.memory_info().rss
        threads += process.num_threads()
        held = list(Path(f"/proc/{process.pid}/fd").iterdir())
        descriptors += len(held)
        # Spools have no names, and a deleted file takes its space for as long as it is open.
        sizes |= {file.st_ino: file.st_size for file in _regular(held) if not file.st_nlink}
    return Usage(memory, descriptors, threads, sum(sizes.values()))


def _regular(paths):
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            if stat.S_ISREG((found := path.stat()).st_mode):
                yield found


@contextlib.asynccontextmanager
async def sampling(members, seconds):
    """Yields each member's samples by name. They grow until the block ends."""
    series = defaultdict(list)

    def sample():
        for member in members:
            with contextlib.suppress(psutil.NoSuchProcess, FileNotFoundError):
                series[member.name].append(measure(member.process.pid, member.directory))

    async def repeat():
        while True:
            await asyncio.sleep(seconds)
            await asyncio.to_thread(sample)

    await asyncio.to_thread(sample)
    async with asyncio.TaskGroup() as tasks:
        sampler = tasks.create_task(repeat())
        yield series
        sampler.cancel()
    await asyncio.to_thread(sample)
