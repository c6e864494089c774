"""Content messages, coded by hand: the protobuf library would copy each chunk twice more."""

from gazette.broker.spool.spool import Content
from gazette.errors import InvalidInput
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.varints import read_varint, varint

_CONTENT_TAG = b"\x22"  # In AppendRequest and ReplicateRequest alike.
_REPLICATE_DELTA_TAG = b"\x28"
_READ_OFFSET_TAG = b"\x18"
_READ_CONTENT_TAG = b"\x3a"
_WORTH_SPARING = 16 << 10  # The library copies fewer bytes sooner than we can find them.


def append_content(raw: bytes) -> Content:
    """The content of an AppendRequest that is not the first of its stream."""
    if (content := _last_field(raw, 0, _CONTENT_TAG)) is not None:
        return content
    request = pb.AppendRequest.FromString(raw)
    for field, _ in request.ListFields():
        if field.name not in ("content", "min_etcd_revision"):
            raise InvalidInput(f"only the first message of an append may set {field.name}")
    return request.content


def replicate_request(delta: int, content: Content) -> bytes:
    """A ReplicateRequest with just these two fields."""
    head = _REPLICATE_DELTA_TAG + varint(delta) + _CONTENT_TAG + varint(len(content))
    return head + content


def replicated(raw: bytes) -> pb.ReplicateRequest | tuple[int, Content]:
    """A ReplicateRequest, or the delta and content of a large one from replicate_request()."""
    if len(raw) > _WORTH_SPARING and raw.startswith(_REPLICATE_DELTA_TAG):
        delta, at = read_varint(raw, 1)
        if delta >= 0 and (content := _last_field(raw, at, _CONTENT_TAG)) is not None:
            return delta, content
    return pb.ReplicateRequest.FromString(raw)


def read_response(offset: int, content: Content) -> bytes:
    """A ReadResponse with just these two fields."""
    head = _READ_OFFSET_TAG + varint(offset) + _READ_CONTENT_TAG + varint(len(content))
    return head + content


def _last_field(raw: bytes, at: int, tag: bytes) -> memoryview | None:
    """The bytes of the field at this position, if it has this tag and nothing follows it."""
    if raw.startswith(tag, at):
        length, at = read_varint(raw, at + 1)
        if length >= 0 and at + length == len(raw):
            return memoryview(raw)[at:]
    return None
