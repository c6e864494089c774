import tracemalloc

import pytest

from gazette.errors import DataError, InvariantError
from gazette.message.frames import PIECE_BYTES, Frames
from gazette.message.sequencing.sequencer import Replay, Sequencer
from gazette.message.uuids import ACK, CONTINUE, OUTSIDE
from gazette.protocol.consumer_pb2 import Checkpoint
from tests.message.helpers import FRAMING, JOURNAL, Reader, line, numbered


def script(text):
    """'C10 A11' is a CONTINUE and an ACK of one producer, with their clocks."""
    flags = {"O": OUTSIDE, "C": CONTINUE, "A": ACK}
    return b"".join(numbered([(1, int(word[1:]), flags[word[0]]) for word in text.split()]))


@pytest.mark.parametrize("ring", [0, 1 << 20])
@pytest.mark.parametrize(
    ("text", "delivered"),
    [
        ("O5 O6 O5 O6 O7", [0, 1, 4]),
        ("C5 C6", []),
        ("C5 C6 C5 C6 A7", [0, 1]),
        ("C5 A6 C7 A6 C8 A9", [0, 4]),
        ("C5 C9 A7 A10", [0]),
        ("C5 C9 C6 A7", [0]),
        ("C5 O6 A7", [1]),
        ("O9 A3 O9", [0, 2]),
    ],
)
def test_rules(text, delivered, ring):
    assert Reader(script(text), ring=ring, chunk=70).run().numbers == delivered


def test_span_appended_again_after_a_restart_is_delivered_once():
    reader = Reader(script("C1 C2 C3 C1 C2 C3 A4"))
    reader.run(len(script("C1 C2 C3"))).restart()
    assert reader.run().numbers == [0, 1, 2]


def test_lines_without_a_clock_are_delivered_each_time_but_acks_never():
    other_version = b'{"uuid":"3f2b8c1e-5d4a-4c3b-9a1f-0123456789ab","n":1}\n'
    content = (line(None, 0, 0) + other_version + line(7, 0, CONTINUE) + line(7, 0, ACK)) * 2
    reader = Reader(content).run()
    assert reader.numbers == [0, 1, 0] * 2
    assert reader.producers == {}


def test_pending_means_a_span_opened_since_the_last_checkpoint():
    reader = Reader(script("C1 C2 A3 C4 A5 A6"))
    sequencer, size = reader.sequencer, len(script("C1"))
    reader.run(size)
    assert (sequencer.has_pending, sequencer.commits) == (True, 0)
    sequencer.checkpoint()
    reader.run(2 * size)
    assert not sequencer.has_pending
    reader.run(4 * size)
    assert (sequencer.has_pending, sequencer.commits) == (True, 1)
    reader.run()
    assert (sequencer.has_pending, sequencer.commits) == (False, 3)


def test_offset_passes_blank_lines_but_not_an_unfinished_one():
    sequencer = Reader(b'{"n":1}\n\n\r\n{"n"').run().sequencer
    assert sequencer.read_through() == {JOURNAL: 11}
    assert sequencer.unfinished_bytes(JOURNAL) == 4


def test_a_jump_is_followed_and_an_overlap_ignored(caplog):
    sequencer = Sequencer({JOURNAL: FRAMING})
    sequencer.feed(JOURNAL, 0, b'{"n":1}\n{"n"')
    sequencer.feed(JOURNAL, 8, b'{"n":')
    sequencer.feed(JOURNAL, 100, b'{"n":3}\n')
    found = [(frames.begins.tolist(), frames.data) for frames in iter(sequencer.next, None)]
    assert found == [([0], b'{"n":1}\n'), ([8], b'{"n":'), ([100], b'{"n":3}\n')]
    assert "from offset 13 to 100" in caplog.text


def test_journals_keep_apart_and_an_unread_one_keeps_its_place():
    saved = Checkpoint(sources={"old/one": Checkpoint.Source(read_through=77)})
    sequencer = Sequencer({"left": FRAMING, "right": FRAMING}, saved)
    sequencer.feed("left", 0, script("C1"))
    sequencer.feed("right", 0, script("C1 A2"))
    assert [frames.journal for frames in iter(sequencer.next, None)] == ["right"]
    assert sequencer.checkpoint().sources["old/one"].read_through == 77


def test_misuse_and_damage_are_refused():
    with pytest.raises(InvariantError):
        Sequencer({JOURNAL: FRAMING}).feed_replay(0, b"")
    saved = Checkpoint()
    saved.sources[JOURNAL].producers.add(id=b"short")
    with pytest.raises(DataError, match="checkpoint of journal a/journal is damaged"):
        Sequencer({JOURNAL: FRAMING}, saved)


def interleaved(producers, rounds, run):
    events = [
        (producer, 1 + turn * run + step, CONTINUE)
        for turn in range(rounds)
        for producer in range(1, producers + 1)
        for step in range(run)
    ]
    acks = [(producer, 1 << 30, ACK) for producer in range(1, producers + 1)]
    return numbered(events + acks), len(events)


@pytest.mark.parametrize("reverse", [False, True])
def test_interleaved_spans_are_read_again_only_once_after_a_restart(reverse):
    lines, count = interleaved(producers=40, rounds=10, run=2)
    if reverse:
        lines[count:] = reversed(lines[count:])
    reader = Reader(b"".join(lines))
    reader.run(sum(map(len, lines[:count]))).restart()
    assert sorted(reader.run().numbers) == list(range(count))
    assert reader.replayed <= len(reader.content)


def test_an_empty_ring_replays_only_where_a_span_lies():
    lines, count = interleaved(producers=40, rounds=1, run=20)
    reader = Reader(b"".join(lines), ring=0, chunk=4096).run()
    assert reader.numbers == list(range(count))
    assert 0 < reader.replayed <= len(reader.content)


def test_a_span_in_very_many_pieces_survives_the_merging_of_its_extents():
    lines, count = interleaved(producers=2, rounds=1100, run=1)
    reader = Reader(b"".join(lines), ring=0, chunk=110).run()
    assert reader.numbers == [*range(0, count, 2), *range(1, count, 2)]


def test_a_span_far_larger_than_the_ring_passes_in_bounded_memory():
    size, count = len(line(1, 1, CONTINUE, b'"n":"%s"' % (b"x" * 4000))), 16_000

    def read(offset, end):
        stop = min(end // size, offset // size + 200)
        clocks = range(offset // size + 1, stop + 1)
        return b"".join(line(1, c, CONTINUE, b'"n":"%s"' % (b"x" * 4000)) for c in clocks)

    sequencer = Sequencer({JOURNAL: FRAMING}, ring_bytes=2 << 20)
    delivered = 0
    tracemalloc.start()
    try:
        while (offset := sequencer.read_offset(JOURNAL)) < size * count:
            sequencer.feed(JOURNAL, offset, read(offset, size * count))
            assert sequencer.next() is None
        sequencer.feed(JOURNAL, offset, line(1, count + 1, ACK))
        for step in iter(sequencer.next, None):
            if isinstance(step, Replay):
                sequencer.feed_replay(step.begin, read(step.begin, step.end))
            else:
                assert isinstance(step, Frames) and len(step.data) <= 2 * PIECE_BYTES
                assert step.clocks[0] == delivered + 1
                delivered += len(step)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert delivered == count
    assert peak < size * count / 4
