import csv
import dataclasses
import io
from datetime import date
from typing import Literal, TypedDict

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gazette.errors import InvalidInput
from gazette.message.frames import FEW, MAX_FRAME_BYTES
from gazette.message.framing.csv_rows import CsvRows
from gazette.message.types import Message
from gazette.message.uuids import ACK, OUTSIDE, format_stamp
from tests.message.helpers import decoded, split, stamped


class Sale(Message):
    item: str
    n: int = 1


@dataclasses.dataclass
class Wide:
    text: str
    maybe: str | None
    number: float | None
    flag: bool
    day: date
    size: Literal["s", "l"]
    tags: list[str]


SALES = CsvRows(Sale)
UUID = format_stamp(1 << 60, 7, OUTSIDE)
texts = st.text(',"\r\n aé\ufeff\0') | st.just(f"\n{UUID.decode()},")
cuts = st.lists(st.integers(0, 3000), max_size=4)
numbers = st.none() | st.floats(allow_nan=False, allow_infinity=False)
wides = st.builds(Wide, texts, st.none() | texts, numbers, tags=st.lists(texts, max_size=2))


@given(st.lists(wides, min_size=1, max_size=3), st.sampled_from([1, FEW]), cuts)
def test_any_message_reads_back_whatever_the_chunks(messages, repeats, cuts):
    framing = CsvRows(Wide)

    assert decoded(framing, stamped(framing, messages * repeats), cuts) == messages * repeats


@given(st.lists(st.sampled_from([UUID + b",a,1\n", b'"', b",", b"\n", b"\r\n", UUID, b"x"])), cuts)
def test_any_bytes_split_alike_whatever_the_chunks(pieces, cuts):
    data = (UUID + b",a,1\n") * FEW + b"".join(pieces)
    expected = split(SALES, data, range(0, len(data), 7))

    frames = split(SALES, data, cuts)

    assert (frames.data, frames.table.tolist()) == (expected.data, expected.table.tolist())


def test_another_reader_sees_rows_of_equal_width_with_the_uuid_first():
    data = stamped(SALES, [Sale('a "b",\nc', 2), Sale("")]) + SALES.ack(5, 7)

    rows = list(csv.reader(io.StringIO(data.decode(), newline=""), strict=True))

    assert [row[1:] for row in rows] == [['a "b",\nc', "2"], ["", "1"], ["", ""]]
    assert rows[2][0] == format_stamp(5, 7, ACK).decode()


@pytest.mark.parametrize(
    "data",
    [
        b',"a\nb",2\n,5" disk,1\n',
        b',"a\nb",2\r\n,5" disk,1\r\n',
        b'\xef\xbb\xbf,"a\nb",2\n\xef\xbb\xbf,5" disk,1',
        b'\n,"a\nb",2\n  \r\n,,\n,5" disk,1\n\n',
        b'UUID, Item ,"n"\n,"a\nb",2,,\n,5" disk\n',
        b'"","a\nb"," 2.0"\n"","5"" disk",""\n',
        b'"%s","a\nb",+2,a newer column\n%s,5" disk,01\n' % (UUID, UUID.upper()),
    ],
)
def test_ordinary_files_read_as_clean_ones(data):
    assert decoded(SALES, data) == [Sale("a\nb", 2), Sale('5" disk', 1)]


@pytest.mark.parametrize("end", [b"\n", b"\r\n", b""])
def test_a_line_end_within_quotes_is_as_written(end):
    assert decoded(SALES, b',"a\r\nb",2' + end) == [Sale("a\r\nb", 2)]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (b"pen,2\n", "separated by commas, are uuid,item,n"),
        (b"uuid,n,item\n", "first column must be empty or a UUID"),
        (b",pen,1,200\n", "4 columns, not 3"),
        (b",pen,two\n", "Expected `int`, got `str` - at `$.n`"),
        (b',"pen,2\n,ink,3\n', "quotes of column 2"),
        (b",\xff,2\n", "not UTF-8"),
        pytest.param(b"," + b"x" * MAX_FRAME_BYTES + b"\n", "over the limit", id="oversized"),
    ],
)
def test_a_bad_row_is_named_and_spares_its_neighbours(row, cause):
    good = stamped(SALES, [Sale("ink")])

    before, error, after = decoded(SALES, good + row + good, [len(good + row) - 1])

    assert before == after == Sale("ink")
    assert f"offset {len(good)}:" in error
    assert cause in error


def test_empty_quotes_are_an_empty_string_unless_everything_is_quoted():
    class Note(Message):
        text: str | None

    rows = b'%s,""\n%s,\n"%s",""\n' % (UUID, UUID, UUID)

    assert decoded(CsvRows(Note), rows) == [Note(""), Note(None), Note(None)]


def test_dicts_need_declared_columns_and_keep_their_order():
    class Row(TypedDict):
        zone: str
        area: int

    assert CsvRows(Row).encode({"area": 1, "zone": "z"}) == b",z,1\n"
    with pytest.raises(InvalidInput, match="no column for its field 'other'"):
        CsvRows(Row).encode({"area": 1, "zone": "z", "other": 2})
    with pytest.raises(InvalidInput, match="TypedDict"):
        CsvRows(dict)


def test_rows_from_elsewhere_are_checked():
    assert SALES.adopt(b',"a\nb",1\n') == b',"a\nb",1\n'
    for rows in (b"a,1\n", b',"a,1\n', b",a,1"):
        with pytest.raises(InvalidInput, match="not a CSV row"):
            SALES.adopt(rows)
