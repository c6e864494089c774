"""BucketSource, in the harness."""

import pytest

import gazette
from gazette.connectors import BucketSource
from gazette.errors import DataError
from gazette.fragment.resets import STRIDE
from gazette.message.uuids import ACK, OUTSIDE
from gazette.protocol.labels import AVRO, CSV
from tests.bucket.folder import OLD, StoredTopic, lines
from tests.bucket.test_client import row
from tests.support.waiting import wait_until


class Row(gazette.Message):
    n: int


class Even(Row):
    is_strict = True

    def __post_init__(self):
        if self.is_strict and self.n % 2:
            raise ValueError("it is odd")


@pytest.fixture
def stored(tmp_path):
    return StoredTopic(tmp_path).describe()


@pytest.fixture
def follow(gazette_harness, stored):
    def start(into=stored.topic, **options):
        return gazette_harness(BucketSource("follow", into=into, path=stored.root, **options))

    return start


def copied(harness, stored):
    harness.poll()
    return [each["n"] for each in harness.read(stored.topic)]


def test_open_transactions_and_retries_are_remembered_through_every_crash(follow, stored):
    appends = [
        row(1, 1) + row(2, 10) + row(3, 20, OUTSIDE),
        row(1, 1) + row(1, 2) + row(3, 20, OUTSIDE),
        row(1, 3, ACK) + row(2, 9, ACK) + row(3, 21, OUTSIDE),
    ]
    harness, offset, seen = follow(), 0, []
    for content in appends:
        stored.put(offset, content)
        offset += len(content)
        seen.append(copied(harness, stored))
        harness.restart()
    assert seen == [[20], [20], [20, 1, 2, 21]]
    assert harness.check_crashes()


def test_a_late_upload_is_awaited_and_a_lost_one_stops_it(follow, stored):
    stored.put(0, lines(1))
    stored.put(16, lines(3))
    harness = follow()
    assert copied(harness, stored) == [1]
    stored.put(8, lines(2))
    assert copied(harness, stored) == [1, 2, 3]
    stored.put(32, lines(5), age=OLD)
    with pytest.raises(DataError, match=r"offsets 24 to 32.*allow_gaps=True"):
        harness.poll()
    assert copied(follow(allow_gaps=True), stored) == [1, 2, 3, 5]


def test_it_passes_only_the_pruning_and_the_resets_that_came_before_it(follow, stored):
    stored.put(8, lines(2), age=OLD)
    stored.put(STRIDE, lines(3))
    harness = follow()
    assert copied(harness, stored) == [2, 3]
    stored.put(2 * STRIDE, lines(4))
    with pytest.raises(DataError, match="its head was reset"):
        harness.restart()


def test_a_namesake_is_refused_after_a_restart(follow, stored):
    stored.put(0, lines(1))
    harness = follow()
    assert copied(harness, stored) == [1]
    stored.delete()
    stored.describe("2").put(0, lines(7, 8))
    with pytest.raises(DataError, match="is not the one that was being read"):
        harness.restart()


def test_shards_share_the_partitions_and_a_bad_message_is_a_dead_letter(follow, stored):
    stored.describe(partitions=3)
    for n, journal in enumerate(gazette.Topic("rows", Row, partitions=3).journal_names()):
        stored.put(0, lines(n) + b'{"n":"x"}\n{"n\n' * (n == 1), journal=journal)
    into = gazette.Topic("copy", Row, content_type=CSV)
    harness = follow(
        into, topic=gazette.Topic("rows", Row, partitions=3), shards=2, dead_letters=True
    )
    harness.poll()

    assert sorted(each.n for each in harness.read(into)) == [0, 1, 2]
    assert ["offset 8 of journal rows/part-001" in x.error for x in harness.dead_letters()] == [
        True,
        False,
    ]


def test_a_field_that_the_type_lacks_is_copied_too(gazette_cluster, stored):
    stored.put(0, row(1, 1, OUTSIDE).replace(b"}", b',"added":1.10}'))
    source = BucketSource("follow", into=gazette.Topic("rows", Row), path=stored.root)
    client = gazette_cluster.run(source)
    assert wait_until(lambda: list(client.read(stored.topic))) == [{"n": 1, "added": 1.1}]


def test_another_framing_is_decoded(follow, stored):
    topic = gazette.Topic("rows", Row, content_type=CSV)
    content, _ = topic.framing.stamp(topic.framing.encode(Row(5)), 1 << 60, 7, OUTSIDE)
    stored.describe(**{"content-type": CSV}).put(0, content * 2)
    harness = follow(topic)
    harness.poll()
    assert harness.read(topic) == [Row(5)]


@pytest.mark.parametrize("content_type", [CSV, AVRO])
def test_a_letter_of_another_framing_is_redriven(follow, stored, content_type, monkeypatch):
    framing = gazette.Topic("rows", Row, content_type=content_type).framing
    content, _ = framing.stamp(framing.encode_all([Row(1), Row(2)]), 1 << 60, 7, OUTSIDE)
    stored.describe(**{"content-type": content_type}).put(0, content)
    topic = gazette.Topic("rows", Even, content_type=content_type)
    harness = follow(topic, dead_letters=True)
    harness.poll()
    harness.redrive()
    assert [(x.attempt, "it is odd" in x.error) for x in harness.dead_letters()] == [(2, True)]
    monkeypatch.setattr(Even, "is_strict", False)
    harness.redrive()
    assert ([each.n for each in harness.read(topic)], harness.dead_letters()) == ([2, 1], [])
