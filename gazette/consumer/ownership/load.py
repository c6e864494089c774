"""Whether a shard cannot keep up with its input, and whether a split could help. No I/O."""

import math
import reprlib
import time
from collections import Counter, deque
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from gazette.consumer.ownership.keys import spelt
from gazette.consumer.ownership.sifting import keys_of
from gazette.message.frames import Frames
from gazette.message.framing.base import Batch
from gazette.message.topic import Topic

_MEMORY_SECONDS = 3.0
_SATURATED = 0.85
# Keys are sampled only from here on, so a shard with time to spare pays nothing.
_BUSY = 0.5
_HOT_SHARE = 0.5
_SAMPLE_SECONDS = 0.1
_SAMPLED_FRAMES = 32
_SAMPLED_BYTES = 64 << 10
_FEWEST_KEYS, _MOST_KEYS = 20, 1024


class Load(NamedTuple):
    busy: float = 0.0
    """The share of the last few seconds in which input was being handled, or waited for that."""
    hot_key: str | None = None
    """Set if one key has half the messages or more."""
    hot_share: float = 0.0

    @property
    def saturated(self) -> bool:
        return self.busy >= _SATURATED

    @property
    def remark(self) -> str:
        if not self.saturated:
            return ""
        if self.hot_key is None:
            return "it is saturated; `gazctl shards split` would share its keys between two shards"
        return (
            f"it is saturated, and the key {self.hot_key} has {self.hot_share:.0%} of its "
            "messages; a split cannot divide one key"
        )


class LoadMeter:
    """Any thread may ask for `load`. The rest is for the shard's thread."""

    def __init__(
        self, topics: Mapping[str, Topic[Any]], clock: Callable[[], float] | None = None
    ) -> None:
        self._topics = topics
        self._clock = clock = clock or time.monotonic
        self._state = 0.0, clock(), 0.0  # The average, as of when, and how long busy from then.
        self._keys: deque[bytes] = deque(maxlen=_MOST_KEYS)
        self._hot: tuple[str | None, float] = None, 0.0
        self._sample_at = 0.0

    @property
    def load(self) -> Load:
        busy = self._average(self._clock())
        return Load(busy, *self._hot) if busy >= _BUSY else Load(busy)

    def set_busy(self, seconds: float) -> None:
        """For so long from now, unless this is called again."""
        now = self._clock()
        self._state = self._average(now), now, seconds

    def sample(self, frames: Frames) -> None:
        """Of the shard's own messages, as they are read."""
        if (now := self._clock()) < self._sample_at:
            return
        self._sample_at = now + _SAMPLE_SECONDS
        topic = self._topics[frames.journal]
        if topic.key_of is None or self._average(now) < _BUSY:
            self._keys.clear()
            self._hot = None, 0.0
            return
        # Neighbours, as a stride could keep step with the writer's own round of its keys.
        count = min(_SAMPLED_FRAMES, 1 + _SAMPLED_BYTES * len(frames) // (1 + len(frames.data)))
        for decoded in topic.framing.decode(frames[:count]):
            if isinstance(decoded, Batch):
                self._keys += keys_of(decoded.messages, topic.key_of)[0]
        if len(self._keys) >= _FEWEST_KEYS:
            [(key, times)] = Counter(self._keys).most_common(1)
            share = times / len(self._keys)
            self._hot = reprlib.repr(spelt(key)) if share >= _HOT_SHARE else None, share

    def _average(self, now: float) -> float:
        average, at, seconds = self._state
        busy = min(passed := max(0.0, now - at), seconds)
        average = 1 - (1 - average) * math.exp(-busy / _MEMORY_SECONDS)
        return average * math.exp((busy - passed) / _MEMORY_SECONDS)
