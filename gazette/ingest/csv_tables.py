"""Cuts CSV into columns of text.

The csv module says what a row means: it is strict about quotes, and knows each row's line.
pyarrow gets the same result several times as fast, for a block in which every line is a full row.
"""

import contextlib
import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gazette.errors import InvalidInput
from gazette.ingest.options import FileOptions
from gazette.ingest.rows import BadRow
from gazette.ingest.streams import whole_lines
from gazette.message.frames import MAX_FRAME_BYTES

MAX_COLUMNS = 16_384  # As many as a spreadsheet has.

_BOM = "\ufeff"
_VALUE_OR_HEADER = (
    "it repeats the header; if it is a value, spell the header in another letter case"
)


class Table(NamedTuple):
    columns: list[pa.Array]
    places: Sequence[int]
    bad: list[BadRow]


class CsvTables:
    """Reads the header at once. Empty rows, and repeats of the header, are passed over."""

    def __init__(self, blocks: Iterator[bytes], options: FileOptions) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_FRAME_BYTES))
        self._options = options
        self._blocks = whole_lines(blocks)
        self._done = 0  # Lines.
        lines = self._from_header()
        self.header_line = self._done + 1
        self._dialect = _dialect_of(first := next(lines, ""), options)
        try:
            rows = csv.reader(itertools.chain([first], lines), **self._dialect)
            self.header = [name.strip() for name in next(rows)]
        except csv.Error as error:
            raise self._broken(self.header_line, error) from None
        if len(self.header) > MAX_COLUMNS:
            raise InvalidInput(f"it has {len(self.header):,} columns; the limit is {MAX_COLUMNS:,}")
        self._done += rows.line_num
        self._blocks = itertools.chain(["".join(lines).encode()], self._blocks)

    def __iter__(self) -> Iterator[Table]:
        rest = b""
        for block in itertools.chain(filter(None, self._blocks), [b""]):
            if block and not rest and (table := self._full_rows(block)):
                yield table
            else:
                table, rest = self._any_rows(rest + block, is_final=not block)
                yield table

    def line_of(self, cells: Sequence[str]) -> bytes:
        csv.writer(text := io.StringIO(), delimiter=self._dialect["delimiter"]).writerow(cells)
        return text.getvalue().encode()

    def _from_header(self) -> Iterator[str]:
        for block in self._blocks:
            lines = io.StringIO(block.decode(), newline="")
            for line in lines:
                if self._done >= self._options.skip_rows and line.strip(' \t\r\n,;|"'):
                    return itertools.chain([line], lines)
                self._done += 1
        raise InvalidInput("it is empty")

    def _full_rows(self, block: bytes) -> Table | None:
        mark = self._dialect["delimiter"]
        cell = rf'(?:"(?:[^"\r\n]|"")*"|[^"\r\n\x{ord(mark):02x}]*)'
        if self._dialect["skipinitialspace"] or (
            b'"' in block
            and not pc.match_substring_regex(
                pa.scalar(block), rf"\A(?:{cell}[\r\n\x{ord(mark):02x}])*\z"
            ).as_py()
        ):
            return None
        names = [str(index) for index in range(len(self.header))]
        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(block),
                pyarrow.csv.ReadOptions(
                    use_threads=False, block_size=len(block) + 1, column_names=names
                ),
                pyarrow.csv.ParseOptions(delimiter=mark, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(
                    check_utf8=False, column_types=dict.fromkeys(names, pa.string())
                ),
            )
        except pa.ArrowInvalid:
            return None
        columns = [column.combine_chunks() for column in table.columns]
        # Any column with a value in every row shows that none is empty or a header.
        padding = (
            pc.is_in(pc.utf8_trim(column, f" \t{_BOM}"), pa.array(["", name]))
            for column, name in zip(columns, self.header, strict=True)
        )
        if all(each.true_count for each in padding):
            return None
        self._done += table.num_rows
        return Table(columns, range(self._done - table.num_rows + 1, self._done + 1), [])

    def _any_rows(self, block: bytes, is_final: bool) -> tuple[Table, bytes]:
        """Also returns the lines of a last row whose quotes are still open."""
        lines = io.StringIO(block.decode(), newline="").readlines()
        reader = csv.reader(lines, **self._dialect)
        width, used = len(self.header), 0
        rows, places, bad = [], [], []
        try:
            for cells in reader:
                place, used = self._done + used + 1, reader.line_num
                texts = [cell.strip(f" \t{_BOM}") for cell in cells]
                if not any(texts) or (texts == self.header and width > 1):
                    continue
                if texts == self.header:
                    bad.append(BadRow(place, _VALUE_OR_HEADER, None, self.line_of(cells)))
                elif len(cells) >= width and not any(texts[width:]):
                    rows.append(cells[:width])
                    places.append(place)
                else:
                    bad.append(BadRow(place, self._misfit(len(cells)), None, self.line_of(cells)))
        except csv.Error as error:
            if is_final or reader.line_num < len(lines) or len(block) > MAX_FRAME_BYTES:
                raise self._broken(self._done + used + 1, error) from None
        self._done += used
        columns = [pa.array([row[at] for row in rows], pa.string()) for at in range(width)]
        return Table(columns, places, bad), "".join(lines[used:]).encode()

    def _misfit(self, count: int) -> str:
        flag = self._options.flag
        text = f"it has {count} cells, and the header on line {self.header_line} has "
        if count < len(self.header):
            return f"{text}{len(self.header)}"
        return (
            f"{text}{len(self.header)}; quote a cell that holds the delimiter, or give "
            f"{flag('skip-rows', 'N')} for a title or {flag('delimiter', 'X')} for another"
        )

    def _broken(self, line: int, error: csv.Error) -> InvalidInput:
        return InvalidInput(
            f"line {line}: a cell opens with a quote, but does not end with one ({error}); "
            "within quotes, write a quote twice"
        )


def _dialect_of(header: str, options: FileOptions) -> dict[str, Any]:
    mark = options.delimiter or ("\t" if options.format == "tsv" else None)
    bare = re.sub(r'"[^"]*"', "name", header[:4096])
    if mark is None:
        sniffer = csv.Sniffer()
        sniffer.preferred = ["\t", ";", ","]  # A name is likelier to hold a comma than a tab.
        with contextlib.suppress(csv.Error):
            mark = sniffer.sniff(bare, ",;\t|").delimiter
    mark = mark or ","
    is_spaced = mark in bare and bare.count(mark) == bare.count(f"{mark} ")
    return {"delimiter": mark, "skipinitialspace": is_spaced, "strict": True}
