"""A position that sync_table stored in format 1."""

import pytest

import gazette
from gazette.spark.lake import record
from gazette.spark.read.stream_offsets import from_json

SETTINGS = {"topic": "clicks", "key": ["id"], "time": None, "deleted": "gone"}
STORED = (
    '{"version": 1, "topic": "clicks", "key": ["id"], "time": null, "deleted": "gone", '
    '"offset": "eJxFjtEKgzAMRX'
    "9F+jyxDuZgPyNZTW1V2tJE2ZD9+9LuYXnKuVxOcqoDM/kY1KPpL41a4p4DbCR4KrN5s1KXIHOrtf5lMTAGHvmdUA"
    "IFKUkLWBTdqw3TQuISkfWZWApa9mgtYYH+WjDlOO1Gzlah/s+9BhsQj2BWgZu0nZ8dVtUg9MTZl1+HInIIeSo3Pm"
    'W+qOo+Mg=="}'
)


def test_it_gives_the_offset_and_the_open_transaction():
    progress = from_json(record.unpack(STORED, SETTINGS, "table t"))["clicks/part-000"]

    assert (progress.offset, progress.states[7].begin) == (120, 60)


def test_another_topic_or_a_later_format_is_refused():
    with pytest.raises(gazette.InvalidInput, match="topic='clicks', not 'views'"):
        record.unpack(STORED, SETTINGS | {"topic": "views"}, "table t")
    with pytest.raises(gazette.DataError, match="synced in format 2"):
        record.unpack(STORED.replace('"version": 1', '"version": 2'), SETTINGS, "table t")
