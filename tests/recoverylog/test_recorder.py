import pytest

from gazette.errors import Fenced, InvalidInput
from gazette.recoverylog.fence import fence_of
from gazette.recoverylog.memory import MemoryLog
from gazette.recoverylog.recorder import Recorder
from tests.recoverylog.helpers import LOG, Image, files_in, put


def test_a_fence_is_its_author_in_base_32():
    assert [(x.name, x.value) for x in fence_of(32 * 32 + 31).labels] == [("author", "10v")]


def test_a_group_is_one_append():
    log = MemoryLog()
    recorder = Recorder.fresh(LOG, log)
    put(recorder, "/state", b"old")
    put(recorder, "/next", b"newer")
    recorder.rename("/next", "/state")
    assert [Image().play(log.content[:end]).files() for end in log.ends] == [
        {"/state": b"old"},
        {"/state": b"old", "/next": b"newer"},
        {"/state": b"newer"},
    ]
    assert recorder.files() == {"/state": 5}


@pytest.mark.parametrize("path", ["", "a", "/", "/a/", "/../a", "/a//b", "/.fnodes/1", "/a\0"])
def test_refuses_an_unclean_path_and_carries_on(path):
    log = MemoryLog()
    recorder = Recorder.fresh(LOG, log)
    with pytest.raises(InvalidInput, match="clean path"):
        recorder.create(path)
    with pytest.raises(InvalidInput, match="create it first"):
        recorder.write(path, 0, b"x")
    put(recorder, "/a", b"fine")
    assert Image().play(log.content).files() == {"/a": b"fine"}


def test_records_nothing_after_an_abandoned_group():
    log = MemoryLog()
    recorder = Recorder.fresh(LOG, log)
    with pytest.raises(OSError, match="disk"), recorder.atomic():
        recorder.create("/a")
        raise OSError("disk")
    for later in (lambda: recorder.create("/b"), recorder.hints):
        with pytest.raises(OSError, match="disk"):
            later()
    assert not log.content


def test_a_take_over_inherits_the_files_and_fences_the_old_recorder(tmp_path):
    log = MemoryLog()
    old = log.take_over(tmp_path / "old")
    put(old, "/deep/a", b"one")
    new = log.take_over(tmp_path / "new", old.hints())
    assert files_in(tmp_path / "new") == {"/deep/a": b"one"}
    assert new.files() == {"/deep/a": 3}
    with pytest.raises(Fenced):
        old.unlink("/deep/a")
