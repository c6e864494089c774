"""Which partition a key belongs to. Go Gazette makes the same choices."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from gazette.message.keys import key_bytes as key_bytes

MappingName = Literal["modulo", "rendezvous", "random"]

_FNV_BASIS = 2166136261
_FNV_PRIME = 16777619
_FEW_KEYS = 32


def fnv1a(data: bytes, state: int = _FNV_BASIS) -> int:
    for byte in data:
        state = (state ^ byte) * _FNV_PRIME & 0xFFFFFFFF
    return state


def fnv1a_all(keys: Sequence[bytes]) -> NDArray[np.uint32]:
    """fnv1a of each key, taking one byte of all the keys at a time."""
    octets = np.frombuffer(b"".join(keys), np.uint8)
    sizes = np.fromiter(map(len, keys), np.int64, len(keys))
    starts = sizes.cumsum() - sizes
    hashes = np.full(len(keys), _FNV_BASIS, np.uint32)
    column = 0
    unfinished = np.flatnonzero(sizes)
    while len(unfinished) >= _FEW_KEYS:
        mixed = hashes[unfinished] ^ octets[starts[unfinished] + column]
        hashes[unfinished] = mixed * np.uint32(_FNV_PRIME)
        column += 1
        unfinished = unfinished[sizes[unfinished] > column]
    for index in unfinished.tolist():
        hashes[index] = fnv1a(keys[index][column:], int(hashes[index]))
    return hashes


class Modulo:
    def __init__(self, journals: Sequence[str]) -> None:
        self._count = len(journals)

    def index(self, key: bytes) -> int:
        return fnv1a(key) % self._count

    def indexes(self, keys: Sequence[bytes]) -> list[int]:
        return (fnv1a_all(keys) % self._count).tolist()  # type: ignore[no-any-return]


class Rendezvous:
    """A journal that joins takes keys from the others; no other key moves."""

    def __init__(self, journals: Sequence[str]) -> None:
        self._hashes = fnv1a_all([journal.encode() for journal in journals])

    def index(self, key: bytes) -> int:
        return int((self._hashes ^ fnv1a(key)).argmax())

    def indexes(self, keys: Sequence[bytes]) -> list[int]:
        hashes = fnv1a_all(keys)
        step = max(1, (1 << 20) // len(self._hashes))  # Bounds the table of weights.
        found: list[int] = []
        for start in range(0, len(hashes), step):
            found += (hashes[start : start + step, None] ^ self._hashes).argmax(axis=1).tolist()
        return found
