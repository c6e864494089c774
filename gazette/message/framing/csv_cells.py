"""The text of CSV rows.

The csv module cannot tell `""` from an empty cell, which keeps an empty string apart from None,
and its limit on the size of a cell is one setting for the whole process.
"""

import re

_QUOTED = r'"(?:[^"]++|"")*+'
_CELL = re.compile(rf'({_QUOTED})"(?=,|\Z)|(?!")[^,]*+')
_NEEDS_QUOTES = re.compile(r'[",\r\n]|\A\s|\A\Z')
# A quote in the middle of a cell, as in 5" disk, opens nothing.
_LEFT_OPEN = re.compile(rf'(?:(?:{_QUOTED}"|(?!"))[^,]*+,)*+{_QUOTED}'.encode())

STRICT_ROW = re.compile(rf'(?:,(?:{_QUOTED}"|[^",\r\n]*+))*+\n'.encode())


def format_cell(text: str | None) -> str:
    if text is None:
        return ""
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def parse_row(row: str) -> list[str | None]:
    """None for a cell with nothing in it, not even quotes. Raises ValueError."""
    row = row[:-2] if row.endswith("\r\n") else row.removesuffix("\n")
    if '"' not in row:
        return [cell or None for cell in row.split(",")]
    cells: list[str | None] = []
    start = 0
    while start <= len(row):
        if not (match := _CELL.match(row, start)):
            raise ValueError(f"the quotes of column {len(cells) + 1} do not close at its end")
        cells.append(match[1][1:].replace('""', '"') if match[1] else match[0] or None)
        start = match.end() + 1
    # A writer that quotes even the UUID quotes everything, so its "" says nothing.
    return [cell or None for cell in cells] if row.startswith('"') else cells


def ends_in_quotes(line: bytes, begins_in_quotes: bool = False) -> bool:
    if b'"' not in line:
        return begins_in_quotes
    return bool(_LEFT_OPEN.fullmatch(b'"' + line if begins_in_quotes else line))
