"""Every call by which a broker changes its disk. Tests replace them to cut the power."""

import fcntl
import os
from pathlib import Path

from gazette.fragment import folder
from gazette.fragment.streams import FILE_WRITE_BYTES


def open_file(path: Path, create: bool) -> int:
    return os.open(path, os.O_RDWR | (os.O_CREAT | os.O_EXCL if create else 0), 0o600)


def write(descriptor: int, position: int, content: bytes | memoryview) -> None:
    while (written := os.pwrite(descriptor, content[:FILE_WRITE_BYTES], position)) < len(content):
        position, content = position + written, memoryview(content)[written:]


def sync(descriptor: int) -> None:
    if full_sync := getattr(fcntl, "F_FULLFSYNC", 0):  # On macOS, fsync stops at the drive's cache.
        fcntl.fcntl(descriptor, full_sync)
    else:
        getattr(os, "fdatasync", os.fsync)(descriptor)


def sync_folder(path: Path) -> None:
    folder.sync_folder(path)


def rename(old: Path, new: Path) -> None:
    old.replace(new)


def remove(path: Path) -> None:
    path.unlink(missing_ok=True)
