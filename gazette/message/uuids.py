"""Version 1 UUIDs that pack a producer, a clock and flags, one at a time or by the array."""

import binascii
import os
import re
from typing import NamedTuple
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

OUTSIDE = 0  # Commits itself.
CONTINUE = 1  # Pending until its producer's next ACK.
ACK = 2

TICK = 160  # One microsecond.
TEXT_SIZE = 36
LOW_TIME_SIZE = 8  # The first group of the text.
BINARY_SIZE = 16
NO_PRODUCER = 1 << 48  # Stands for a missing UUID; real producers have 48 bits.
TEXT_PATTERN = r"[0-9a-f]{8}-[0-9a-f]{4}-1[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}"

_UNIX_EPOCH = 122_192_928_000_000_000  # In 100 ns since the Gregorian reform.
# An ACK at this clock, 1970, makes a finished producer look so idle that readers forget it.
RETIRED = _UNIX_EPOCH << 4
_TEXT = re.compile(TEXT_PATTERN, re.IGNORECASE | re.ASCII)
_HYPHENS = (8, 13, 18, 23)
_DIGITS = np.array([column for column in range(TEXT_SIZE) if column not in _HYPHENS])


class Stamp(NamedTuple):
    clock: int
    producer: int
    flags: int


# Clock zero opts out of sequencing, which is just what a message without a UUID needs.
UNSTAMPED = Stamp(0, NO_PRODUCER, OUTSIDE)


def new_producer() -> int:
    """A random id with the multicast bit set, so that it is no network card's address."""
    return int.from_bytes(os.urandom(6)) | 1 << 40


def clock_at(unix_nanos: int) -> int:
    return (unix_nanos // 100 + _UNIX_EPOCH) << 4


def unix_nanos_of(clock: int) -> int:
    return ((clock >> 4) - _UNIX_EPOCH) * 100


def format_stamp(clock: int, producer: int, flags: int) -> bytes:
    return b"%08x-%04x-1%03x-%04x-%012x" % (
        clock >> 4 & 0xFFFFFFFF,
        clock >> 36 & 0xFFFF,
        clock >> 52,
        0x8000 | (clock & 0xF) << 10 | flags,
        producer,
    )


def build_uuid(clock: int, producer: int, flags: int) -> UUID:
    return UUID(format_stamp(clock, producer, flags).decode())


def parse_stamp(text: object) -> Stamp:
    """UNSTAMPED for anything but the hyphenated text of a version 1 UUID with one of our flags.

    No publisher sets others. Such a UUID is somebody's data, and its time says nothing of order.
    """
    if not isinstance(text, str) or not _TEXT.fullmatch(text):
        return UNSTAMPED
    if (sequence := int(text[19:23], 16)) & 0x3FF > ACK:
        return UNSTAMPED
    time = int(text[15:18] + text[9:13] + text[:8], 16)
    return Stamp(time << 4 | sequence >> 10 & 0xF, int(text[24:], 16), sequence & 0x3FF)


def pack_stamp(clock: int, producer: int, flags: int) -> bytes:
    high = (clock >> 4 & 0xFFFFFFFF) << 32 | (clock >> 36 & 0xFFFF) << 16 | 0x1000 | clock >> 52
    low = (0x8000 | (clock & 0xF) << 10 | flags) << 48 | producer
    return (high << 64 | low).to_bytes(BINARY_SIZE)


def unpack_stamp(octets: bytes) -> Stamp:
    """As parse_stamp, for the 16 bytes of a UUID."""
    high, low = int.from_bytes(octets[:8]), int.from_bytes(octets[8:])
    if len(octets) != BINARY_SIZE or high & 0xF000 != 0x1000 or low >> 62 != 2:
        return UNSTAMPED
    if low >> 48 & 0x3FF > ACK:
        return UNSTAMPED
    time = (high & 0xFFF) << 48 | (high >> 16 & 0xFFFF) << 32 | high >> 32
    return Stamp(time << 4 | low >> 58 & 0xF, low & NO_PRODUCER - 1, low >> 48 & 0x3FF)


def format_stamps(first_clock: int, count: int, producer: int, flags: int) -> NDArray[np.uint8]:
    """The texts of `count` UUIDs a tick apart, one in each row."""
    time = np.uint64(first_clock >> 4) + np.arange(count, dtype=np.uint64) * np.uint64(TICK >> 4)
    high = time << 32 | (time >> 32 & 0xFFFF) << 16 | 0x1000 | time >> 48
    digits = np.frombuffer(high.astype(">u8").tobytes().hex().encode(), np.uint8).reshape(-1, 16)
    texts = np.empty((count, TEXT_SIZE), np.uint8)
    # A tick leaves the clock's low four bits alone, so only the first three groups vary.
    texts[:] = np.frombuffer(format_stamp(first_clock, producer, flags), np.uint8)
    texts[:, :8], texts[:, 9:13], texts[:, 14:18] = digits[:, :8], digits[:, 8:12], digits[:, 12:]
    return texts


def format_low_times(first_clock: int, count: int) -> NDArray[np.void]:
    """The first group of each text that format_stamps would give."""
    time = np.uint64(first_clock >> 4) + np.arange(count, dtype=np.uint64) * np.uint64(TICK >> 4)
    return np.frombuffer(binascii.b2a_hex(time.astype(">u4").tobytes()), f"V{LOW_TIME_SIZE}")


def _byte_of_digit_pair() -> NDArray[np.uint16]:
    """Indexed by two characters read as one little-endian number. Over 255 unless both are hex."""
    nibble = np.full(256, 0x100, np.uint16)
    for digit in "0123456789abcdefABCDEF":
        nibble[ord(digit)] = int(digit, 16)
    return (nibble[None, :] << 4 | nibble[:, None]).astype(np.uint16).ravel()


_BYTE_OF_PAIR = _byte_of_digit_pair()


def parse_low_times(digits: bytes) -> NDArray[np.uint64] | None:
    """What each of these first groups of UUIDs adds to its clock. None unless all of it is hex."""
    try:
        octets = binascii.a2b_hex(digits)
    except binascii.Error:
        return None
    return np.frombuffer(octets, ">u4").astype(np.uint64) << np.uint64(4)


def parse_stamps(texts: NDArray[np.uint8]) -> NDArray[np.uint64]:
    """parse_stamp for each row of `texts`. Returns three rows: clocks, producers and flags."""
    octets = _BYTE_OF_PAIR.take(texts.take(_DIGITS, axis=1).view("<u2"))
    high, low = octets.astype(np.uint8).view(">u8").T.astype(np.uint64, order="C")
    valid = (high & 0xF000 == 0x1000) & (low >> 62 == 2) & (low >> 48 & 0x3FF <= ACK)
    for column in _HYPHENS:
        valid &= texts[:, column] == ord("-")
    if octets.max(initial=0) > 0xFF:
        valid &= octets.max(axis=1) <= 0xFF
    stamps = np.empty((3, len(texts)), np.uint64)
    stamps[0] = high << 52 | (high >> 16 & 0xFFFF) << 36 | high >> 32 << 4 | low >> 58 & 0xF
    stamps[1] = low & NO_PRODUCER - 1
    stamps[2] = low >> 48 & 0x3FF
    if not valid.all():
        stamps[:, ~valid] = np.array(UNSTAMPED, np.uint64)[:, None]
    return stamps
