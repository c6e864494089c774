"""The parts of sync_table that need no jar. The rest is in jars/."""

import datetime

import pytest
from pyspark.sql.types import ArrayType, StructType

import gazette
from gazette.protocol.labels import AVRO, CSV, JSON_LINES
from gazette.spark.lake.batches import Planner
from gazette.spark.lake.columns import as_held, ddl, missing
from gazette.spark.lake.iceberg import History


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
