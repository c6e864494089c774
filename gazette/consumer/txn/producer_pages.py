"""Keeps a checkpoint small by moving a journal's quiet producers to a table of the store.

Each producer is in one place: the checkpoint or one page. It returns to the checkpoint when it is
heard from. So a commit writes the recent producers, and the pages that others have left.
"""

import struct
from collections.abc import Iterable
from functools import cached_property
from itertools import islice

from gazette.consumer.tables import VersionedTable
from gazette.errors import DataError, InvalidInput
from gazette.message.sequencing.producers import States
from gazette.message.sequencing.rules import NO_SPAN
from gazette.message.sequencing.sequencer import ProducerSaver
from gazette.message.sequencing.source import save_producers
from gazette.protocol.consumer_pb2 import Checkpoint
from gazette.store.contract import Store

TABLE = "producers"
# Up to this many, a journal's producers are all in the checkpoint, as Go Gazette has them.
MAX_INLINE = 256
PAGE_SIZE = 32

# Ends the producers of a source that has pages, with their number of entries as its clock. As it
# is no valid id, a release that would overlook the pages refuses the checkpoint.
_PAGED = b"paged-1"
_ENTRY = struct.Struct(">6sQq")  # The id, last_ack and begin.


class _Layout:
    """Where one journal's producers are. Pages and entries are in the order last heard from."""

    def __init__(self) -> None:
        self.inline: dict[int, None] = {}
        self.pages: dict[int, list[int]] = {}
        self.page_of: dict[int, int] = {}
        self.dirty: set[int] = set()

    def take_out(self, producer: int) -> None:
        self.inline.pop(producer, None)
        if (number := self.page_of.pop(producer, None)) is not None:
            self.pages[number].remove(producer)
            self.dirty.add(number)

    def add_page(self, number: int, producers: list[int]) -> None:
        self.pages[number] = producers
        self.page_of.update(dict.fromkeys(producers, number))

    def page_out(self) -> None:
        """Move all but a page or two of the inline producers."""
        oldest = iter(self.inline)
        first = next(reversed(self.pages), -1) + 1
        for number in range(first, first + len(self.inline) // PAGE_SIZE - 1):
            self.add_page(number, list(islice(oldest, PAGE_SIZE)))
            self.dirty.add(number)
        self.inline = dict.fromkeys(oldest)


class ProducerPages(ProducerSaver):
    """A store that has no tables gets every producer in the checkpoint."""

    def __init__(self, store: Store, shard_id: str) -> None:
        self._store = store
        self._shard_id = shard_id
        self._layouts: dict[str, _Layout] = {}

    def restore(self, stored: Checkpoint, journals: Iterable[str]) -> Checkpoint:
        """A copy in which these journals list all their producers. Others stay as they are."""
        whole = Checkpoint()
        whole.CopyFrom(stored)
        for journal in journals:
            layout = self._layouts[journal] = _Layout()
            if journal not in stored.sources:
                continue
            entries = stored.sources[journal].producers
            inline = [entry for entry in entries if entry.id != _PAGED]
            layout.inline = dict.fromkeys(int.from_bytes(entry.id) for entry in inline)
            for marker in (entry for entry in entries if entry.id == _PAGED):
                source = whole.sources[journal]
                del source.producers[:]
                self._load(journal, source, marker.state.last_ack)
                source.producers.extend(inline)
        return whole

    def note_changes(self, journal: str, producers: Iterable[int], states: States) -> None:
        layout = self._layouts[journal]
        for producer in producers:
            layout.take_out(producer)
            if producer in states:
                layout.inline[producer] = None

    def save(self, journal: str, states: States, saved: Checkpoint.Source) -> None:
        """Only in a transaction, which must then commit."""
        layout = self._layouts[journal]
        if len(layout.inline) > MAX_INLINE and self._has_table:
            if not layout.pages:  # Pages outlive a checkpoint that someone has reset.
                for key, _ in self._scan(journal):
                    self._table.rows.delete(key)
            layout.page_out()
        for number in layout.dirty:
            key = b"%b\0%b" % (journal.encode(), number.to_bytes(8))
            if producers := layout.pages[number]:
                self._table.rows.put(key, _encode(producers, states))
            else:
                self._table.rows.delete(key)
                del layout.pages[number]
        layout.dirty.clear()
        save_producers(saved, states, layout.inline)
        if layout.pages:
            saved.producers.add(id=_PAGED).state.last_ack = len(layout.page_of)

    @cached_property
    def _table(self) -> VersionedTable:
        return VersionedTable(self._store, self._shard_id, TABLE, "producers 1")

    @cached_property
    def _has_table(self) -> bool:
        try:
            self._table.stamp()
        except InvalidInput:
            return False
        return True

    def _scan(self, journal: str) -> list[tuple[bytes, bytes]]:
        return self._table.rows.scan(journal.encode() + b"\0", journal.encode() + b"\1")

    def _load(self, journal: str, source: Checkpoint.Source, expected: int) -> None:
        pages = self._scan(journal)
        if (size := sum(len(page) for _, page in pages)) != expected * _ENTRY.size:
            raise DataError(
                f"the checkpoint of shard {self._shard_id} counts on {expected} producers of "
                f"journal {journal} in its store's table {TABLE!r}, which holds "
                f"{size // _ENTRY.size}; restore the store's tables together with its checkpoint"
            )
        for key, page in pages:
            layout, number, producers = self._layouts[journal], int.from_bytes(key[-8:]), []
            for id_, last_ack, begin in _ENTRY.iter_unpack(page):
                state = source.producers.add(id=id_).state
                state.last_ack, state.begin = last_ack, begin
                producers.append(int.from_bytes(id_))
                if begin != NO_SPAN:  # A source's minimum offset may be about to move it.
                    layout.dirty.add(number)
            layout.add_page(number, producers)


def _encode(producers: list[int], states: States) -> bytes:
    return b"".join(
        _ENTRY.pack(each.to_bytes(6), states[each].last_ack, states[each].begin)
        for each in producers
    )
