import hashlib
import os

import pytest

from gazette.broker.spool.durable import CONTENT_START, SLOT_SIZE, DurableFile, Record
from gazette.errors import DataError
from gazette.fragment.names import Fragment
from gazette.protocol.labels import label_set


def record_of(content):
    fragment = Fragment("a/bc", 7, 7 + len(content), hashlib.sha1(content).digest())
    return Record(3, fragment, label_set({"length": str(len(content))}))


@pytest.fixture
def file(tmp_path):
    """Two commits, then bytes that were never committed."""
    file = DurableFile(tmp_path / "x.spool", create=True)
    for content in (b"one", b"one two"):
        file.write(0, content)
        file.commit(record_of(content))
    file.write(7, b" thr")
    return file


def recovered(file):
    return DurableFile(file.path, create=False).recover()


def test_a_restart_cuts_back_to_the_last_commit(file):
    assert recovered(file) == record_of(b"one two")
    assert file.path.read_bytes()[CONTENT_START:] == b"one two"


@pytest.mark.parametrize("torn_at", [SLOT_SIZE + 30, CONTENT_START + 5], ids=["record", "content"])
def test_a_torn_commit_leaves_the_one_before_for_good(file, torn_at):
    os.pwrite(file.descriptor, b"\xee", torn_at)
    assert recovered(file) == record_of(b"one")
    file.write(0, b"one two")
    assert recovered(file) == record_of(b"one")


def test_damage_to_synced_content_is_an_error(file):
    file.write(0, b"X")
    with pytest.raises(DataError, match=r"x\.spool is damaged"):
        recovered(file)


def test_a_newer_format_is_refused(file):
    os.pwrite(file.descriptor, (2).to_bytes(4), 4)
    with pytest.raises(DataError, match="has format 2"):
        recovered(file)


def test_a_file_that_never_committed_holds_nothing(tmp_path):
    file = DurableFile(tmp_path / "x.spool", create=True)
    file.write(0, b"one")
    assert recovered(file) is None
