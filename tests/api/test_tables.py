"""Dicts and DataFrames in, Arrow out, and lines that cannot be read."""

import io
import itertools
from datetime import UTC, date, datetime
from decimal import Decimal

import msgspec
import pyarrow as pa
import pydantic
import pytest
from google.protobuf.source_context_pb2 import SourceContext

import gazette
from gazette.ingest.files import read_file
from gazette.ingest.options import FileOptions
from gazette.message.record.schemas import schema_of
from tests.api.conftest import Click, new_topic
from tests.api.test_records import ask, client

__all__ = ["client"]

_numbers = itertools.count()


class Sale(gazette.Message):
    shop: str
    at: datetime
    day: date
    price: Decimal
    tags: list[str]
    note: str | None = "none"
    n: int = 1


class SaleModel(pydantic.BaseModel):
    shop: str
    at: datetime
    day: date
    price: Decimal
    tags: list[str]
    note: str | None = "none"
    n: int = 1


AT = datetime(2030, 1, 2, 3, 4, 5, 6, UTC)
COMMON = {"shop": "007", "at": AT, "day": AT.date()}
ROWS = [
    COMMON | {"price": Decimal("1.10"), "tags": ["a"], "note": "x", "n": 2},
    COMMON | {"price": Decimal("2.00"), "tags": [], "note": None, "n": 1},
]


def topic_of(kind, **options):
    return gazette.Topic(f"sales-{next(_numbers)}", kind, **options)


def frame_of(library):
    rows = [ROWS[0], ROWS[1] | {"n": None}]
    if library == "pyarrow":
        return pa.Table.from_pylist(rows)
    frame = pytest.importorskip(library).DataFrame(rows)
    if library == "pandas":  # It has floats for `n`, and an index that is no column.
        frame = frame.astype({"day": "datetime64[ns]", "shop": "category"}).set_axis([7, 3])
        frame = frame.rename(columns={"shop": "Shop"})
    return frame


@pytest.mark.parametrize("kind", [Sale, SaleModel])
@pytest.mark.parametrize("library", ["pyarrow", "pandas", "polars"])
def test_a_frame_is_published_and_read_back_as_arrow(client, library, kind):
    topic = topic_of(kind, partitions=3, key=lambda sale: sale.shop)
    client.publish(topic, frame_of(library))
    assert list(client.read(topic)) == [kind(**row) for row in ROWS]
    table = client.read_arrow(topic)
    assert table.to_pylist() == ROWS and table.schema.field("n").type == pa.int64()


def test_a_named_index_and_text_in_bytes_arrive_from_a_frame_and_from_its_file(client):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"user": [b"a", b"b"]}, pandas.RangeIndex(7, 9, name="n"))
    client.publish(topic := new_topic(), frame)
    assert list(client.read(topic)) == [Click("a", 7), Click("b", 8)]
    file = io.BytesIO(frame.to_parquet(row_group_size=1))
    lines = [rows.lines for rows in read_file(file, FileOptions(), schema_of(Click)).batches]
    assert lines == [b'{"user":"a","n":7}\n', b'{"user":"b","n":8}\n']


def test_a_table_has_the_defaults_that_a_class_omits(client):
    fields = [("tags", list[str], []), ("day", date, AT.date())]
    kind = msgspec.defstruct("Terse", fields, omit_defaults=True)
    client.publish(topic := topic_of(kind), kind())
    assert client.read_arrow(topic).to_pylist() == [{"tags": [], "day": AT.date()}]


def test_a_column_of_several_kinds_changes_no_value(client):
    kind = msgspec.defstruct("Mixed", [("x", bool | float), ("at", datetime)])
    client.publish(topic := topic_of(kind), [kind(1.5, datetime(2030, 1, 2)), kind(True, AT)])
    assert client.read_arrow(topic).to_pydict() == {
        "x": ["1.5", "true"],
        "at": ['"2030-01-02T00:00:00"', '"2030-01-02T03:04:05.000006Z"'],
    }


def test_a_series_is_an_iterable_of_messages(client):
    series = pytest.importorskip("pandas").Series([Click("a"), Click("b")])
    client.publish(topic := new_topic(), series)
    assert list(client.read(topic)) == list(series)


def test_dicts_stand_for_messages(client):
    topic = new_topic()
    for given in ({"user": "a"}, [{"user": "b", "n": 2}, Click("c")], iter([{"user": "d"}])):
        client.publish(topic, given)
    assert list(client.read(topic)) == [Click("a"), Click("b", 2), Click("c"), Click("d")]
    client.publish(sources := topic_of(SourceContext), {"file_name": "a"})
    assert client.read_arrow(sources).to_pylist() == [{"file_name": "a"}]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"user": "a", "m": 2}, "no field 'm', only n, user"),
        ([{"user": "a"}, {"n": 1}], "missing required field `user`"),
        (pa.table({"user": ["a", None]}), "row 1.*missing required field `user`"),
        (pa.table({"user": ["a"], "n": [1.5]}), "column 'n'"),
        (pa.table({"user": ["a"], "n": [2.0**53]}), "column 'n'.*lost digits"),
        (pa.table({"user": [7]}), r"got `int` - at `\$.user`"),
    ],
)
def test_what_does_not_fit_is_named(client, given, cause):
    with pytest.raises(gazette.InvalidInput, match=cause):
        client.publish(topic := new_topic(), given)
    assert list(client.read(topic)) == []


async def test_plain_dicts_and_empty_topics_give_tables_too(broker):
    async with gazette.AsyncClient(broker) as client:
        await client.publish(plain := topic_of(dict), pa.table({"a": [1, None], "b": ["x", "y"]}))
        await client.publish(plain, {"b": 5, "c": True})
        assert (await client.read_arrow(plain)).to_pydict() == {
            "a": [1, None, None],
            "b": ['"x"', '"y"', "5"],
            "c": [None, None, True],
        }
        empty = await client.read_arrow(topic_of(Sale))
    assert (empty.num_rows, empty.schema.field("at").type) == (0, pa.timestamp("us", "UTC"))


def test_a_bad_line_stops_a_read_unless_it_is_skipped_or_reported(broker, client, caplog):
    topic = new_topic()
    ((journal, offset),) = client.publish(topic, Click("a")).items()
    ask(broker, lambda journals: journals.append(journal, b"oops\n"))
    client.publish(topic, Click("b"))
    with pytest.raises(gazette.DataError, match=f'offset {offset}.*on_invalid="skip"'):
        list(client.read(topic))
    assert list(client.read(topic, on_invalid="skip")) == [Click("a"), Click("b")]
    assert f"offset {offset}" in caplog.text
    bad = []
    assert client.read_arrow(topic, on_invalid=bad.append).num_rows == 2
    assert [(each.journal, each.begin, each.raw) for each in bad] == [(journal, offset, b"oops\n")]
    with pytest.raises(gazette.InvalidInput, match="on_invalid must be"):
        list(client.read(topic, on_invalid="ignore"))
