"""What a file or a request may add to a topic, its readers can read."""

from typing import Annotated, Literal

import msgspec
import pydantic
import pytest

import gazette
from gazette.errors import InvalidInput
from gazette.ingest.placing import Placer
from gazette.message.record.comparing import merged
from gazette.message.record.schemas import schema_of
from gazette.protocol.labels import JSON_LINES
from tests.ingest.test_files import loaded
from tests.message.record.test_rules import after, topic

A, B = (msgspec.defstruct(name, [("a", int)], tag=True) for name in "AB")
CLOSED = msgspec.defstruct("Closed", [("a", int)], forbid_unknown_fields=True)


def struct(kind):
    return msgspec.defstruct("Row", [("x", kind)])


def model(kind, **config):
    return pydantic.create_model("Row", x=(kind, ...), __config__=config)


@pytest.mark.parametrize(
    ("kind", "good", "bad"),
    [
        (A | B, '{"type": "B", "a": 1}', '{"a": 1}'),
        (A | B, "type,a\nB,1", "a\n1"),
        (A, '{"a": 1}', '{"type": "B", "a": 1}'),
        (struct(A | B | None), '{"x": {"type": "B", "a": 1}}', '{"x": {"a": 1}}'),
        (struct(CLOSED), '{"x": {"a": 1}, "y": 1}', '{"x": {"a": 1, "y": 1}}'),
        (struct(tuple[float, str]), '{"x": [1, "a"]}', '{"x": [1]}'),
        (struct(dict[int, str]), '{"x": {"1": "b"}}', '{"x": {"a": "b"}}'),
        (struct(Annotated[list[int], msgspec.Meta(min_length=1)]), '{"x": [1]}', '{"x": []}'),
        (model(dict[tuple[int, int] | bool, int]), '{"x": {"true": 1}}', '{"x": {"true": "a"}}'),
        (model(int, extra="forbid"), '{"x": 1}', '{"x": 1, "y": 1}'),
        (model(int, strict=True), "x\n5", '{"x": "5"}'),
        (model(int | None), '{"x": null}', '{"x": "null"}'),
        (model(Literal[1, 2]), "x\n1", '{"x": "1"}'),
        (model(pydantic.PositiveInt | None), '{"x": null}', '{"x": -1}'),
        (model(pydantic.AwareDatetime), "x\n2030-01-02 03:04Z", "x\n2030-01-02 03:04"),
    ],
)
def test_a_record_that_would_stop_its_readers_is_refused(kind, good, bad):
    rows = gazette.Topic("rows", kind)
    assert len(loaded(good, rows)) == 1
    with pytest.raises(InvalidInput):
        loaded(bad, rows)
    assert merged(schema_of(kind), schema_of(kind)) == schema_of(kind)


def placer(*uses, is_new=False, partitions=4):
    record = after(*uses, is_new=is_new)[0] if uses else None
    return Placer("clicks", topic(partitions=partitions).journal_names(), JSON_LINES, record)


@pytest.mark.parametrize("use", ["read", "consume"])
def test_a_reader_without_a_key_does_not_say_that_an_older_topic_has_none(use):
    reader = (use, topic(key=None))
    with pytest.raises(InvalidInput, match="its key is not on record"):
        placer(reader, reader)
    assert placer(reader, ("write", topic())).key == ("user",)
    assert placer(reader, ("write", topic(key=None))).key == ()
    assert placer(("consume", topic(key=None)), reader, is_new=True).key == ()


def test_even_one_partition_takes_nothing_without_a_record():
    with pytest.raises(InvalidInput, match="its type is not on record"):
        placer(partitions=1)
