"""The stored fragments that a reader fetches and checks itself, and does not take from its stream.

Those are the ones that it may read directly, and those that their broker does not verify.
"""

import logging
from collections.abc import AsyncGenerator
from contextlib import aclosing

from gazette.errors import DataError, NotFound
from gazette.journal.direct import DirectReads
from gazette.journal.peer import Peer
from gazette.protocol import broker_pb2 as pb

_log = logging.getLogger(__name__)


class StoredFragments:
    """Of one read. `described` is always a broker's word on the fragment in question."""

    def __init__(self, direct: DirectReads | None, what: str) -> None:
        self._direct = direct
        self._what = what
        self._direct_from = 0  # Before this offset, the store has failed us.

    def may_fetch_after(self, described: pb.ReadResponse) -> bool:
        return self._direct is not None or _is_unverified(described)

    def fetches(self, described: pb.ReadResponse, offset: int) -> bool:
        is_unread = offset < described.fragment.end
        return is_unread and (self._is_direct(described) or _is_unverified(described))

    async def read(
        self, peer: Peer, described: pb.ReadResponse, offset: int, end: int
    ) -> AsyncGenerator[bytes, None]:
        """Ends early if the store's copy is damaged, and then leaves the fragment to a broker."""
        from gazette.journal.checking import read_through  # Loads the codecs.

        fragment = described.fragment
        if direct := self._direct if self._is_direct(described) else None:
            pieces = direct.read(described.fragment_url, fragment, offset, end)
        else:
            pieces = read_through(peer, fragment, offset, end, self._what)
        try:
            async with aclosing(pieces):
                async for piece in pieces:
                    yield piece
        except DataError as error:
            # A missing file is mostly a wrong file root, which a detour would hide.
            if direct is None or isinstance(error.__cause__, NotFound):
                raise
            _log.warning("asking a broker, which may know of another copy: %s", error)
            self._direct_from = fragment.end

    def _is_direct(self, described: pb.ReadResponse) -> bool:
        return (
            self._direct is not None
            and self._direct.can_fetch(described.fragment_url)
            and self._direct_from < described.fragment.end
        )


def _is_unverified(described: pb.ReadResponse) -> bool:
    return bool(described.fragment.backing_store) and not described.verified
