import hashlib
import os

import pytest

from gazette.broker.spool import disk
from gazette.broker.spool.durable import (
    CONTENT_START,
    SLOT_SIZE,
    DamagedSpool,
    DurableFile,
    Record,
    commit,
)
from gazette.errors import DataError
from gazette.fragment.names import Fragment
from gazette.protocol.labels import label_set


def record_of(content):
    fragment = Fragment("a/bc", 7, 7 + len(content), hashlib.sha1(content).digest())
    return Record(3, fragment, label_set({"length": str(len(content))}), 7, 1234)


@pytest.fixture
def file(tmp_path):
    """Two commits, then bytes that were never committed."""
    file = DurableFile(tmp_path / "x.spool", create=True)
    for content in (b"one", b"one two"):
        file.write(0, content)
        commit({file: record_of(content)})
    file.write(7, b" thr")
    return file


def recovered(file):
    return DurableFile(file.path, create=False).recover()


def test_a_restart_cuts_back_to_the_last_commit(file):
    assert recovered(file) == record_of(b"one two")


@pytest.mark.parametrize("torn_at", [30, CONTENT_START + 9], ids=["record", "content"])
def test_a_torn_commit_leaves_the_one_before(file, torn_at):
    file.put(record_of(b"one two thr"))
    assert recovered(file) == record_of(b"one two thr")
    os.pwrite(file.descriptor, b"\xee", torn_at)
    assert recovered(file) == record_of(b"one two")


@pytest.mark.parametrize("position", [0, 6], ids=["an earlier commit", "the last"])
def test_damage_to_synced_content_does_not_pass_for_a_tear(file, position):
    file.write(position, b"X")
    with pytest.raises(DamagedSpool, match=r"x\.spool is damaged"):
        recovered(file)


@pytest.mark.parametrize("slot", [0, SLOT_SIZE])
def test_a_synced_record_outlives_damage_to_either_slot(file, slot):
    os.pwrite(file.descriptor, b"\xee", slot + 30)
    assert recovered(file) == record_of(b"one two")


def test_new_files_share_one_sync_of_their_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(disk, "sync_folder", (synced := []).append)
    files = [DurableFile(tmp_path / f"{name}.spool", create=True) for name in "xy"]
    for _ in range(2):
        commit(dict.fromkeys(files, record_of(b"")))
    assert synced == [tmp_path]


def test_a_newer_format_is_refused(file):
    os.pwrite(file.descriptor, (3).to_bytes(4), 4)
    with pytest.raises(DataError, match="has format 3"):
        recovered(file)


def test_a_file_that_never_committed_holds_nothing(tmp_path):
    file = DurableFile(tmp_path / "x.spool", create=True)
    file.write(0, b"one")
    assert recovered(file) is None
