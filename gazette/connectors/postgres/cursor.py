"""What a source remembers beside its mirror. This is a stored format."""

from typing import Literal

from msgspec import Struct

Key = tuple[str, ...]
"""The values of a row's key, as PostgreSQL writes them."""


class Moment(Struct, frozen=True):
    lsn: int
    time: int
    """Microseconds since 2000."""


class Place(Struct, frozen=True):
    """In the server's log."""

    position: int
    """Every transaction whose commit starts before this has been published."""
    last: int
    """The commit of the last transaction that changed the table, or else the first snapshot."""
    time: int | None = None
    """Of that commit, by which it is told from another at its place in a restored database."""
    done: int = 0
    """How many of its changes have been published."""


class Scan(Struct, frozen=True):
    after: Key | None = None
    rows: int = 0


class Sweep(Struct, frozen=True):
    """Deletes the mirror's rows of earlier generations."""

    moment: Moment
    start: bytes = b""


class Cursor(Struct, frozen=True, kw_only=True):
    version: Literal[1] = 1
    slot: str
    token: str
    """Names our connections, so that a primary can end those of the ones before it."""
    system: str
    table: int
    key: tuple[str, ...]
    """The columns' names."""
    place: Place | None = None
    """None until the slot has given a snapshot."""
    layout: str = ""
    """Of the table when the last scan began. Empty if the next one must start from the top."""
    generation: int = 0
    scan: Scan | None = None
    sweep: Sweep | None = None
