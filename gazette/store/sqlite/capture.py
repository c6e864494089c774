"""Records each commit as writes of pages to a plain database file.

The log's file is whole at every append: a commit is one append, and a re-base builds a second file
beside it, which takes its place in one.
"""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from gazette.recoverylog.recorder import Recorder
from gazette.store.rebasing import overdue_files
from gazette.store.sqlite.wal import Pages

DATABASE = "/state.sqlite"
_COPY = "/rebase.tmp"

# A re-base must outpace the commits that go to both files meanwhile.
_COPIED_PER_COMMITTED_PAGE = 4


class Capture:
    def __init__(
        self, directory: Path, recorder: Recorder, slice_bytes: int, rebase_bytes: int
    ) -> None:
        self._recorder = recorder
        self._slice_bytes = slice_bytes
        self._rebase_bytes = rebase_bytes
        self._pages = Pages(directory / DATABASE[1:])
        # In a re-base: the pages that the copy got from the WAL. The main file has all others.
        self._copied: set[int] | None = None
        self._next_page = 0
        self._credit = 0
        (directory / _COPY[1:]).unlink(missing_ok=True)

    @property
    def wal_bytes(self) -> int:
        return self._pages.frames * self._pages.page_bytes

    def record_commit(self) -> None:
        """Call it after each commit, while a reader that began before it pins the WAL."""
        recorder, pages = self._recorder, self._pages
        if not (changed := pages.advance()):
            return
        if recorder.size(DATABASE) is None:
            self._record_first_commit()
        elif len(changed) > max(pages.count // 2, 4 * self._slice_pages):
            # As after a VACUUM. One append of nearly everything would have to fit in memory.
            self._start_copy()
            while self.advance():
                pass
        else:
            with recorder.atomic():
                self._write(DATABASE, changed, pages.from_wal)
                self._extend(DATABASE)
                if self._copied is not None:
                    self._write(_COPY, changed, pages.from_wal)
                    self._copied.update(changed)
                    self._credit += _COPIED_PER_COMMITTED_PAGE * len(changed)
            # An earlier primary's unfinished copy falls due too, and is replaced.
            if self._copied is None and overdue_files(recorder, self._rebase_bytes):
                self._start_copy()

    def advance(self) -> bool:
        """Record a slice of a re-base, if one is under way. True if there is more."""
        if self._copied is None:
            return False
        end = min(self._pages.count, self._next_page + max(self._slice_pages, self._credit))
        untouched = [page for page in range(self._next_page, end) if page not in self._copied]
        self._write(_COPY, untouched, self._pages.from_main)
        self._next_page, self._credit = end, 0
        if end == self._pages.count:
            self._recorder.rename(_COPY, DATABASE)
            self._copied = None
        return self._copied is not None

    def close(self) -> None:
        self._pages.close()

    @property
    def _slice_pages(self) -> int:
        return max(1, self._slice_bytes // self._pages.page_bytes)

    def _record_first_commit(self) -> None:
        # An empty file is an empty database, and marks the log as this kind of store's.
        self._recorder.create(DATABASE)
        self._start_copy()
        while self.advance():
            pass

    def _start_copy(self) -> None:
        pages = self._pages
        self._recorder.create(_COPY)
        self._copied = {page for page in pages.in_wal if page < pages.count}
        self._next_page = self._credit = 0
        self._write(_COPY, sorted(self._copied), pages.from_wal)

    def _extend(self, path: str) -> None:
        """SQLite ignores a file's excess tail, but takes a short file for a damaged one."""
        size = self._pages.count * self._pages.page_bytes
        if (self._recorder.size(path) or 0) < size:
            self._recorder.write(path, size - 1, b"\0")

    def _write(self, path: str, pages: list[int], read: Callable[[range], bytes]) -> None:
        for run in _runs(pages, self._slice_pages):
            self._recorder.write(path, run.start * self._pages.page_bytes, read(run))


def _runs(ascending: Iterable[int], longest: int) -> Iterator[range]:
    start = stop = 0
    for number in ascending:
        if number != stop or stop - start == longest:
            if start < stop:
                yield range(start, stop)
            start = number
        stop = number + 1
    if start < stop:
        yield range(start, stop)
