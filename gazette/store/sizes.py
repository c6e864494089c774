"""The sizes by which embedded stores pace their work."""

from dataclasses import dataclass, fields

from gazette.errors import InvalidInput
from gazette.store.rebasing import LEAST_AGE_BYTES


@dataclass(frozen=True, kw_only=True)
class Sizes:
    """In bytes. None of them changes what a read returns."""

    wal_bytes: int = 4 << 20
    """How far the write-ahead log grows before it is merged into the database."""
    slice_bytes: int = 1 << 20
    """The most that one recorded write holds."""
    rebase_bytes: int = LEAST_AGE_BYTES
    """A file is recorded afresh once the log has grown by this, and by four times the store."""

    def __post_init__(self) -> None:
        for field in fields(self):
            size = getattr(self, field.name)
            if type(size) is not int or size <= 0:
                raise InvalidInput(f"{field.name} must be a positive integer, not {size!r}")
