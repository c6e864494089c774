"""The framework's own tables in a store, each with the version of its layout."""

from collections.abc import Collection

from gazette.errors import DataError
from gazette.store.contract import Store, Table

_FORMAT_KEY = b"\0format"


class VersionedTable:
    def __init__(
        self, store: Store, shard_id: str, name: str, layout: str, older: Collection[str] = ()
    ) -> None:
        """Rows of an `older` layout are read as they are."""
        self.rows: Table = store.table(name)
        self._layout = layout.encode()
        found = self.rows.get(_FORMAT_KEY)
        self._stamped = found == self._layout
        if found is not None and found.decode(errors="replace") not in (layout, *older):
            raise DataError(
                f"shard {shard_id} holds {name!r} as {found.decode(errors='replace')!r}, but this "
                f"application reads {layout!r}; go back to the code or the release of Gazette that "
                "wrote it, or start afresh under a new name"
            )

    def stamp(self) -> None:
        """Call in a transaction, outside any savepoint, before rows first commit."""
        if not self._stamped:
            self.rows.put(_FORMAT_KEY, self._layout)
            self._stamped = True
