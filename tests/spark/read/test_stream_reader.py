"""The stream reader, called as Spark calls it, and built anew for every call as after a restart."""

import hashlib
import json

import pytest

import gazette
from gazette.errors import DataError
from gazette.fragment.names import Fragment
from gazette.fragment.resets import STRIDE
from gazette.fragment.stores import Stores, write_fragment
from gazette.message.catalog import ensure_journals
from gazette.message.uuids import ACK, OUTSIDE
from gazette.protocol.labels import label_set
from gazette.spark.read.stream_reader import StreamReader
from tests.spark.journals import N, numbers, rows_of, store
from tests.spark.read.test_ranges import row


class Stream:
    def __init__(self, **options):
        self.options = {name.lower(): str(value) for name, value in options.items()}
        self.offset = self.reader().initialOffset()

    def reader(self):
        return StreamReader(self.options, N, cores=2)

    def plan(self, reader=None):
        reader = reader or self.reader()
        end = reader.latestOffset(self.offset, reader.getDefaultReadLimit())
        return json.loads(json.dumps(end))

    def run(self, end):
        reader, start, self.offset = self.reader(), self.offset, end
        return [each["n"] for each in rows_of(reader, reader.partitions(start, end))]

    def batch(self, reader=None):
        return self.run(self.plan(reader))


def test_a_transaction_open_at_a_boundary_arrives_once_with_its_ack(topic):
    topic.create()
    stream = Stream(**topic.options)

    topic.append(row(1, 1) + row(2, 10) + row(3, 20, OUTSIDE))
    assert stream.batch() == [20]
    topic.append(row(1, 1) + row(1, 2) + row(3, 20, OUTSIDE))
    assert stream.batch() == []
    topic.append(row(2, 9, ACK) + row(1, 3) + row(1, 4, ACK))
    assert stream.batch() == [1, 2, 3]
    topic.append(row(1, 3) + row(1, 4, ACK))
    assert stream.batch() == []
    assert stream.plan() == stream.offset


def test_the_rate_limit_is_shared_and_a_long_message_passes_it(topic):
    first, second = topic.create(2).journals
    topic.append(b'{"n":1}\n' * 6, first)
    topic.append(b'{"n":2}\n' * 3, second)
    stream = Stream(**topic.options, maxBytesPerTrigger=24)

    assert [stream.batch() for _ in range(3)] == [[1, 1, 2]] * 3
    topic.append(b'{"n":3,"padding":"%s"}\n{"n":4}\n' % (b"x" * 100), first)
    assert [stream.batch() for _ in range(2)] == [[3], [4]]


def test_available_now_ends_where_the_journals_did_at_its_start(topic):
    topic.create()
    topic.append(b'{"n":1}\n{"n":2}\n')
    stream = Stream(**topic.options, maxBytesPerTrigger=1)
    reader = stream.reader()
    reader.prepareForTriggerAvailableNow()
    topic.append(b'{"n":3}\n')

    assert [stream.batch(reader) for _ in range(3)] == [[1], [2], []]
    assert stream.batch() == [3]


def test_a_line_without_its_newline_is_awaited(topic):
    topic.create()
    topic.append(b'{"n":1}\n{"n":2')
    stream = Stream(**topic.options)

    assert stream.batch() == [1]
    topic.append(b"3}\n")
    assert stream.batch() == [23]


def test_latest_skips_history_but_not_that_of_a_journal_that_joins(topic):
    def join(name, content):
        labels = label_set({"group": topic.name})
        topic.call(lambda client: ensure_journals(client, [name], labels=labels))
        topic.append(content, name)

    join(f"{topic.name}/old", b'{"n":1}\n')
    stream = Stream(broker=topic.broker, selector=f"group={topic.name}", startingOffsets="latest")
    first = stream.plan()
    topic.append(b'{"n":2}\n', f"{topic.name}/old")
    join(f"{topic.name}/new", b'{"n":3}\n')

    assert stream.run(first) == []
    assert stream.batch() == [3, 2]


def test_a_selector_may_match_nothing_yet(topic):
    stream = Stream(broker=topic.broker, selector=f"topic={topic.name}")
    assert stream.batch() == []

    with gazette.Client(topic.broker) as client:
        client.publish(gazette.Topic(topic.name, dict), {"n": 1})
    assert stream.batch() == [1]


def test_a_gap_stops_a_stream_unless_allowed(topic, root):
    store(
        root,
        topic.journal,
        [b'{"n":%d}\n' % n for n in range(3)],
        [(0, 1), (2, 3)],
        times=[1e9] * 3,
    )
    topic.create()

    with pytest.raises(DataError, match="gap from offset 8 to 16"):
        Stream(**topic.options).batch()
    stream = Stream(**topic.options, allowGaps=True, maxBytesPerTrigger=4)
    assert [n for _ in range(3) for n in stream.batch()] == [0, 2]


def test_a_reset_stops_a_stream_that_came_before_it_and_no_read_that_starts_afresh(topic, root):
    store(root, topic.journal, [b'{"n":1}\n'])
    content = b'{"n":2}\n'
    resumed = Fragment(topic.journal, STRIDE, STRIDE + 8, hashlib.sha1(content).digest())
    write_fragment(Stores(root).get("file:///"), resumed, [content])
    topic.create()

    assert sorted(numbers(topic)) == sorted(numbers(topic, tasks=3)) == [1, 2]
    with pytest.raises(DataError, match="gap from offset 8"):
        numbers(topic, startingOffsets=json.dumps({topic.journal: 0}))
    stream = Stream(**topic.options, maxBytesPerTrigger=4)
    assert [n for _ in range(3) for n in stream.batch()] == [1, 2]
    progress = stream.offset["journals"][topic.journal]
    del progress["resets_to"]
    progress["offset"] = 16  # It had read a message that was then lost.
    with pytest.raises(DataError, match="gap from offset 16"):
        stream.batch()


def test_a_journal_shorter_than_the_checkpoint_is_refused(topic):
    topic.create()
    stream = Stream(**topic.options)
    stream.batch()
    stream.offset["journals"][topic.journal]["offset"] = 8

    with pytest.raises(DataError, match="ends at offset 0, but the stream has read to 8"):
        stream.batch()


def test_offsets_and_an_empty_batch_have_the_forms_that_spark_asks_for(topic):
    def leaves(value):
        return (
            [x for each in value.values() for x in leaves(each)] if type(value) is dict else [value]
        )

    topic.create()
    topic.append(row(1, 1))
    stream = Stream(**topic.options)
    end = stream.plan()

    assert {type(leaf) for leaf in leaves(stream.offset) + leaves(end)} == {int, str}
    assert stream.reader().partitions(end, end) == []
