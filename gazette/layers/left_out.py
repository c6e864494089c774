"""Tells of the messages that a layer leaves out: in the log, the metrics and the status."""

import logging
from collections import Counter
from collections.abc import Iterable
from datetime import timedelta
from functools import partial
from typing import Literal

from gazette.consumer import metrics
from gazette.consumer.timers.layer import Layer, Sources
from gazette.consumer.timers.microseconds import datetime_of
from gazette.layers.watermarks import Track

_log = logging.getLogger(__name__)

Reason = Literal["late", "ahead"]

# Clocks that differ by less than this are not worth a remark or a repair.
SKEW = 60 * 10**6
_WORDS = {"late": "late", "ahead": "dated beyond max_ahead"}


class LeftOut:
    def __init__(self, layer: Layer, sources: Sources) -> None:
        self._layer = layer
        self._shard = sources.shard
        self._undo = sources.undo
        self._counts: Counter[Reason] = Counter()
        self._published: Counter[Reason] = Counter()
        self._unadded = ""

    def describe(self, reason: Reason, track: Track, at: int) -> str:
        text = f"{self._layer!r} leaves out a message of {datetime_of(at).isoformat()}, which is "
        if reason == "ahead":
            return text + _WORDS[reason]
        return text + f"late: the watermark of {track.journal} is {_span(track.mark - at)} past it"

    def count(self, reason: Reason, track: Track, at: int, *, for_good: bool = False) -> None:
        """`for_good` if the count must outlast the savepoint that is about to be undone."""
        self._counts[reason] += 1
        if self._undo.active and not for_good:
            self._undo.add(partial(self._counts.subtract, [reason]))
        if (count := self._counts[reason]).bit_count() == 1:
            _log.warning("%s (%d since it started)", self.describe(reason, track, at), count)

    def has_any(self, reason: Reason) -> bool:
        return self._counts[reason] > 0

    def note_unadded(self, track: Track) -> None:
        """A split shard cannot know which of the other half's messages are never added."""
        if not self._unadded:
            self._unadded = (
                f"{self._layer!r} is not given every message of {track.journal}, but since the "
                "split all that other shards take move its watermark; give it a time= function "
                "that returns None for those that are not to be added"
            )
            _log.warning("%s", self._unadded)

    def publish(self) -> None:
        for reason, count in (self._counts - self._published).items():
            metrics.LEFT_OUT.labels(self._shard, self._layer.name, reason).inc(count)
            self._published[reason] += count

    def remark(self, tracks: Iterable[Track], now: int) -> str:
        """For the shard's status."""
        counts = " and ".join(f"{n:,} {_WORDS[why]}" for why, n in self._counts.items() if n)
        if not counts:
            return ""
        text = f"{self._layer!r} has left out messages since it started: {counts}"
        for track in tracks:
            if self._counts["late"] and track.mark > now + SKEW:
                text += (
                    f"; a message dated in the future has moved the watermark of {track.journal} "
                    f"to {datetime_of(track.mark).isoformat()}; to repair that, restart with "
                    "max_ahead= on the layer"
                )
        return f"{text}; {self._unadded}" if self._unadded and self._counts["late"] else text


def _span(micros: int) -> timedelta:
    return timedelta(microseconds=micros)
