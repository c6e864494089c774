"""Keys, and the ranges that scans cover."""

from enum import Enum
from numbers import Integral

from gazette.errors import InvalidInput
from gazette.message.keys import AnyKey, key_bytes

Key = str | bytes
"""The forms that a key has in memory, whatever type it was given as."""
Range = tuple[bytes, bytes | None]
"""From a key, up to but excluding another. None is past every key."""

RESERVED = b"_gazette"


def encode_key(key: AnyKey) -> bytes:
    if isinstance(key, bytes):
        return bytes(key)
    if not isinstance(key, str):
        try:
            return key_bytes(key)
        except InvalidInput as error:
            raise InvalidInput(
                f"a store key must be str or bytes, or fit for a topic, but is {key!r}: {error}"
            ) from None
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


def visible_ranges(prefix: AnyKey | None, start: AnyKey | None, end: AnyKey | None) -> list[Range]:
    """The keys that meet all the given bounds and are not reserved, in ascending ranges."""
    if _has_number(start) or _has_number(end) or not (prefix is None or _is_prefix(prefix)):
        raise InvalidInput(
            "a number in a key is sorted as text, with 10 before 9, so it cannot bound a scan; "
            "pad it with zeros, as in f'{n:012}', or use a tuple of the first parts as the prefix"
        )
    encoded_prefix = b"" if prefix is None else encode_key(prefix)
    low = max(encoded_prefix, b"" if start is None else encode_key(start))
    high = _earlier(_past(encoded_prefix), None if end is None else encode_key(end))
    around_reserved = [(low, _earlier(high, RESERVED)), (max(low, _past(RESERVED) or b""), high)]
    return [(low, high) for low, high in around_reserved if high is None or low < high]


def _has_number(key: object) -> bool:
    if isinstance(key, tuple):
        return any(map(_has_number, key))
    return isinstance(key.value if isinstance(key, Enum) else key, Integral)


def _is_prefix(key: AnyKey) -> bool:
    return isinstance(key, tuple) or not _has_number(key)


def _past(prefix: bytes) -> bytes | None:
    """The first key beyond all that start with `prefix`."""
    stem = prefix.rstrip(b"\xff")
    return stem[:-1] + bytes([stem[-1] + 1]) if stem else None


def _earlier(a: bytes | None, b: bytes | None) -> bytes | None:
    return b if a is None else a if b is None else min(a, b)
