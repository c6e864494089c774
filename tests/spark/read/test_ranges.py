"""Fragments read from the store: overlaps, codecs, ranges and gaps."""

import dataclasses
import datetime
import json
import os
import time

import pytest
from pyspark.sql import types as T

import gazette
from gazette.errors import DataError, InvalidInput
from gazette.journal.client import JournalClient
from gazette.message.uuids import ACK, CONTINUE, OUTSIDE, clock_at
from gazette.protocol import broker_pb2 as pb
from tests.message.helpers import line
from tests.spark.journals import N, numbers, read, rows_of, store, struct

NOON = 1_700_000_000
DAY = 24 * 3600


def row(producer, n, flags=CONTINUE):
    return line(producer, n, flags, b'"n":%d' % n)


TANGLED = [
    row(1, 1) + row(1, 2),
    row(2, 10) + row(3, 20, OUTSIDE),
    row(1, 1) + row(1, 2),  # A retry.
    row(1, 3, ACK) + row(1, 4),
    row(3, 20, OUTSIDE) + row(2, 11),
    row(1, 3, ACK),  # Rolls 4 back.
    row(2, 12, ACK) + row(4, 30),
]


@pytest.mark.parametrize("codec", [c for c in pb.CompressionCodec.values() if c != pb.INVALID])
def test_overlapping_fragments_and_the_brokers_tail_give_each_row_once(topic, root, codec):
    store(root, topic.journal, TANGLED, [(0, 3), (1, 2), (2, 5), (4, 7)], codec=codec)
    topic.create()
    topic.append(row(4, 31) + row(4, 32, ACK) + row(5, 40), offset=len(b"".join(TANGLED)))

    assert sorted(numbers(topic, fileRoot=root, tasks=5)) == [1, 2, 10, 11, 20, 30, 31]


def test_a_raw_read_has_retries_and_aborted_rows(topic, root):
    store(root, topic.journal, TANGLED)
    topic.create()

    found = numbers(topic, isolation="read_uncommitted", tasks=4)

    assert found == [1, 2, 10, 20, 1, 2, 4, 20, 11, 30]


def test_fragments_come_from_the_store_unless_that_is_turned_off(topic, root, tmp_path):
    store(root, topic.journal, TANGLED)
    topic.create()

    with pytest.raises(DataError, match="is missing"):
        numbers(topic, fileRoot=tmp_path)
    assert len(numbers(topic, fileRoot=tmp_path, directReads=False)) == 5


def damage(root, topic, *indexes):
    files = sorted((root / topic.journal).iterdir())
    for index in indexes:
        before = files[index].stat()
        files[index].write_bytes(b"damaged")
        os.utime(files[index], (before.st_atime, before.st_mtime))


def test_two_ranges_that_meet_anywhere_in_a_fragment_have_each_row_once(topic, root):
    content = b"".join(TANGLED)
    store(root, topic.journal, [content])
    topic.create()

    for cut in range(1, len(content), 97):
        at = json.dumps({topic.journal: cut})
        found = numbers(topic, endingOffsets=at) + numbers(topic, startingOffsets=at, tasks=2)
        assert sorted(found) == [1, 2, 10, 11, 20]


def test_a_range_with_an_end_warns_of_a_transaction_that_is_still_open(topic, root, caplog):
    offsets = store(root, topic.journal, [row(1, 1, OUTSIDE), row(2, 2), row(1, 3, OUTSIDE)])
    topic.create()

    assert numbers(topic) == [1, 3]
    assert numbers(topic, endingOffsets=json.dumps({topic.journal: offsets[1]})) == [1]
    assert "still open" not in caplog.text
    assert numbers(topic, endingOffsets=json.dumps({topic.journal: offsets[2]})) == [1]
    assert "neither this range nor the next has their rows" in caplog.text


def test_an_offset_range_opens_only_its_fragments(topic, root):
    offsets = store(root, topic.journal, [row(1, n, OUTSIDE) for n in range(1, 7)])
    damage(root, topic, 0, 1, 4, 5)
    topic.create()
    start, end = gazette.Position({topic.journal: offsets[2]}), {topic.journal: offsets[4]}

    assert numbers(topic, startingOffsets=start, endingOffsets=json.dumps(end), fileRoot=root) == [
        3,
        4,
    ]
    with pytest.raises(DataError, match="is damaged"):
        numbers(topic, fileRoot=root)


def test_a_transaction_across_two_ranges_is_in_them_once(topic, root):
    offsets = store(root, topic.journal, [row(1, 1), row(1, 2), row(1, 3, ACK)])
    topic.create()
    middle = f"{topic.journal}:{offsets[1]}"

    assert numbers(topic, endingOffsets=middle) == [1]
    assert numbers(topic, startingOffsets=middle) == [2]


def day(number):
    return datetime.datetime.fromtimestamp(NOON + number * DAY, datetime.UTC)


def daily(count):
    clocks = [clock_at((NOON + n * DAY) * 10**9) for n in range(count)]
    return [line(1, clock, OUTSIDE, b'"n":%d' % n) for n, clock in enumerate(clocks)]


def test_a_time_range_opens_only_the_fragments_near_it(topic, root):
    store(root, topic.journal, daily(10), times=[NOON + n * DAY + 60 for n in range(10)])
    damage(root, topic, 0, 1, 2, 7, 8, 9)
    topic.create()

    assert numbers(topic, startingTime=day(3), endingTime=day(5), fileRoot=root) == [3, 4]


def test_a_time_range_says_that_it_leaves_out_messages_without_a_time(topic, caplog):
    topic.create()
    topic.append(b"".join(daily(2)))
    assert numbers(topic, startingTime=day(1)) == [1] and not caplog.records

    topic.append(b'{"n":9}\n')

    assert numbers(topic, startingTime=day(1)) == [1]
    assert f"{topic.journal} has messages without a UUID" in caplog.text


def test_a_clock_that_is_ahead_does_not_end_a_time_range_for_others(topic, root):
    ahead = line(2, clock_at((NOON + 900 * DAY) * 10**9), OUTSIDE)
    lines = [daily(1)[0], ahead, *daily(5)[1:]]
    store(root, topic.journal, lines, times=[NOON, *[NOON + 5 * DAY] * 5])  # Uploaded late.
    topic.create()

    assert numbers(topic, endingTime=day(3), fileRoot=root) == [0, 1, 2]


def test_a_time_range_holds_in_a_bucket_that_was_copied_later(topic, root):
    store(root, topic.journal, daily(10))
    topic.create()

    assert numbers(topic, startingTime=day(3), endingTime=day(8).replace(tzinfo=None)) == [
        3,
        4,
        5,
        6,
        7,
    ]


def test_metadata_columns_tell_where_and_when(topic):
    topic.create()
    topic.append(daily(1)[0] + b'{"n":7}\n')

    assert read(topic, None, includeMetadata=True) == [
        {"n": 0, "_journal": topic.journal, "_offset": 0, "_published_at": day(0)},
        {"n": 7, "_journal": topic.journal, "_offset": 54, "_published_at": None},
    ]
    assert read(topic, struct(_offset=T.LongType())) == [{"_offset": 0}, {"_offset": 54}]


def an_hour_ago(count):
    """Too recent for a broker to jump the gap, and too old for an upload to be under way."""
    return [time.time() - 3600] * count


def test_a_recent_gap_that_an_upload_fills_is_no_gap(topic, root):
    store(root, topic.journal, daily(3), [(0, 1), (2, 3)])
    topic.create()
    assert len(topic.call(lambda client: client.fragments(topic.journal))) == 2
    store(root, topic.journal, daily(3), [(1, 2)])

    assert numbers(topic, allowGaps=True) == [0, 1, 2]


def test_a_gap_is_stepped_over_only_if_allowed(topic, root):
    offsets = store(root, topic.journal, daily(4), [(0, 1), (2, 4)], times=an_hour_ago(4))
    topic.create()

    with pytest.raises(DataError, match=f"gap from offset {offsets[1]} to {offsets[2]}.*allowGaps"):
        numbers(topic)
    assert numbers(topic, allowGaps=True, tasks=3) == [0, 2, 3]
    assert numbers(topic, endingOffsets=f"{topic.journal}:{offsets[1]}") == [0]


def test_a_gap_that_may_hide_an_ack_fails_the_range_before_it(topic, root):
    offsets = store(root, topic.journal, TANGLED, [(0, 3), (4, 7)], times=an_hour_ago(7))
    topic.create()

    with pytest.raises(DataError, match=f"gap from offset {offsets[3]}"):
        numbers(topic, endingOffsets=f"{topic.journal}:{offsets[1]}")


def test_expired_history_is_skipped_only_on_request(topic, root):
    store(root, topic.journal, daily(4), [(2, 4)])
    topic.create()

    with pytest.raises(DataError, match=r"gap from offset 0 .*startingOffsets=earliest"):
        numbers(topic)
    assert numbers(topic, startingOffsets="Earliest") == [2, 3]


def test_a_fragment_lost_after_planning_fails_the_task(topic, root):
    store(root, topic.journal, daily(3))
    topic.create()
    reader = topic.source(fileRoot=str(root)).reader(N)
    tasks = reader.partitions()
    sorted((root / topic.journal).iterdir())[1].unlink()

    with pytest.raises(DataError, match=topic.journal):
        rows_of(reader, tasks)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": "lenient"}, "'mode' must be one of failfast, permissive, dropmalformed"),
        ({"allowGaps": "yes"}, "'allowGaps' must be one of true, false"),
        ({"tasks": 0}, "'tasks' must be 1 or more"),
        ({"startingTime": "noon"}, "'startingTime' must be a time such as"),
        ({"startingTime": day(2), "endingTime": day(1)}, "is after endingTime"),
        ({"startingOffsets": "{"}, "the option 'startingOffsets'"),
        ({"startingOffsets": "other/part-000:1"}, "other/part-000, which is not in topic"),
        ({"endingOffsets": "JOURNAL:99"}, "offset 99 is past the end"),
        ({"startingOffsets": "latest"}, "it is for readStream"),
        ({"maxBytesPerTrigger": 1}, "unknown option 'maxbytespertrigger'"),
        ({"includeMetadata": True}, "cannot add to a given schema"),
        ({"fileRoot": "no-such-folder"}, "no-such-folder is not a folder"),
    ],
)
def test_a_bad_read_option_is_named(topic, options, message):
    topic.create()
    options = {k: str(v).replace("JOURNAL", topic.journal) for k, v in options.items()}

    with pytest.raises(InvalidInput, match=message):
        read(topic, **options)


@pytest.mark.parametrize("allow_gaps", [False, True])
@pytest.mark.parametrize("options", [{}, {"startingOffsets": "earliest"}])
@pytest.mark.parametrize("listed", [[], [{"spec": {"begin": 8, "end": 16}}]])
def test_bytes_that_a_new_replica_does_not_list_are_no_gap(
    topic, monkeypatch, allow_gaps, options, listed
):
    topic.create()
    topic.append(b'{"n":1}\n{"n":2}\n')

    async def fragments(client, journal):
        return pb.FragmentsResponse(fragments=listed).fragments

    monkeypatch.setattr(JournalClient, "fragments", fragments)

    assert numbers(topic, allowGaps=allow_gaps, **options) == [1, 2]


def test_a_journal_that_stays_shorter_than_planned_fails_even_if_gaps_are_allowed(topic):
    topic.create()
    topic.append(b'{"n":1}\n')
    reader = topic.source(allowGaps="true").reader(N)
    [task] = reader.partitions()
    task.slices[0] = dataclasses.replace(task.slices[0], end=16, stop=16)

    with pytest.raises(DataError, match="ends before offset 16, which it once reached"):
        rows_of(reader, [task])
