"""Killing a process keeps the page cache. Here, a power cut drops or tears what was not synced.

Each change to a broker's folder is logged beside it. A cut builds the folder anew from that log.
"""

import contextlib
import os
import pickle
import threading
import time
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace

from gazette.broker.spool import disk, durable

SECTOR = 512


def install(sync_seconds=0.0):
    """In the process of the brokers, for good."""
    folders = {}  # By descriptor.
    open_file, write, rename, remove = disk.open_file, disk.write, disk.rename, disk.remove

    def opening(path, create):
        folders[descriptor := open_file(path, create)] = path.parent
        _note(path.parent, "create" if create else "open", path.name, descriptor)
        return descriptor

    def writing(descriptor, position, content):
        write(descriptor, position, content)
        if descriptor in folders and os.fstat(descriptor).st_nlink:  # Scratch files have no name.
            _note(folders[descriptor], "write", descriptor, position, bytes(content))

    def renaming(old, new):
        rename(old, new)
        _note(old.parent, "rename", old.name, new.name)

    def removing(path):
        remove(path)
        _note(path.parent, "remove", path.name)

    def sync(folder, descriptor=None):
        _note(folder, "begin_sync", threading.get_ident(), descriptor)
        if sync_seconds:
            time.sleep(sync_seconds)
        _note(folder, "end_sync", threading.get_ident())

    disk.open_file, disk.write, disk.rename, disk.remove = opening, writing, renaming, removing
    disk.sync, disk.sync_folder = lambda descriptor: sync(folders[descriptor], descriptor), sync


def plant_missing_sync():
    """A bug that only a power cut shows: of each spool, just the first commit is synced."""
    commit, skipped = durable.commit, threading.local()

    def committing(records):
        skipped.descriptors = {file.descriptor for file in records if file._sequence}
        commit(records)

    def sync(descriptor):
        if descriptor not in skipped.descriptors:
            disk.sync(descriptor)

    durable.commit, durable.disk = committing, SimpleNamespace(**vars(disk) | {"sync": sync})


def mount(folder):
    """Begin a folder's log. All that it holds now is durable."""
    folder.mkdir(exist_ok=True)
    held = {path.name: path.read_bytes() for path in sorted(folder.iterdir())}
    _log_of(folder).write_bytes(pickle.dumps(("hold", held)))
    return folder


def count_syncs(folder):
    """Since it was mounted or cut."""
    return sum(entry[0] == "end_sync" for entry in _entries(folder))


def cut(folder, chance, kept=(0, 0.5, 0.9)):
    """Its broker must be dead. Returns how many sectors and changes of names were dropped."""
    replay = _Replay()
    for step, *arguments in _entries(folder):
        getattr(replay, step)(*arguments)
    survivors, dropped = replay.settle(chance, chance.choice(kept))
    for path in folder.iterdir():
        if path.name not in survivors:
            path.unlink()
    for name, content in survivors.items():
        (folder / name).write_bytes(content)  # In place, as a new inode would mark a copy.
    mount(folder)
    return dropped


def _log_of(folder):
    return Path(f"{folder}.log")


def _note(folder, *entry):
    with contextlib.suppress(FileNotFoundError):  # It is not mounted.
        log = os.open(_log_of(folder), os.O_WRONLY | os.O_APPEND)
        os.write(log, pickle.dumps(entry))
        os.close(log)


def _entries(folder):
    with _log_of(folder).open("rb") as log, contextlib.suppress(EOFError, pickle.UnpicklingError):
        while True:
            yield pickle.load(log)


class _Changes(list):
    """To a file or to the folder. A sync covers those that were made before it began."""

    synced = 0


class _Replay:
    def __init__(self):
        self._names = _Changes()  # Each is a name that goes, one that comes, and the latter's file.
        self._files, self._opened, self._syncing = {}, {}, {}

    def hold(self, contents):
        for name, content in contents.items():
            self.create(name, None)
            self.write(None, 0, content)
            self._files[name].synced = 1
        self._names.synced = len(self._names)

    def create(self, name, descriptor):
        self._files[name] = self._opened[descriptor] = _Changes()
        self._names.append((None, name, self._files[name]))

    def open(self, name, descriptor):
        self._opened[descriptor] = self._files[name]

    def write(self, descriptor, position, content):
        self._opened[descriptor].append((position, content))

    def rename(self, old, new):
        self._files[new] = self._files.pop(old)
        self._names.append((old, new, self._files[new]))

    def remove(self, name):
        if self._files.pop(name, None) is not None:
            self._names.append((name, None, None))

    def begin_sync(self, thread, descriptor):
        changes = self._names if descriptor is None else self._opened[descriptor]
        self._syncing[thread] = changes, len(changes)

    def end_sync(self, thread):
        changes, count = self._syncing.pop(thread)
        changes.synced = max(changes.synced, count)

    def settle(self, chance, kept):
        """Whatever was not synced has reached the disk with the chance `kept`, in any order."""
        files, dropped = {}, 0
        for index, (old, new, file) in enumerate(self._names):
            if index >= self._names.synced and chance.random() >= kept:
                dropped += 1
                continue
            files.pop(old, None)
            if new:
                files[new] = file
        contents = defaultdict(bytearray)
        for name, writes in files.items():
            content, stale = contents[name], set()  # A sector holds its writes up to some moment.
            for index, (position, data) in enumerate(writes):
                if index < writes.synced:
                    _put(content, position, data)
                    continue
                end = position + len(data)
                for sector in range(position - position % SECTOR, end, SECTOR):
                    if sector in stale or chance.random() >= kept:
                        stale.add(sector)
                    else:
                        begin = max(sector, position)
                        _put(content, begin, data[begin - position : sector + SECTOR - position])
            dropped += len(stale)
        return contents, dropped


def _put(content, position, data):
    content.extend(bytes(max(0, position - len(content))))
    content[position : position + len(data)] = data
