"""One Append RPC: parameters, content, and the empty message that asks to commit."""

from collections.abc import Iterator

from gazette.errors import InvalidInput
from gazette.journal.peer import Peer
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.validation import validate, validate_journal_name

CHUNK_BYTES = 1 << 20
# A broker rolls an append back if no whole chunk arrives for a second, so a slow link needs these.
SMALL_CHUNK_BYTES = 32 << 10

_CONTENT_TAG = pb.AppendRequest.CONTENT_FIELD_NUMBER << 3 | 2


def validate_append(request: pb.AppendRequest, content: bytes) -> None:
    """Refuse here what a broker would, since its refusal looks like a failure that may pass."""
    if not request.journal:
        validate_journal_name(request.journal)
    validate(request)
    if not content and (request.union_registers.labels or request.subtract_registers.labels):
        raise InvalidInput(f"an append to {request.journal} needs content to change registers")


async def append_once(
    peer: Peer, request: pb.AppendRequest, content: bytes, chunk_bytes: int, what: str
) -> pb.AppendResponse:
    call = peer.append_encoded(encode_append(request, content, chunk_bytes))
    with peer.guard(call, what, retry_unknown=True):
        return await call


def encode_append(request: pb.AppendRequest, content: bytes, chunk_bytes: int) -> Iterator[bytes]:
    yield request.SerializeToString()
    view = memoryview(content)
    for begin in range(0, len(view), chunk_bytes):
        chunk = view[begin : begin + chunk_bytes]
        yield _content_prefix(len(chunk)) + chunk
    yield b""


def _content_prefix(length: int) -> bytes:
    prefix = bytearray([_CONTENT_TAG])
    while length > 0x7F:
        prefix.append(length & 0x7F | 0x80)
        length >>= 7
    prefix.append(length)
    return bytes(prefix)
