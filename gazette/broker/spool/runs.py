"""The runs of a broker on one folder, by which it tells the folder from an out-of-date copy.

A copy may lack acknowledged bytes, and nothing in it shows that. A copy of the files is known by
the inode of its lock. An image of the whole disk is known by its stamp: a number that a run keeps
raising, first here and then in etcd.
"""

import contextlib
import fcntl
import os
from pathlib import Path

import msgspec

from gazette.broker.spool import disk
from gazette.errors import DataError

VERSION = 1
_FS_IOC_GETVERSION = 0x80087601


class Run(msgspec.Struct):
    origin: str
    stamp: int = 0


class _Version(msgspec.Struct):
    version: int


class _Runs(_Version):
    runs: dict[str, Run]


def origin_of(lock: int) -> str:
    """An inode's number is used again, but on Linux's usual file systems its generation is not."""
    generation = b""
    with contextlib.suppress(OSError):
        generation = fcntl.ioctl(lock, _FS_IOC_GETVERSION, bytes(8))[:4]
    return f"{os.fstat(lock).st_ino}-{generation.hex()}"


def read_runs(folder: Path) -> dict[str, Run]:
    """Empty if the file is missing or damaged, so that no spool counts as the original."""
    try:
        raw = (folder / "folder.json").read_bytes()
        if (version := msgspec.json.decode(raw, type=_Version).version) != VERSION:
            raise DataError(
                f"{folder} has format {version}, but this Gazette reads only format {VERSION}; "
                "run the Gazette that wrote it"
            )
        return msgspec.json.decode(raw, type=_Runs).runs
    except (FileNotFoundError, msgspec.DecodeError, UnicodeDecodeError):
        return {}


def write_runs(folder: Path, runs: dict[str, Run]) -> None:
    disk.remove(partial := folder / "folder.json.partial")
    descriptor = disk.open_file(partial, True)
    try:
        disk.write(descriptor, 0, msgspec.json.encode(_Runs(VERSION, runs)))
        disk.sync(descriptor)
    finally:
        os.close(descriptor)
    disk.rename(partial, folder / "folder.json")
    disk.sync_folder(folder)
