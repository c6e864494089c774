"""Content messages, coded by hand: the protobuf library would copy each chunk twice more."""

from gazette.broker.spool import Content
from gazette.errors import InvalidInput
from gazette.protocol import broker_pb2 as pb

_APPEND_CONTENT_TAG = b"\x22"
_REPLICATE_DELTA_TAG = b"\x28"
_REPLICATE_CONTENT_TAG = b"\x22"
_READ_OFFSET_TAG = b"\x18"
_READ_CONTENT_TAG = b"\x3a"


def append_content(raw: bytes) -> Content:
    """The content of an AppendRequest that is not the first of its stream."""
    if raw.startswith(_APPEND_CONTENT_TAG):
        length = 0
        for index, byte in enumerate(raw[1:5]):
            length |= (byte & 0x7F) << 7 * index
            if byte < 0x80:
                if len(raw) == index + 2 + length:
                    return memoryview(raw)[index + 2 :]
                break
    request = pb.AppendRequest.FromString(raw)
    for field, _ in request.ListFields():
        if field.name not in ("content", "min_etcd_revision"):
            raise InvalidInput(f"only the first message of an append may set {field.name}")
    return request.content


def replicate_request(delta: int, content: Content) -> bytes:
    """A ReplicateRequest with just these two fields."""
    head = _REPLICATE_DELTA_TAG + _varint(delta) + _REPLICATE_CONTENT_TAG + _varint(len(content))
    return head + content


def read_response(offset: int, content: bytes) -> bytes:
    """A ReadResponse with just these two fields."""
    head = _READ_OFFSET_TAG + _varint(offset) + _READ_CONTENT_TAG + _varint(len(content))
    return head + content


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)
