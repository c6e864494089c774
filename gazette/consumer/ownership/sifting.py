"""Gives each frame of a journal to exactly one of the shards that share it. No I/O.

A frame goes by its key, even if it is in the wrong partition. One that has no usable key, or cannot
be decoded, goes to the first shard. Where the topic has no key at all, frames go by their offsets.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gazette.consumer.ownership.keys import NO_KEY
from gazette.message.frames import BEGIN, Frames
from gazette.message.framing.base import Batch, Invalid
from gazette.message.keys import key_bytes
from gazette.message.ranges import KeyRange, key_hashes
from gazette.message.topic import Topic

_SPREAD = np.uint64(0x9E3779B97F4A7C15)


class Passing(NamedTuple):
    """Messages of all the shards, for a layer whose watermarks follow them."""

    batch: Batch[Any]
    own: NDArray[np.bool_]
    keyless: list[int]
    """The indexes of those with no usable key."""
    is_inherited: bool
    """They come from the backlog of a shard with a wider range, which has seen them pass."""


class Sifted(NamedTuple):
    own: Frames
    passing: list[Passing]
    undecodable: list[Invalid]
    """Of a topic with a key, whichever shard takes them."""


class Sifter:
    def __init__(self, key_range: KeyRange, topics: Mapping[str, Topic[Any]]) -> None:
        self.range = key_range
        self._topics = topics

    def sift(self, frames: Frames, *, is_inherited: bool = False) -> Sifted:
        masks, passing, undecodable = [], [], []
        for decoded, hashes, keyless in self._hashed(frames):
            masks.append(own := self.range.mask(hashes))
            if isinstance(decoded, Batch):
                passing.append(Passing(decoded, own, keyless, is_inherited))
            elif keyless:
                undecodable.append(decoded)
        return Sifted(frames.select(np.flatnonzero(np.concatenate(masks))), passing, undecodable)

    def hashes_of(self, frames: Frames) -> set[int]:
        return {each for _, hashes, _ in self._hashed(frames) for each in hashes.tolist()}

    def hash_of(self, journal: str, offset: int, raw: bytes) -> int | None:
        """Of a dead letter's bytes. None if its key is unknown, as they cannot be decoded."""
        splitter = self._topics[journal].framing.splitter(journal, offset)
        for decoded, hashes, keyless in self._hashed(
            Frames.join([splitter.push(raw), splitter.finish()])
        ):
            return None if keyless and isinstance(decoded, Invalid) else int(hashes[0])
        return None

    def _hashed(
        self, frames: Frames
    ) -> Iterator[tuple[Batch[Any] | Invalid, NDArray[np.uint32], list[int]]]:
        topic = self._topics[frames.journal]
        for decoded in topic.framing.decode(frames):
            if topic.key_of is None:
                begins = (
                    decoded.frames.table[BEGIN] if isinstance(decoded, Batch) else [decoded.begin]
                )
                spread = np.asarray(begins, np.uint64) * _SPREAD >> np.uint64(32)
                yield decoded, spread.astype(np.uint32), []
            elif isinstance(decoded, Invalid):
                yield decoded, np.array([NO_KEY], np.uint32), [0]
            else:
                keys, keyless = keys_of(decoded.messages, topic.key_of)
                yield decoded, key_hashes(keys), keyless


def keys_of(messages: list[Any], key_of: Callable[[Any], Any]) -> tuple[list[bytes], list[int]]:
    """The bytes of each key, and the indexes of the messages that have none. Theirs are empty."""
    try:
        keys = list(map(key_of, messages))
        kinds = set(map(type, keys))
        encode: Any = (
            str.encode if kinds == {str} else b"%d".__mod__ if kinds == {int} else key_bytes
        )
        return list(map(encode, keys)), []
    except Exception:  # It is for `consume` to object.
        encoded, keyless = [], []
        for index, message in enumerate(messages):
            try:
                encoded.append(key_bytes(key_of(message)))
            except Exception:
                encoded.append(b"")
                keyless.append(index)
        return encoded, keyless
