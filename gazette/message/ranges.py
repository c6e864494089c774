"""Ranges of keys, by which several shards share a partition. No I/O.

A key's place in a range is a hash of its bytes. Shards' state is divided by it, so it never
changes. It has nothing in common with FNV-1a, or a partition's keys could all fall in one half.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from gazette.errors import InvalidInput
from gazette.message.keys import key_bytes

LABEL = "gazette-streams/key-range-v1"
"""On a shard that has a range. Its value is the range's text, and its name versions the hash."""

_SPACE = 1 << 32
# Ranges go by the top bits, and a CRC of similar keys is regular there until it is multiplied.
_SPREAD = 0x9E3779B1
_TEXT = re.compile(r"([0-9a-f]{8})-([0-9a-f]{8})")


def key_hash(encoded: bytes) -> int:
    """Of a key's `key_bytes`."""
    return crc32(encoded) * _SPREAD & 0xFFFFFFFF


def key_hashes(encoded: Sequence[bytes]) -> NDArray[np.uint32]:
    return np.fromiter(map(crc32, encoded), np.uint32, len(encoded)) * np.uint32(_SPREAD)


@dataclass(frozen=True, order=True)
class KeyRange:
    """The keys with begin <= hash < end. By default, all of them."""

    begin: int = 0
    end: int = _SPACE

    def __post_init__(self) -> None:
        if not 0 <= self.begin < self.end <= _SPACE:
            raise InvalidInput(f"{self.begin:#x} to {self.end:#x} is not a range of 32-bit hashes")

    @classmethod
    def parse(cls, text: str) -> Self:
        if (found := _TEXT.fullmatch(text)) is None:
            raise InvalidInput(f"{text!r} is not a key range, such as 00000000-7fffffff")
        return cls(int(found[1], 16), int(found[2], 16) + 1)

    def __str__(self) -> str:
        """The first hash and the last."""
        return f"{self.begin:08x}-{self.end - 1:08x}"

    @property
    def is_whole(self) -> bool:
        return self.end - self.begin == _SPACE

    @property
    def share(self) -> float:
        return (self.end - self.begin) / _SPACE

    def owns(self, key: object) -> bool:
        """For any key that a topic may have."""
        return self.begin <= key_hash(key_bytes(key)) < self.end

    def holds(self, encoded: bytes) -> bool:
        """As `owns`, for a key's bytes."""
        return self.begin <= crc32(encoded) * _SPREAD & 0xFFFFFFFF < self.end

    def mask(self, hashes: NDArray[np.uint32]) -> NDArray[np.bool_]:
        return (hashes >= np.uint32(self.begin)) & (hashes <= np.uint32(self.end - 1))

    def covers(self, other: "KeyRange") -> bool:
        return self.begin <= other.begin and other.end <= self.end

    def parts(self, count: int) -> list["KeyRange"]:
        """Of equal size, in order."""
        size = self.end - self.begin
        if not 1 <= count <= size:
            raise InvalidInput(f"the key range {self} cannot be divided into {count}")
        cuts = [self.begin + size * index // count for index in range(count + 1)]
        return [KeyRange(cuts[index], cuts[index + 1]) for index in range(count)]

    def shard_id(self, root: str) -> str:
        """Of the shard with this range, where `root` names the one that had all the keys."""
        return f"{root}.{self.begin:08x}" if self.begin else root

    def root_of(self, shard_id: str) -> str:
        """The reverse of `shard_id`."""
        return shard_id.removesuffix(self.shard_id(""))


WHOLE = KeyRange()
