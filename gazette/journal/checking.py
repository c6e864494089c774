"""Checks a stored fragment that comes through a broker which does not, such as Go's."""

import re
from collections.abc import AsyncGenerator
from contextlib import aclosing, closing

from gazette.errors import DataError
from gazette.fragment.content import naming_harm
from gazette.fragment.names import Fragment
from gazette.fragment.urls import shown_url
from gazette.fragment.verifying import Verifier
from gazette.journal.peer import Peer
from gazette.journal.retries import Setback
from gazette.protocol import broker_pb2 as pb

# Go reports what its decompressors find under the same code as an outage.
_GO_DAMAGE = re.compile(r"^(gzip|flate|snappy): |did not read EOF|(?i:corrupt|checksum|crc)")


async def read_through(
    peer: Peer, described: pb.Fragment, offset: int, end: int, what: str
) -> AsyncGenerator[bytes, None]:
    """The fragment between two offsets. The first time, that takes all of it from the broker."""
    fragment = Fragment.from_proto(described)
    place = f"store {shown_url(fragment.store)}"
    while offset < end:
        with closing(Verifier(fragment, offset, end)) as verifier:
            try:
                async with aclosing(_fetch(peer, fragment.journal, verifier, what)) as contents:
                    async for content in contents:
                        with naming_harm(fragment, place):
                            pieces = verifier.feed(content)
                        for piece in pieces:
                            offset += len(piece)
                            yield piece
            except Setback as setback:
                if _GO_DAMAGE.search(str(setback)):
                    with naming_harm(fragment, place):
                        raise DataError(str(setback)) from None
                setback.args = (f"{setback}, in fragment {fragment.path}",)
                raise
            with naming_harm(fragment, place):
                rest = verifier.finish()
            for piece in rest:
                offset += len(piece)
                yield piece


async def _fetch(
    peer: Peer, journal: str, verifier: Verifier, what: str
) -> AsyncGenerator[bytes, None]:
    offset, end = verifier.needs_from, verifier.needs_to
    call = await peer.read(pb.ReadRequest(journal=journal, offset=offset, end_offset=end))
    with peer.guard(call, what, retry_unknown=True):
        while offset < end:
            encoded = await call.read()
            response = pb.ReadResponse.FromString(encoded) if isinstance(encoded, bytes) else None
            if response is None or response.status != pb.OK or response.offset != offset:
                raise Setback(f"the broker ended the read at offset {offset}")
            peer.heard(call)
            if content := response.content:
                offset += len(content)
                yield content
