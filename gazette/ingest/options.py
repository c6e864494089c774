"""What a user says about a file, where the file cannot."""

import codecs
import functools
import shlex
import urllib.parse
import zoneinfo
from dataclasses import dataclass

from gazette.errors import InvalidInput

FORMATS = ("csv", "tsv", "json", "jsonl", "parquet")

_zone_names = functools.cache(zoneinfo.available_timezones)


@dataclass(frozen=True, kw_only=True)
class FileOptions:
    format: str | None = None
    encoding: str = "utf-8"
    delimiter: str | None = None
    skip_rows: int = 0
    decimal: str = "."
    thousands: str | None = None
    date_format: tuple[str, ...] = ()
    time_zone: str | None = None
    """Of the times that name none."""
    null: tuple[str, ...] = ()
    text: tuple[str, ...] = ()
    """Columns that stay text, where no schema types them."""
    spelling: str = "--{} {}"
    """How the caller's users give an option a value, for the errors that ask for one."""

    def __post_init__(self) -> None:
        if self.delimiter in ("tab", "\\t"):
            object.__setattr__(self, "delimiter", "\t")
        if self.format not in (None, *FORMATS):
            raise InvalidInput(f"the format {self.format!r} is not one of {', '.join(FORMATS)}")
        try:
            b"a\0a\0".decode(self.encoding, "ignore")
        except (LookupError, ValueError):
            raise InvalidInput(f"{self.encoding!r} is not an encoding; try cp1252") from None
        mark = self.delimiter
        if mark is not None and (len(mark) != 1 or not mark.isascii() or mark in '"\r\n\0'):
            raise InvalidInput(f"the delimiter must be one ASCII character or `tab`, not {mark!r}")
        if self.decimal not in (".", ","):
            raise InvalidInput(f"the decimal mark must be . or , and not {self.decimal!r}")
        if self.thousands not in (None, *{".", ",", " ", "'"} - {self.decimal}):
            raise InvalidInput(
                "the thousands mark must be . or , or ' or a space, and not the decimal mark"
            )
        if self.time_zone is not None and self.time_zone not in _zone_names():
            raise InvalidInput(
                f"{self.time_zone!r:.80} is not a time zone; name one such as UTC or Europe/Berlin"
            )

    @property
    def is_utf8(self) -> bool:
        return codecs.lookup(self.encoding).name in ("utf-8", "utf-8-sig")

    def flag(self, name: str, value: str) -> str:
        """As it must be typed, in a URL or in a shell."""
        if self.spelling.startswith("?"):
            return self.spelling.format(name, urllib.parse.quote(value, safe=",/:"))
        return self.spelling.format(name, shlex.quote(value))
