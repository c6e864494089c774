"""The hooks that a source defines."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, ClassVar

from gazette.connectors.batch import Batch
from gazette.connectors.connector import Connector
from gazette.message.topic import Topic
from gazette.store.contract import Table

Step = Callable[[Table], Batch | None]
"""What a poll may return if its position is too large for a cursor. The shard's thread calls it
with a table of the source's own, whose rows commit with the batch. The next poll waits for it."""

Polled = Batch | tuple[Sequence[Any], Any] | Step | None


class Pollable(Connector):
    """The hooks of one shard never overlap, and each may be `async def`.

    If one raises `Unavailable` or an error of the network, the source is closed, and opened again
    after a pause.
    """

    cursor_type: ClassVar[Any] = Any
    """A cursor is stored as MessagePack, and always comes back decoded as this."""
    remark = ""
    """Shown in the shard's status."""

    into: Topic[Any]
    shards: int

    _idle_seconds: float
    _trouble = ""
    """What someone must see to, though polling goes on. It counts as being away."""
    _has_backlog = False
    """The next poll is expected to return at once, so a commit may wait for it."""
    _is_live = False
    """False in the harness."""
    _hooks = ("open", "poll", "committed", "close")

    def open(self, cursor: Any, /) -> Awaitable[None] | None:
        """Connect. The cursor is None the first time ever."""

    def poll(self, cursor: Any, /) -> Polled | Awaitable[Polled]:
        """The messages that follow the cursor and the cursor after them, or None. It may block."""
        raise NotImplementedError

    def committed(self, cursor: Any, /) -> Awaitable[None] | None:
        """All before this cursor is durable, so the outside may discard it. It may be repeated."""

    def close(self) -> Awaitable[None] | None:
        """Follows every `open`, even one that raised."""

    def _keep_alive(self) -> Awaitable[None] | None:
        """Called about once a second while there is no room for another poll."""

    def _original(self, index: int) -> bytes | None:
        """What `_revive` needs of the last batch's message, if not that message's own JSON."""

    def _revive(self, raw: bytes) -> object:
        """What to publish for a dead letter that is redriven, or None. Other hooks may overlap."""
        return raw
