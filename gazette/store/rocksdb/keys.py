"""Keys, and the ranges that scans cover."""

from gazette.errors import InvalidInput

Key = str | bytes
Range = tuple[bytes, bytes | None]
"""From a key, up to but excluding another. None is past every key."""

RESERVED = b"_gazette"


def encode_key(key: Key) -> bytes:
    if isinstance(key, bytes):
        return bytes(key)
    if not isinstance(key, str):
        raise InvalidInput(f"a store key must be str or bytes, not {type(key).__name__}: {key!r}")
    try:
        return key.encode()
    except UnicodeEncodeError as error:
        raise InvalidInput(f"store key {key!r} is not valid Unicode; use a bytes key") from error


def name_of(encoded: bytes) -> Key:
    """The one form that stands for a key in memory, however it was spelt: str if it can be."""
    try:
        return encoded.decode()
    except UnicodeDecodeError:
        return encoded


def visible_ranges(prefix: Key | None, start: Key | None, end: Key | None) -> list[Range]:
    """The keys that meet all the given bounds and are not reserved, in ascending ranges."""
    encoded_prefix = b"" if prefix is None else encode_key(prefix)
    low = max(encoded_prefix, b"" if start is None else encode_key(start))
    high = _earlier(_past(encoded_prefix), None if end is None else encode_key(end))
    around_reserved = [(low, _earlier(high, RESERVED)), (max(low, _past(RESERVED) or b""), high)]
    return [(low, high) for low, high in around_reserved if high is None or low < high]


def _past(prefix: bytes) -> bytes | None:
    """The first key beyond all that start with `prefix`."""
    stem = prefix.rstrip(b"\xff")
    return stem[:-1] + bytes([stem[-1] + 1]) if stem else None


def _earlier(a: bytes | None, b: bytes | None) -> bytes | None:
    return b if a is None else a if b is None else min(a, b)
