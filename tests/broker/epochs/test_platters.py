"""The layer by which tests cut the power keeps what was synced, and may lose all else."""

import hashlib
import os
import random

import pytest

from gazette.broker.spool import disk
from gazette.broker.spool.folder import SpoolFolder
from gazette.fragment.names import Fragment
from gazette.protocol import broker_pb2 as pb
from tests.support import platters


@pytest.fixture(autouse=True)
def installed(monkeypatch):
    for name in ("open_file", "write", "sync", "sync_folder", "rename", "remove"):
        monkeypatch.setattr(disk, name, getattr(disk, name))  # So that they are put back.
    platters.install()


def outcomes(root, work):
    found = set()
    for seed in range(60):
        descriptor = disk.open_file((folder := platters.mount(root / str(seed))) / "file", True)
        work(folder, descriptor)
        os.close(descriptor)
        platters.cut(folder, random.Random(seed))
        found.add(tuple(path.read_bytes()[:: platters.SECTOR] for path in folder.iterdir()))
    return found


def test_each_sector_that_was_not_synced_may_be_old_or_new(tmp_path):
    def work(folder, descriptor):
        disk.write(descriptor, 0, b"o" * 2 * platters.SECTOR)
        disk.sync(descriptor)
        disk.sync_folder(folder)
        disk.write(descriptor, 0, b"n" * 2 * platters.SECTOR)

    assert outcomes(tmp_path, work) == {(b"oo",), (b"on",), (b"no",), (b"nn",)}


def test_a_file_may_vanish_until_its_folder_is_synced(tmp_path):
    def work(folder, descriptor):
        disk.write(descriptor, 0, b"x")
        disk.sync(descriptor)

    assert outcomes(tmp_path, work) == {(), (b"x",)}


async def test_a_missing_last_spool_is_noticed_even_after_a_power_cut(tmp_path):
    (folder := SpoolFolder(path := platters.mount(tmp_path / "disk"))).open()
    files, held = folder.files_of(1), []
    for offset in (0, 1):
        files.current().write(0, b"x")
        fragment = Fragment("journal", offset, offset + 1, hashlib.sha1(b"x").digest())
        files.record(fragment, pb.LabelSet(), 0)
        await files.syncing()
        held.append(files.close() if offset else files.advance())
    await folder.close()
    platters.cut(path, random.Random(), kept=[0])
    held[-1].path.unlink()
    [left] = (folder := SpoolFolder(platters.mount(path))).open()
    await folder.close()
    assert (left.end, left.can_vouch) == (1, False)
