"""The parts of sync_table that need no jar. The rest is in jars/."""

import datetime

import pytest
from pyspark.sql.types import ArrayType, StructType

import gazette
from gazette.journal.deletion import Deleter
from gazette.message.lifecycle import journals_to_delete
from gazette.protocol.labels import AVRO, CSV, JSON_LINES
from gazette.spark.lake.batches import Planner
from gazette.spark.lake.columns import as_held, ddl, missing
from gazette.spark.lake.iceberg import History
from gazette.spark.read.stream_offsets import Progress, from_json, to_json
from tests.bucket.folder import OLD, StoredTopic, lines
from tests.spark.journals import numbers


def history(main, *snapshots, **branches):
    refs = {f"gazette_sync_{name}": head for name, head in branches.items()}
    return History("table t", refs | {"main": main}, list(snapshots))


def test_the_last_sync_is_the_nearest_ancestor_with_a_record():
    snapshots = [(1, None, None), (2, 1, "first"), (3, 2, None), (4, 3, "staged")]

    assert [history(3, *snapshots, a=4).last_sync(each) for each in (None, 1, 3)] == [None, None, 2]


def test_once_it_has_expired_from_main_its_branch_stands_for_it():
    snapshots = [(2, 1, "published"), (7, 6, None), (8, 7, "staged since")]

    assert history(7, *snapshots, a=2, b=8).last_sync(7) == 2


def test_two_branches_that_may_have_been_published_are_not_guessed_between():
    snapshots = [(2, 1, "published"), (3, 2, "perhaps"), (7, 6, None)]

    with pytest.raises(gazette.DataError, match="branches gazette_sync_a, gazette_sync_b"):
        history(7, *snapshots, a=2, b=3).last_sync(7)


def test_fields_are_added_at_any_depth_and_read_as_the_table_has_them():
    held = StructType().add("Items", ArrayType(StructType().add("n", "integer")))
    wanted = StructType().add("items", ArrayType(StructType().add("n", "long").add("a`b", "date")))

    assert [path for path, _ in missing(wanted, held)] == [("Items", "element", "a`b")]
    assert (
        ddl(as_held(wanted, held, "t")) == "struct<`items`: array<struct<`n`: int, `a``b`: date>>>"
    )


def columns_of_first_batch(topic):
    planner = Planner(topic.options)
    planner.aim(is_last=True)
    start = planner.initialOffset()
    return ddl(StructType(planner.columns_of(start, planner.end_after(start)).fields[:-3]))


def test_a_field_has_no_column_until_it_has_a_value(topic):
    topic.create()
    topic.append(b'{"a":null,"b":[],"c":{},"d":{"e":null,"f":[1]}}\n')

    assert columns_of_first_batch(topic) == "struct<`d`: struct<`f`: array<bigint>>>"


class Visit(gazette.Message):
    at: datetime.datetime


@pytest.mark.parametrize("framing", [JSON_LINES, CSV, AVRO])
def test_the_columns_of_a_typed_topic_come_from_its_record(topic, framing):
    with gazette.Client(topic.broker) as client:
        now = datetime.datetime.now(datetime.UTC)
        client.publish(gazette.Topic(topic.name, Visit, content_type=framing), Visit(now))

    assert columns_of_first_batch(topic) == "struct<`at`: timestamp>"


def planned_after(topic, start=None):
    planner = Planner(topic.options)
    planner.aim(is_last=True)
    return planner.end_after(start or planner.initialOffset())


def test_a_topic_that_was_made_anew_is_refused_however_long_it_has_grown(topic, root):
    async def delete(client):
        deleter = Deleter(client, root)
        await deleter.delete(await journals_to_delete(deleter, topic.name))

    topic.create()
    topic.append(b'{"n":1}\n')
    first = planned_after(topic)
    assert planned_after(topic, first) == first
    topic.append(b'{"n":2}\n')
    second = planned_after(topic, first)
    topic.call(delete)
    topic.create()
    topic.append(b'{"n":7}\n{"n":8}\n{"n":9}\n')

    with pytest.raises(gazette.DataError, match="is not the one that the table was synced from"):
        planned_after(topic, second)


def test_the_pruning_of_what_was_synced_is_no_sign_of_that(topic, root):
    stored = StoredTopic(root, topic.name)
    stored.put(8, lines(2), age=OLD)
    topic.create()
    start = to_json({topic.journal: Progress(JSON_LINES, 0, 8)})

    end = planned_after(topic, start | {"tails": {topic.journal: [0, 8, "any digest"]}})
    assert from_json(end)[topic.journal].offset == 16


@pytest.mark.parametrize("by", ["topic", "selector"])
def test_a_brokers_record_gives_the_uuids_field(topic, by):
    with gazette.Client(topic.broker) as client:
        client.publish(gazette.Topic(topic.name, dict, uuid_field="id"), {"n": 1})
    topic.append(topic.raw())  # As a retry would.
    if by == "selector":
        topic.options = {"broker": topic.broker, "selector": f"name={topic.journal}"}

    assert numbers(topic) == [1]
