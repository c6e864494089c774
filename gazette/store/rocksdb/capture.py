"""Records a RocksDB directory from the outside, while RocksDB works in it.

The log's image is an older MANIFEST, its tables, and every WAL since. A commit waits only for
WAL bytes; tables and the MANIFEST follow behind, by one cut at a time. The image opens at every
append because:

- files only grow, and no WAL is missed;
- a MANIFEST follows its tables, and the WAL bytes that came before it;
- a WAL is unlinked only together with the MANIFEST that retires it.
"""

from pathlib import Path

from gazette.recoverylog.recorder import Recorder
from gazette.store.rocksdb.cut import Cut
from gazette.store.rocksdb.rebase import Rebase
from gazette.store.rocksdb.wals import WalTails
from gazette.store.rocksdb.watching import watch
from gazette.store.sizes import Sizes

# Flushes and compactions write a few table bytes for each WAL byte. Slices must outpace them,
# or cuts would fall ever further behind, and leave a take-over ever more WAL to replay.
_TABLE_BYTES_PER_WAL_BYTE = 8


class Capture:
    """Make it once the database is open. The recorder's files count as recorded."""

    def __init__(self, directory: Path, recorder: Recorder, sizes: Sizes) -> None:
        self._directory = directory
        self._recorder = recorder
        self._slice_bytes = sizes.slice_bytes
        self._wals = WalTails(directory, recorder, sizes.slice_bytes)
        self._rebase = Rebase(directory, recorder, sizes)
        self._watch = watch(directory)
        self._cut: Cut | None = None
        # The watch has missed whatever opening the database did.
        self._wals_changed = self._needs_cut = True
        self._wal_bytes_since_slice = 0

    def record_commit(self) -> None:
        """Record the batches that have been written."""
        self._poll()
        self._wal_bytes_since_slice += self._wals.record(look_for_new=self._wals_changed)
        self._wals_changed = False

    def advance(self) -> bool:
        """Record a slice of a cut and of a re-base, as due. True if there is more to do."""
        budget = max(self._slice_bytes, _TABLE_BYTES_PER_WAL_BYTE * self._wal_bytes_since_slice)
        self._wal_bytes_since_slice = 0
        cutting = self._advance_cut(budget)
        return self._rebase.advance(budget) or cutting

    def record_fresh_cut(self) -> None:
        """Bring the image up to date, as a change that only the MANIFEST holds requires."""
        self._drop_cut()
        while self._cut is None:
            self._take_cut()
        while self._cut is not None:
            self._advance_cut(self._slice_bytes)

    def close(self) -> None:
        self._drop_cut()
        self._rebase.close()
        self._wals.close()
        self._watch.close()

    def _advance_cut(self, budget: int) -> bool:
        self._poll()
        if self._cut is None and self._needs_cut:
            self._take_cut()
        if self._cut and self._cut.record_tables(budget, self._slice_bytes):
            self.record_commit()
            self._cut.publish(self._slice_bytes)
            self._drop_cut()
        return self._cut is not None or self._needs_cut

    def _poll(self) -> None:
        changed = self._watch.poll()
        self._wals_changed |= changed.wals
        self._needs_cut |= changed.anything

    def _take_cut(self) -> None:
        self._cut = Cut(self._directory, self._recorder)
        self._needs_cut = True
        try:
            self._needs_cut = not self._cut.take()
        finally:
            if self._needs_cut:
                self._drop_cut()

    def _drop_cut(self) -> None:
        if self._cut is not None:
            self._cut.close()
            self._cut = None
