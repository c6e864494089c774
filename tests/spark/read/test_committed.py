"""Slices and stream batches against the Sequencer, run over the whole journal."""

import io
import itertools
import json
import random
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gazette.errors import DataError
from gazette.fragment.names import Fragment
from gazette.fragment.resets import STRIDE
from gazette.message.sequencing.rules import ProducerState
from gazette.message.sequencing.source import Intake
from gazette.message.uuids import ACK, CONTINUE, OUTSIDE, RETIRED, clock_at
from gazette.spark.read.pending import Holding
from gazette.spark.read.planning import MIN_TASK_BYTES, Timeline, plan_tasks
from gazette.spark.read.slices import Slice, committed_frames, uncommitted_frames
from gazette.spark.read.stream_offsets import (
    Progress,
    batch_slices,
    from_json,
    in_commit_order,
    to_json,
)
from tests.message.helpers import FRAMING, JOURNAL, Reader, numbered
from tests.message.test_producers import hourly as one_an_hour
from tests.message.test_producers import skewed_histories
from tests.message.test_sequencer_model import histories

HOUR = 3600
NOON = 1_700_000_000

chunks = st.integers(150, 600) | st.integers(3000, 20_000)
memories = st.sampled_from([0, 1000, 1 << 20])


class Journal:
    def __init__(self, events, chunk=1 << 20, memory=1 << 20):
        self.lines = numbered(events)
        self.content = b"".join(self.lines)
        self.whole = Slice.whole(JOURNAL, "", 0, len(self.content), len(self.content))
        self.chunk, self.memory = chunk, memory
        self.reads = []

    def read(self, begin, end):
        intake = Intake(FRAMING, JOURNAL, begin)
        for offset in range(begin, end, self.chunk):
            self.reads.append(offset)
            intake.feed(offset, self.content[offset : min(end, offset + self.chunk)])
            while (frames := intake.pull()) is not None:
                yield frames, intake.splitter.offset

    def committed(self, parts):
        """The offsets delivered, each checked against the bytes that came with it."""
        found = []
        for part in parts:
            for frames in committed_frames(part, self.read, Holding(io.BytesIO, self.memory)):
                spans = zip(frames.begins.tolist(), frames.ends.tolist(), strict=True)
                assert frames.data == b"".join(self.content[begin:end] for begin, end in spans)
                found += frames.begins.tolist()
        return found

    def cut(self, shares, timeline=None):
        size = len(self.content)
        edges = sorted({0, size, *(int(share * size) for share in shares)})
        return [
            (timeline or Timeline()).narrow(self.whole, begin, end, committed=True)
            for begin, end in itertools.pairwise(edges)
        ]


@settings(max_examples=settings.default.max_examples * 2)
@given(histories, st.lists(st.floats(0, 1), max_size=4), chunks, memories)
def test_any_split_delivers_what_the_sequencer_does(events, shares, chunk, memory):
    journal = Journal(events, chunk, memory)
    expected = Reader(journal.content).run().begins

    for part in journal.cut(shares):
        own = [offset for offset in expected if part.begin <= offset < part.end]
        assert journal.committed([part]) == own


@given(
    histories | skewed_histories,
    st.lists(st.integers(1, 6000), min_size=1),
    st.integers(1, 3),
    chunks,
    memories,
)
def test_each_batch_of_a_stream_is_what_commits_within_it(events, rooms, tasks, chunk, memory):
    journal = Journal(events, chunk, memory)
    size, sequencer, start = len(journal.content), Reader(journal.content), None

    for room in [*rooms[:6], size]:
        before = start or Progress("", 0, 0)
        end = before.after(journal.read(before.offset, size), room, committed=True)
        end = from_json(json.loads(json.dumps(to_json({JOURNAL: end}))))[JOURNAL]
        ranges = [(part, Timeline()) for part in batch_slices(JOURNAL, start, end)]
        planned = plan_tasks(ranges, committed=True, cores=1, tasks=tasks)

        sequencer.pieces.clear()
        expected = sorted(sequencer.run(until=end.offset).begins)
        assert sorted(journal.committed(itertools.chain(*planned))) == expected
        assert min(size, before.offset + room) <= end.offset < before.offset + room + 70
        start = end


runs = st.tuples(
    st.integers(1, 2),
    st.integers(0, 9),
    st.sampled_from([OUTSIDE, CONTINUE, ACK, 3]),
    st.integers(1, 4),
)


@settings(max_examples=settings.default.max_examples * 2)
@given(st.lists(runs, min_size=1, max_size=12), st.lists(st.floats(0, 1), max_size=3), chunks)
def test_overlapping_runs_around_a_slice_count_as_their_messages_do(runs, shares, chunk):
    events = [(who, first + n, flags) for who, first, flags, count in runs for n in range(count)]
    journal = Journal(events, chunk)

    found = journal.committed(journal.cut(shares))

    assert sorted(found) == sorted(Reader(journal.content).run().begins)


def hours_of_traffic(seed, lateness):
    """Appends half an hour apart, with aborts, and with retries up to `lateness` appends late."""
    rng = random.Random(seed)
    appends, last_acks = [], {}
    for index in range(36):
        producer, clock = rng.randint(1, 4), clock_at((NOON + index * HOUR // 2) * 10**9)
        flags = OUTSIDE if producer == 1 else CONTINUE
        fresh = [(producer, clock + tick, flags) for tick in range(rng.randint(1, 3))]
        if flags == CONTINUE and rng.random() < 0.5:
            if rng.random() < 0.7:
                last_acks[producer] = clock + 9
            fresh.append((producer, last_acks.get(producer, 1), ACK))
        is_retry = appends and rng.random() < 0.3
        appends.append(rng.choice(appends[-lateness:]) if is_retry else fresh)
    return appends


def stored(appends, chunk=1 << 20, step=HOUR // 2):
    """A fragment for each append."""
    journal = Journal(list(itertools.chain(*appends)), chunk)
    offsets = [0, *itertools.accumulate(map(len, journal.lines))]
    edges = [offsets[count] for count in (0, *itertools.accumulate(map(len, appends)))]
    fragments = [
        Fragment(JOURNAL, begin, end, store="file:///", mod_time=NOON + index * step + 1)
        for index, (begin, end) in enumerate(itertools.pairwise(edges))
    ]
    return journal, Timeline(fragments)


@given(st.integers(0), st.sampled_from([1, 36]), st.lists(st.floats(0.3, 1), max_size=4), chunks)
def test_skipping_old_fragments_changes_nothing_however_late_a_retry(seed, lateness, shares, chunk):
    journal, timeline = stored(hours_of_traffic(seed, lateness), chunk)

    found = journal.committed(journal.cut([0.6, *shares], timeline))

    assert sorted(found) == sorted(Reader(journal.content).run().begins)


def hourly(hours):
    return [[(1, clock_at((NOON + hour * HOUR) * 10**9), OUTSIDE)] for hour in range(hours)]


def test_a_slice_of_a_long_history_reads_only_the_hours_around_it():
    journal, timeline = stored(hourly(100), chunk=60, step=HOUR)
    _, middle, _ = journal.cut([0.5, 0.6], timeline)

    assert len(journal.committed([middle])) == 10
    assert middle.begin - 5 * 60 < min(journal.reads) < max(journal.reads) < middle.end + 60


@pytest.mark.parametrize("ack_after", [20, 90])
def test_a_transaction_is_awaited_until_its_ack_and_no_longer(ack_after):
    appends = hourly(100)
    clock = appends[0][0][1]
    appends[0], appends[ack_after] = [(2, clock, CONTINUE)], [(2, clock + 1, ACK)]
    journal, timeline = stored(appends, chunk=60, step=HOUR)

    assert journal.committed(journal.cut([0.005], timeline)[:1]) == [0]
    assert max(journal.reads) < len(journal.content) * (ack_after + 2) / 100


def test_a_raw_slice_has_every_message_but_no_ack():
    journal = Journal([(1, 5, CONTINUE), (1, 5, CONTINUE), (1, 6, ACK), (1, 7, CONTINUE)])

    pieces = [f for part in journal.cut([0.3]) for f in uncommitted_frames(part, journal.read)]

    assert [clock for frames in pieces for clock in frames.clocks.tolist()] == [5, 5, 7]


def stream(journal, room, arrange=list):
    """The offsets delivered, and the last progress."""
    found, start = [], Progress("", 0, 0)
    while start.offset < journal.whole.end:
        end = start.after(journal.read(start.offset, journal.whole.end), room, True)
        end = from_json(json.loads(json.dumps(to_json({JOURNAL: end}))))[JOURNAL]
        found += journal.committed(arrange(batch_slices(JOURNAL, start, end)))
        start = end
    return found, start


@given(histories, st.integers(1, 2000), chunks)
def test_batches_in_commit_order_are_in_the_sequencers(events, room, chunk):
    journal = Journal(events, chunk)

    found, _ = stream(journal, room, in_commit_order)

    assert found == Reader(journal.content).run().begins


def test_a_streams_offset_forgets_idle_producers_but_no_open_transaction():
    events = one_an_hour(100)
    clock = events[0][1]
    journal = Journal([(1, clock, CONTINUE), *events, (1, clock + 1, ACK)])

    found, progress = stream(journal, 300)

    assert sorted(found) == sorted(Reader(journal.content).run().begins)
    assert 0 in found
    assert list(progress.states)[-27:] == [*range(1074, 1100), 1]
    assert len(progress.states) < 35


def test_a_stream_delivers_the_open_transaction_of_a_producer_that_commits_and_retires():
    clock = clock_at(NOON * 10**9)
    journal = Journal([(1, clock, CONTINUE)] * 2 + [(1, clock + 1, ACK), (1, RETIRED, ACK)])

    found, progress = stream(journal, 2 * len(journal.lines[0]))

    assert (found, progress.states) == ([0], {})


def test_a_streams_producers_keep_their_order_however_its_keys_are_ordered():
    states = {3: ProducerState(7, 7), 1: ProducerState(9, 9), 2: ProducerState(5, 5)}
    saved = json.loads(json.dumps(to_json({JOURNAL: Progress("", 0, 9, states)}), sort_keys=True))
    assert list(from_json(saved)[JOURNAL].states) == [3, 1, 2]

    for state in saved["journals"][JOURNAL]["producers"].values():
        del state["heard"]
    assert list(from_json(saved)[JOURNAL].states) == [2, 3, 1]


def test_a_checkpoint_of_another_version_is_refused():
    with pytest.raises(DataError, match="checkpoint has version 2"):
        from_json(to_json({}) | {"version": 2})


def plan(sizes, cores, timeline=None):
    whole = Slice.whole("", "", 0, 0, 0)
    ranges = [
        (replace(whole, journal=f"j{index}", end=size, stop=size), timeline or Timeline())
        for index, size in enumerate(sizes)
    ]
    return plan_tasks(ranges, committed=True, cores=cores, tasks=None)


def test_small_journals_share_a_task_and_a_large_one_is_cut():
    assert list(map(len, plan([1000] * 200, cores=8))) == [200]
    assert list(map(len, plan([MIN_TASK_BYTES // 10] * 200, cores=2))) == [100, 100]
    assert list(map(len, plan([100 * MIN_TASK_BYTES], cores=4))) == [1, 1, 1, 1]
    assert plan([0, 0], cores=2) == []


def test_a_journal_is_cut_only_as_far_as_warming_up_stays_cheap():
    size = MIN_TASK_BYTES
    fragments = [
        Fragment("j0", n * size, (n + 1) * size, store="file:///", mod_time=NOON + n * HOUR)
        for n in range(1000)
    ]

    assert 4 <= len(plan([1000 * size], cores=100)) <= 7
    assert len(plan([1000 * size], cores=100, timeline=Timeline(fragments))) == 100


def test_the_gap_of_a_reset_does_not_count_as_work():
    size = MIN_TASK_BYTES
    end = STRIDE + 3 * size
    reset = Slice.whole("reset", "", 0, end, end, gaps=((size, STRIDE),))
    plain = Slice.whole("plain", "", 0, 4 * size, 4 * size)
    tasks = plan_tasks([(reset, Timeline()), (plain, Timeline())], committed=True, cores=1, tasks=8)

    assert [[part.size for part in task] for task in tasks] == [[size]] * 8
    edges = [(part.begin, part.end) for [part] in tasks if part.journal == "reset"]
    assert edges == list(itertools.pairwise([0, *range(STRIDE, end + 1, size)]))
