import pytest

from gazette.errors import DataError
from gazette.protocol import broker_pb2 as pb
from gazette.protocol import recoverylog_pb2 as rpb
from gazette.recoverylog.framing import MAGIC
from gazette.recoverylog.handoff import HandOff
from gazette.recoverylog.memory import MemoryLog
from gazette.recoverylog.playback import Playback, WriteFile
from gazette.recoverylog.recorder import Recorder
from tests.recoverylog.helpers import LOG, Image, chain, files_in, put


@pytest.fixture
def log():
    return MemoryLog()


@pytest.fixture
def recorder(log):
    return Recorder.fresh(LOG, log)


@pytest.mark.parametrize("chunk", [1, 5, 1000])
@pytest.mark.parametrize(
    "garbage",
    [b"\n", b"a stray line\n", MAGIC[:3], MAGIC + b"\xff" * 4, MAGIC + b"\2\0\0\0\xff\xff"],
)
def test_finds_the_next_frame_after_garbage(log, recorder, garbage, chunk):
    put(recorder, "/a", b"1")
    log.append(garbage)
    put(recorder, "/b", b"2")
    assert Image().play(log.content, chunk).files() == {"/a": b"1", "/b": b"2"}


def test_the_content_of_a_rejected_write_is_not_read_as_operations(log, recorder):
    inner = chain({"create": {"path": "/phantom"}})
    put(recorder, "/a", inner)
    assert Image().play(log.content[log.content.index(MAGIC, 1) :]).files() == {}


def test_a_large_write_streams(log, recorder):
    put(recorder, "/a", bytes(100_000))
    playback = Playback(rpb.FSMHints(log=LOG))
    sizes = [
        len(effect.data)
        for offset in range(0, len(log.content), 1000)
        for effect in playback.feed(offset, bytes(log.content[offset : offset + 1000]))
        if isinstance(effect, WriteFile)
    ]
    assert (sum(sizes), max(sizes)) == (100_000, 1000)


def test_hints_skip_dead_parts(log, recorder):
    put(recorder, "/keep", b"1")
    put(recorder, "/dead", bytes(1000))
    recorder.unlink("/dead")
    put(recorder, "/also", b"2")
    image = Image(recorder.hints())
    image.feed(0, log.content[: log.ends[0]])
    assert image.playback.offset == log.ends[2]
    assert image.play(log.content).files() == {"/keep": b"1", "/also": b"2"}


def test_a_file_deleted_between_hinted_segments_stays_deleted(log, tmp_path):
    first = log.take_over(tmp_path)
    first.create("/keep")
    first.create("/temporary")
    first.write("/keep", 0, b"1")
    first.unlink("/temporary")
    second = log.take_over(tmp_path)
    second.write("/keep", 1, b"2")
    assert Image(second.hints()).play(log.content).files() == {"/keep": b"12"}


def test_follows_hints_from_one_log_into_another(log, recorder):
    put(recorder, "/a", b"1")
    fsm = Image().play(log.content).playback.fsm
    fork = MemoryLog("recovery/fork")
    fsm.log = fork.name
    forked = Recorder(fsm, 99, fork)
    forked.write("/a", 1, b"2")
    image = Image(forked.hints())
    assert image.playback.logs() == {LOG, fork.name}
    image.feed(0, log.content + b"not part of the fork")
    assert (image.playback.log, image.playback.offset) == (fork.name, 0)
    assert image.play(fork.content).files() == {"/a": b"12"}


@pytest.mark.parametrize("later_operations", [True, False])
def test_a_lost_range_is_named(log, recorder, later_operations):
    for path in ("/a", "/b", "/c"):
        put(recorder, path, b"x")
    first, second, third = log.ends
    image = Image()
    image.feed(0, log.content[:first])
    if later_operations:
        image.feed(second, log.content[second:])
    lost_end = second if later_operations else third
    with pytest.raises(DataError, match=f"'{LOG}' has lost offsets {first} to {lost_end}"):
        image.playback.reach_head(third)


def test_a_jump_over_nothing_of_the_history_is_harmless(log, recorder):
    put(recorder, "/a", b"1")
    put(recorder, "/b", b"2")
    image = Image()
    image.feed(0, log.content[: log.ends[0]])
    image.feed(5000, log.content[log.ends[0] :])
    image.playback.reach_head(image.playback.offset)
    assert image.files() == {"/a": b"1", "/b": b"2"}


def test_a_damaged_operation_is_not_passed_over(log, recorder):
    for path in ("/a", "/b", "/c"):
        recorder.create(path)
    log.content[log.ends[0]] ^= 1
    with pytest.raises(DataError, match=f"lost offsets {log.ends[0]} to {log.ends[1]}"):
        Image().play(log.content)


def test_a_log_shorter_than_its_hints_fails_and_leaves_no_directory(log, recorder, tmp_path):
    put(recorder, "/a", b"1")
    recorder.write("/a", 1, b"2")
    with pytest.raises(DataError, match="before all that its hints need"):
        log.cut(log.ends[0]).replay(tmp_path / "shard", recorder.hints())
    with pytest.raises(DataError, match="ends at offset 0"):
        log.cut(0).replay(tmp_path / "shard", recorder.hints())
    with pytest.raises(DataError, match="in a write"):
        log.cut(log.ends[1] - 1).replay(tmp_path / "shard")
    assert not (tmp_path / "shard").exists()


@pytest.mark.parametrize("kind", ["create", "property"])
@pytest.mark.parametrize("path", ["/../outside", "../outside", "/a/../../outside", "/.fnodes/1"])
def test_nothing_lands_outside_the_directory(log, tmp_path, kind, path):
    log.append(chain({kind: {"path": path}}))
    with pytest.raises(DataError, match="not a clean path"):
        log.replay(tmp_path / "shard")
    assert list(tmp_path.iterdir()) == []


def test_a_leftover_symbolic_link_is_removed_not_followed(log, recorder, tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/precious").write_bytes(b"kept")
    (tmp_path / "shard").mkdir()
    (tmp_path / "shard/sub").symlink_to(tmp_path / "outside")
    put(recorder, "/sub/precious", b"new")
    log.replay(tmp_path / "shard")
    assert files_in(tmp_path) == {"/outside/precious": b"kept", "/shard/sub/precious": b"new"}


@pytest.mark.parametrize(
    ("second", "complaint"),
    [
        ({"create": {"path": "/a/b"}}, "both a file and a folder"),
        ({"write": {"fnode": 1, "offset": -1, "length": 1}}, "impossible position"),
    ],
)
def test_impossible_operations_are_data_errors(log, tmp_path, second, complaint):
    log.append(chain({"create": {"path": "/a"}}, second))
    with pytest.raises(DataError, match=complaint):
        log.replay(tmp_path / "shard")


def test_a_claim_loses_to_an_earlier_write_and_the_next_ends_playback(log, recorder):
    image = Image()
    hand_off = HandOff(image.playback)
    first = hand_off.claim(pb.LabelSet())
    put(recorder, "/a", b"just in time")
    log.append(first.content)
    image.play(log.content)
    assert hand_off.won() is None

    second = hand_off.claim(first.union_registers)
    assert second.check_registers.include == first.union_registers != second.union_registers
    log.append(second.content)
    put(recorder, "/b", b"too late")
    image.play(log.content)
    assert hand_off.won().offset == log.ends[-2]
    assert image.files() == {"/a": b"just in time"}
