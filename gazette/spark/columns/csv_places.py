"""Which cell of a CSV row each column reads. A row has no names, but the topic's record does."""

import functools
import logging
import re
from typing import NamedTuple

from gazette.errors import InvalidInput
from gazette.spark.columns.names import respellings

_log = logging.getLogger(__name__)

_UNNAMED = re.compile(r"_c[0-9]+")


class Places(NamedTuple):
    cells: list[int]
    fields: list[str | None]
    """The recorded name of each column, if it goes by one."""
    width: int


def place_columns(columns: list[str], recorded: list[str], *, case_sensitive: bool) -> Places:
    """By name. A schema may also rename cells or add some, if it moves none that it names."""
    spelt = respellings(columns, recorded)
    fields = [name if name in recorded else spelt.get(name) for name in columns]
    cells = [at if name is None else recorded.index(name) for at, name in enumerate(fields)]
    strangers = [c for c in columns if c not in recorded and (case_sensitive or c not in spelt)]
    if not strangers:
        return Places(cells, fields, max(len(recorded), len(columns)))
    if cells != list(range(len(columns))):
        raise InvalidInput(
            f"column {strangers[0]} is none of the topic's CSV columns, which are "
            f"{', '.join(recorded)}; name only those, or all the columns in their order"
        )
    for column, field, name in zip(columns, fields, recorded, strict=False):
        if field is None and not _UNNAMED.fullmatch(column):
            _warn(f"column {column} is none of the topic's, so by its place it reads {name!r}")
    return Places(cells, fields, len(columns))


def check_width(journal: str, columns: list[str], width: int) -> None:
    """For a topic whose columns are not on record."""
    if 0 < len(columns) < width and not all(map(_UNNAMED.fullmatch, columns)):
        _warn(
            f"the rows of journal {journal} have {width} cells, whose names are not on record, so "
            f"the columns {', '.join(columns)} read the first {len(columns)}"
        )


@functools.lru_cache(maxsize=1024)  # So that it is said once.
def _warn(text: str) -> None:
    _log.warning("%s", text)
