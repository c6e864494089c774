"""How much of a playback may be waiting for the kernel to write it."""

import os

import pytest

from gazette.recoverylog.playback import CreateFile, DeleteFile, WriteFile
from gazette.recoverylog.staging import StagedFiles

MIB = memoryview(bytes(1 << 20))


@pytest.fixture
def synced(monkeypatch, tmp_path):
    """The size in MiB of each staged file that is synced."""
    sizes = []

    def note(descriptor, fsync=os.fsync):
        found = os.fstat(descriptor)
        ours = (os.path.samestat(found, path.stat()) for path in tmp_path.rglob("*"))
        if any(ours):
            sizes.append(found.st_size >> 20)
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", note)
    return sizes


def write(files, fnode, mebibytes):
    files.apply([CreateFile(fnode)])
    for index in range(mebibytes):
        files.apply([WriteFile(fnode, index << 20, MIB)])


@pytest.mark.parametrize("gently", [False, True])
def test_gentle_playback_syncs_large_files_as_it_goes(tmp_path, synced, gently):
    files = StagedFiles(tmp_path, gently=gently)
    files.prepare()
    write(files, 1, 10)
    write(files, 2, 1)
    files.apply([DeleteFile(2)])
    assert not synced
    write(files, 3, 30)
    assert sorted(synced) == ([10, 21, 25, 29] if gently else [])
