"""Which dead letters are unsettled. That is what makes a redrive happen once."""

from collections.abc import Iterator

from gazette.consumer.dead_letters.records import Redrive
from gazette.consumer.origin import Place
from gazette.consumer.ownership.keys import NO_KEY
from gazette.consumer.ownership.sifting import Sifter
from gazette.consumer.shard import Shard
from gazette.consumer.tables import VersionedTable
from gazette.message.ranges import WHOLE, KeyRange
from gazette.store.contract import Store

MOST_COUNTED = 1000
_RAW, _PAST_RAW = b"\0raw", b"\0rax"
_RAW_PAGE = 16


class Unsettled:
    """A letter's row has its attempt, and the range of the shards that have the row, if not all.

    Only a request shows a letter's key, so both halves of a split keep the row. The first of them
    counts it, and whichever owns the key redrives it. A message that cannot be decoded may turn
    out to be anybody's once the code is mended, so all of a journal's shards note that one.
    """

    def __init__(self, store: Store, shard: Shard, sifter: Sifter) -> None:
        self.table = VersionedTable(store, shard.id, "dead-letters", "dead letters 1")
        self._shard = shard
        self._range = shard.key_range
        self._sifter = sifter

    def has(self, journal: str, offset: int) -> bool:
        return self.table.rows.get(row_of(journal, offset)) is not None

    def add(self, journal: str, offset: int, attempt: int, raw: bytes | None) -> None:
        """`raw` is None if it must not be decoded."""
        holders = self._range
        is_first = holders.begin == NO_KEY and not holders.is_whole
        is_first = is_first and journal in self._shard.sources
        if is_first and (raw is None or self._sifter.hash_of(journal, offset, raw) is None):
            holders = WHOLE
        self._put(journal, offset, attempt, holders)

    def note(self, journal: str, offset: int, attempt: int, raw: bytes | None = None) -> None:
        """A message that cannot be decoded. The first shard makes a letter, unless it can."""
        self._put(journal, offset, attempt, WHOLE)
        if raw is not None:
            self.table.rows.put(_RAW + row_of(journal, offset), raw)

    def mended(self) -> Iterator[tuple[Place, bool]]:
        """The noted messages that can now be decoded, and whether each is this shard's."""
        rows, start = self.table.rows, _RAW
        while page := rows.scan(start, _PAST_RAW, _RAW_PAGE):
            for name, raw in page:
                journal, _, digits = name.removeprefix(_RAW).decode().rpartition(":")
                if journal not in self._shard.sources:
                    continue
                if (place := self._sifter.hash_of(journal, at := int(digits), raw)) is not None:
                    attempt = _attempt_in(rows.get(row_of(journal, at)) or b"1")
                    is_own = self._range.begin <= place < self._range.end
                    yield Place(journal, at, at + len(raw), attempt, raw), is_own
            start = page[-1][0] + b"\0"

    def forget_raw(self, journal: str, offset: int) -> None:
        if self._range.begin != NO_KEY:
            self.table.rows.delete(_RAW + row_of(journal, offset))

    def settle(self, request: Redrive) -> bool | None:
        """Whether it is for this shard to redrive. None if the request settles nothing here."""
        is_shared = request.journal in self._shard.sources  # A lookup's letter is each shard's own.
        root = self._range.root_of(self._shard.id)
        is_kin = is_shared and root in (request.shard, request.shard.rpartition(".")[0])
        name = row_of(request.journal, request.offset)
        if not (is_kin or request.shard == self._shard.id):
            return None
        if (row := self.table.rows.get(name)) is None or _attempt_in(row) != request.attempt:
            return None
        self.table.rows.delete(name)
        self.forget_raw(request.journal, request.offset)
        if self._range.is_whole or not is_shared or request.raw is None:
            return True
        holders, own = _holders_in(row), self._range
        place = self._sifter.hash_of(request.journal, request.offset, request.raw)
        if place is None and holders.is_whole and own.begin != NO_KEY:
            self.note(request.journal, request.offset, request.attempt + 1, request.raw)
        if place is None or not holders.begin <= place < holders.end:
            place = holders.begin
        return own.begin <= place < own.end

    def count(self) -> int:
        """Up to MOST_COUNTED."""
        count, start = 0, b"\1"  # Past the table's stamp.
        while count < MOST_COUNTED:
            page = self.table.rows.scan(start, None, MOST_COUNTED)
            if self._range.is_whole:
                return len(page)
            count += sum(_holders_in(row).begin == self._range.begin for _, row in page)
            if len(page) < MOST_COUNTED:
                break
            start = page[-1][0] + b"\0"
        return min(count, MOST_COUNTED)

    def _put(self, journal: str, offset: int, attempt: int, holders: KeyRange) -> None:
        row = str(attempt) if holders.is_whole else f"{attempt} {holders}"
        self.table.rows.put(row_of(journal, offset), row.encode())


def row_of(journal: str, offset: int) -> bytes:
    return f"{journal}:{offset}".encode()


def _attempt_in(row: bytes) -> int:
    return int(row.partition(b" ")[0])


def _holders_in(row: bytes) -> KeyRange:
    text = row.partition(b" ")[2]
    return KeyRange.parse(text.decode()) if text else WHOLE
