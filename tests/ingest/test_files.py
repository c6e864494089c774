"""A file as people save it gives the records of a clean one, or names what is ambiguous."""

import bz2
import csv
import gzip
import io
import json
import lzma
import re
import shlex
from datetime import date, datetime
from decimal import Decimal

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

import gazette
from gazette.errors import InvalidInput
from gazette.ingest import streams
from gazette.ingest.files import digest_of, read_file
from gazette.ingest.options import FileOptions
from gazette.ingest.placing import Placer
from gazette.message.partitions import Partitions
from gazette.message.record.rules import declared_by
from gazette.protocol.labels import CSV


class Sale(gazette.Message):
    shop_id: str
    price: float
    day: date | None = None
    n: int = 1


TOPIC = gazette.Topic("sales", Sale, key="shop_id")
SALES = [Sale("007", 1.5, date(2030, 2, 1), 2), Sale('é, "b"', 1200.0)]
CLEAN = 'shop_id,price,day,n\n007,1.5,2030-02-01,2\n"é, ""b""",1200,,\n'
OBJECTS = [msgspec.to_builtins(sale) for sale in SALES]
LINES = "".join(json.dumps(each) + "\n" for each in OBJECTS)


def placed(data, topic=TOPIC, **options):
    data = data.encode() if isinstance(data, str) else data
    placer = Placer(
        topic.name, topic.journal_names(), topic.framing.content_type, declared_by(topic)
    )
    reading = read_file(io.BytesIO(data), FileOptions(**options), placer.schema, placer.key)
    return [placer.place(rows) for rows in reading.batches]


def decoded(topic, journal, frames):
    stamped, _ = topic.framing.stamp(frames, 1 << 60, 1, 0)
    pieces = topic.framing.decode(topic.framing.splitter(journal, 0).push(stamped))
    return [message for piece in pieces for message in piece.messages]


def loaded(data, topic=TOPIC, **options):
    pieces = placed(data, topic, **options)
    for row in (row for piece in pieces for row in piece.bad):
        raise InvalidInput(f"{row.place}: {row.reason}")
    return [m for piece in pieces for each in piece.frames.items() for m in decoded(topic, *each)]


def test_a_value_that_equals_the_only_header_is_not_passed_over():
    words = gazette.Topic("words", msgspec.defstruct("Word", [("word", str)]))
    with pytest.raises(InvalidInput, match="3: it repeats the header"):
        loaded("word\na\nword\n", words)
    assert [each.word for each in loaded("WORD\na\nword\n", words)] == ["a", "word"]


def test_a_csv_topic_takes_a_decimal_that_is_a_number():
    kind = msgspec.defstruct("Price", [("price", Decimal)])
    topic = gazette.Topic("prices", kind, content_type=CSV)
    assert str(loaded('{"price": 0.10000000000000000001}', topic)[0].price)[-3:] == "001"


def parquet(**columns):
    pq.write_table(pa.table(columns), file := io.BytesIO())
    return file.getvalue()


PARQUET = parquet(
    Shop_ID=pa.array(["007", 'é, "b"']).dictionary_encode(),
    price=[1.5, 1200],
    day=[datetime(2030, 2, 1), None],
    n=[2.0, None],
    __index_level_0__=[4, 9],
)
COMPRESSORS = [gzip.compress, bz2.compress, lzma.compress, zstandard.compress]


@pytest.mark.parametrize(
    "data",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        "\n,,,\n" + CLEAN.replace("2\n", "2\n\n,,,\n  \n") + ",,,\n",
        'N;Day;PRICE;Shop ID\n2;2030-02-01;1.5;007\n;;1200;"é, ""b"""\n',
        'shop_id\tprice\tday\tn\n007\t1.5\t2030-02-01\t2\né, "b"\t1200\t\t\n',
        'shop_id, price, day, n\n007, +1.50, 2030-02-01 00:00, 2.0\n"é, ""b""", 1.2e3, , \n',
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("2\n", "2\n\ufeffshop_id,price,day,n\n"),
        ',shop_id,price,day,n\n0,007,1.5,2030-02-01,2\n1,"é, ""b""",1200,,\n',
        LINES,
        "\ufeff\n" + LINES.replace("\n", " \r\n\r\n").rstrip(),
        json.dumps(OBJECTS),
        json.dumps(OBJECTS, indent=2, ensure_ascii=False),
        "\n".join(json.dumps(each, indent=2) for each in OBJECTS),
        PARQUET,
        gzip.compress(PARQUET),
        *(compress(CLEAN.encode()) for compress in COMPRESSORS),
    ],
    ids=lambda _: "",
)
def test_ordinary_files_load_as_clean_ones(data):
    assert loaded(data) == SALES


@pytest.mark.parametrize(
    ("data", "named", "options"),
    [
        (CLEAN.replace("1.5", '"1,5"'), "2: field 'price': '1,5'.*--decimal ,", {"decimal": ","}),
        (CLEAN.replace("1200", '"1,200"'), "3: .*--thousands ,", {"thousands": ","}),
        (
            CLEAN.replace("1.5", '"1,5"').replace("1200", "1.200"),
            "--decimal ,",
            {"decimal": ",", "thousands": "."},
        ),
        (CLEAN.replace("2030-02-01", "01/02/2030"), "--date-format", {"date_format": ["%d/%m/%Y"]}),
        ("Sales report,,,\n\n" + CLEAN, "line 1 has no column.*--skip-rows", {"skip_rows": 1}),
        (CLEAN.encode("cp1252"), "line 3 is not utf-8.*--encoding", {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), "--encoding utf-16", {"encoding": "utf-16"}),
        (LINES.encode("utf-16-le"), "--encoding", {"encoding": "utf-16-le"}),
        (CLEAN.replace(",,\n", ",NULL,NULL\n"), "--null NULL", {"null": ("NULL",)}),
        (CLEAN.replace(",", ":").replace("é:", "é,"), "--delimiter", {"delimiter": ":"}),
    ],
    ids=lambda _: "",
)
def test_what_is_ambiguous_names_the_flag_that_settles_it(data, named, options):
    with pytest.raises(InvalidInput, match=named):
        loaded(data)
    assert loaded(data, **options) == SALES


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("", "empty"),
        ('price,shop_id\n1,"a\n2,b\n', "line 2: a cell opens with a quote"),
        ("shop_id,price\na,1,5\n", "2: it has 3 cells"),
        ("shop_id,price,\na,1,5\n", "2: .*no name"),
        ("shop_id,price,n\na,1\n", "2: it has 2 cells"),
        ("shop_id,PRICE,Price\na,1,2\n", "two columns"),
        ("shop_id,price,n\na,1,1.000\n", "not a whole number"),
        ("shop_id,price,n\na,1,1.23457E+11\n", "not a whole number"),
        ("shop_id,price\na,NaN\n", "not a number"),
        ("shop_id,price\na,\n", "required field 'price' has no value"),
        ('{"shop_id":"a","price":1,"N":5}', "'N' is spelt 'n'"),
        ('{"shop_id":7,"price":1}', r"got `int` - at `\$.shop_id`"),
        ('{"shop_id":"a","price":1,"uuid":"x"}', "uuid_field"),
        (LINES + '{"shop_id":"a",\n"price":1}\n', "3: it is not one JSON object"),
        ('{"shop_id":"a","price":NaN}', "JSON has no NaN"),
        ("a," * 20_000, "the limit is 16,384"),
        (LINES + "null\n", "3: Expected `object`"),
        (json.dumps(OBJECTS)[:-1], "cut short"),
        (json.dumps(OBJECTS, indent=1).replace("1.5", "1,5"), "line 4 is not JSON"),
        (b"PK\3\4", "workbook"),
        (PARQUET[:-9], "not whole Parquet"),
        (parquet(shop_id=["a"], price=[float("nan")]), "1: field 'price': JSON cannot hold nan"),
        *((compress(CLEAN.encode())[:-3], "cut short") for compress in COMPRESSORS),
    ],
    ids=lambda _: "",
)
def test_a_bad_file_names_its_cause(data, cause):
    with pytest.raises(InvalidInput, match=cause):
        loaded(data)


TEXTS = st.text(',;"\r\n\\ aé{}\0[]', max_size=6)


@settings(deadline=None, max_examples=60)
@given(
    st.lists(st.tuples(TEXTS, st.integers()), min_size=1), st.integers(24, 200), st.integers(0, 3)
)
def test_any_text_arrives_as_written_wherever_the_blocks_end(rows, block, kind):
    sales = [Sale(text, 0.5, None, n) for text, n in rows]
    if kind < 2:
        writer = csv.writer(file := io.StringIO(), quoting=[csv.QUOTE_MINIMAL, csv.QUOTE_ALL][kind])
        writer.writerows([["other", "n", "price", "shop_id"], *(["", n, 0.5, t] for t, n in rows)])
        data = file.getvalue()
    else:
        objects = [{"x": [{"y": "},"}, {}], **msgspec.to_builtins(sale)} for sale in sales]
        data = json.dumps(objects) if kind == 2 else "".join(json.dumps(o) + "\n" for o in objects)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(streams, "BLOCK_BYTES", block)
        assert loaded(data) == sales


def test_bad_rows_are_kept_as_they_were_with_their_lines():
    data = 'shop_id;price\n"a\nb";1\nc;x\nd;2;3\n;;\ne;4\n'
    (piece, _) = placed(data)
    assert [(row.place, row.original) for row in piece.bad] == [(4, b"c;x\r\n"), (5, b"d;2;3\r\n")]
    assert piece.records == 2


class Keys(gazette.Message, rename="camel"):
    the_text: str
    at: datetime
    amount: Decimal
    tags: list[str]
    number: int = 5


@pytest.mark.parametrize("content_type", [None, CSV])
@pytest.mark.parametrize("key", ["the_text", "number", "at", ("the_text", "number")])
def test_each_record_goes_where_a_client_puts_it(key, content_type):
    topic = gazette.Topic("keys", Keys, partitions=7, key=key, content_type=content_type)
    rows = [f"é{n},2030-01-01 10:{n:02}+02:00,1.10,[],{n or ''}\n" for n in range(40)]
    piece, _ = placed("the text,at,amount,tags,number\n" + "".join(rows), topic)
    partitions = Partitions(topic, topic.journal_names())
    found = [(j, m) for j, frames in piece.frames.items() for m in decoded(topic, j, frames)]
    assert len(found) == 40 and all(partitions.journal_for(m) == j for j, m in found)
    assert {str(m.amount) for _, m in found} == {"1.10"}


def test_without_a_schema_only_plain_numbers_become_numbers():
    plain = gazette.Topic("plain", dict, key="id")
    data = "ID,zip,n,ok,code\n1,01234,5,TRUE,1E5\n2,54321,,false,2\n"
    assert loaded(data, plain) == [
        {"id": 1, "zip": "01234", "n": 5, "ok": True, "code": "1E5"},
        {"id": 2, "zip": "54321", "n": None, "ok": False, "code": "2"},
    ]
    assert loaded(data, plain, text=("n",))[0]["n"] == "5"
    with pytest.raises(InvalidInput, match=r"'x' has cells such as '1,5'.*--decimal.*--text x"):
        loaded("id;x\n1;1,5\n2;3\n", plain)
    assert loaded("id;x\n1;1,5\n", plain, decimal=",") == [{"id": 1, "x": 1.5}]
    assert loaded("{ }\n{}", gazette.Topic("plain", dict)) == [{}, {}]
    with pytest.MonkeyPatch.context() as patch, pytest.raises(InvalidInput, match="--text zip"):
        patch.setattr(streams, "BLOCK_BYTES", 24)
        loaded("id,zip\n" + "1,54321\n" * 9 + "2,01234\n", plain)


def test_a_files_content_is_the_same_however_it_is_compressed():
    files = [LINES.encode(), *(compress(LINES.encode()) for compress in COMPRESSORS)]
    assert len({digest_of(io.BytesIO(data)) for data in files}) == 1


class Visit(gazette.Message):
    at: datetime


VISITS = gazette.Topic("visits", Visit)


def times_in(data, **options):
    return [visit.at.isoformat() for visit in loaded(data, VISITS, **options)]


def test_a_time_zone_goes_to_the_times_that_have_none():
    cells = "at\n2030-01-01T06:00:00\n2030-07-01 6:00\n2030-01-01T06:00:00Z\n"
    expected = ["2030-01-01T06:00:00+01:00", "2030-07-01T06:00:00+02:00"]
    assert times_in(cells, time_zone="Europe/Berlin") == [*expected, "2030-01-01T06:00:00+00:00"]
    pq.write_table(pa.table({"at": [datetime(2030, 1, 1, 6)]}), file := io.BytesIO())
    assert times_in(file.getvalue(), time_zone="Europe/Berlin") == expected[:1]


@pytest.mark.parametrize("cell", ["2030-10-27 02:30", "2030-03-31 02:30"])
def test_a_time_that_the_clocks_repeat_or_skip_is_refused(cell):
    with pytest.raises(InvalidInput, match="not one moment in Europe/Berlin"):
        times_in(f"at\n{cell}\n", time_zone="Europe/Berlin")


@pytest.mark.parametrize("zone", ["", "Berlin", "Europe", "../UTC"])
def test_an_unknown_time_zone_is_refused(zone):
    with pytest.raises(InvalidInput, match="not a time zone"):
        FileOptions(time_zone=zone)


@pytest.mark.parametrize(
    ("cell", "meanings"),
    [
        ("3/1/2030 6:00", ["2030-01-03T06:00:00", "2030-03-01T06:00:00"]),
        ("31.01.30 18:00:05", ["2030-01-31T18:00:05"]),
        ("1/31/2030 6:00 PM", ["2030-01-31T18:00:00"]),
    ],
)
def test_the_date_formats_that_an_error_offers_read_its_cell(cell, meanings):
    with pytest.raises(InvalidInput) as refusal:
        times_in(f"at\n{cell}\n")
    offers = re.findall("--date-format ('.*?')", str(refusal.value))
    assert [times_in(f"at\n{cell}\n", date_format=shlex.split(f))[0] for f in offers] == meanings


def test_an_offer_for_a_url_is_escaped():
    with pytest.raises(InvalidInput, match=r"\?date-format=%25d.%25m.%25Y%20%25H:%25M$"):
        times_in("at\n31.01.2030 18:00\n", spelling="?{}={}")


def test_dates_that_stay_text_for_want_of_a_schema_are_pointed_out():
    def notes(**options):
        data = b"day,at,iso\n31/1/2030,2030-01-31 6:00,2030-01-31\n"
        return read_file(io.BytesIO(data), FileOptions(**options)).notes[1:]

    day, at = notes()
    assert day.endswith("--date-format %d/%m/%Y") and at.endswith("--time-zone UTC")
    assert notes(text=("day", "at")) == notes(date_format=("%d/%m/%Y",)) == []
