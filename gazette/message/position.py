"""A point in several journals at once."""

import re
from collections.abc import Iterator, Mapping

from gazette.errors import InvalidInput

_TERM = re.compile(r"([^,\s]+):([0-9]{1,18})")


class Position(Mapping[str, int]):
    """Journal names and offsets. As text: `clicks/part-000:120,clicks/part-001:64`."""

    __slots__ = ("_offsets",)

    def __init__(self, offsets: Mapping[str, int] | None = None) -> None:
        if not isinstance(offsets, Mapping | None):
            raise InvalidInput(
                f"a position maps journals to offsets, unlike {offsets!r}; "
                "for its text, use Position.parse"
            )
        self._offsets = dict(offsets or {})
        for journal, offset in self._offsets.items():
            if not (isinstance(journal, str) and isinstance(offset, int)):
                raise InvalidInput(f"{journal!r}: {offset!r} is not a journal and an offset")
        self._offsets = dict(sorted(self._offsets.items()))

    @classmethod
    def parse(cls, text: str) -> "Position":
        """The inverse of str()."""
        offsets: dict[str, int] = {}
        for term in text.split(",") if text.strip() else ():
            match = _TERM.fullmatch(term.strip())
            if match is None:
                raise InvalidInput(
                    f"{term!r} is not part of a position; write journal:offset, joined by commas"
                )
            offsets[match[1]] = max(int(match[2]), offsets.get(match[1], 0))
        return cls(offsets)

    def __or__(self, other: Mapping[str, int]) -> "Position":
        """The earliest position that is at or past both."""
        return Position(
            {name: max(self.get(name, 0), other.get(name, 0)) for name in {*self, *other}}
        )

    def __getitem__(self, journal: str) -> int:
        return self._offsets[journal]

    def __iter__(self) -> Iterator[str]:
        return iter(self._offsets)

    def __len__(self) -> int:
        return len(self._offsets)

    def __str__(self) -> str:
        return ",".join(f"{journal}:{offset}" for journal, offset in self._offsets.items())

    def __repr__(self) -> str:
        return f"Position({self._offsets!r})"
