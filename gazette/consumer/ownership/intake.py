"""Lets only a split shard's own messages in, and tells of the others whoever must know.

A frame that cannot be decoded is the first shard's, but mended code may find that its key is
another's. The shards meet that code at different offsets, so none may simply pass such a frame.
"""

import logging
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from gazette.consumer.application import Application
from gazette.consumer.dead_letters.delivery import DeadLettering
from gazette.consumer.deaths.guard import Guard
from gazette.consumer.ownership.division import Division
from gazette.consumer.ownership.keys import NO_KEY
from gazette.consumer.ownership.sifting import Sifter
from gazette.consumer.timers.layer import TimedWork
from gazette.consumer.transaction import Transaction
from gazette.message.frames import Frames
from gazette.message.framing.base import Invalid

_log = logging.getLogger(__name__)

_PASSED = b"passed\0"


class Intake:
    """`pause` waits until no handler is using the store."""

    def __init__(
        self,
        sifter: Sifter,
        division: Division,
        followers: Sequence[TimedWork],
        lettering: DeadLettering | None,
        guard: Guard,
        pause: Callable[[], object],
    ) -> None:
        self._sifter = sifter
        self._division = division
        self._followers = followers
        self._lettering = lettering
        self._guard = guard
        self._pause = pause
        self._warnings = 0
        self._is_first = sifter.range.begin == NO_KEY
        kind: Any = type(division.application)
        self._has_on_invalid = kind.on_invalid is not Application.on_invalid

    def own(
        self, txn: Transaction[Any], frames: Frames, attempt: int = 1, *, is_inherited: bool = False
    ) -> Frames:
        journal, kept = frames.journal, [frames[:0]]

        def sift(txn: Transaction[Any], piece: Frames) -> None:
            sifted = self._sifter.sift(_as(journal, piece), is_inherited=is_inherited)
            own = sifted.own
            if sifted.undecodable and not (self._is_first and self._has_on_invalid):
                self._take_undecodable(txn, sifted.undecodable, attempt)
                begins = [each.begin for each in sifted.undecodable]
                own = own.select(np.flatnonzero(~np.isin(own.begins, begins)))
            kept.append(own)
            for passing in sifted.passing:
                for follower in self._followers:
                    follower.pass_by(passing, txn._context.clock())

        def set_aside(txn: Transaction[Any], frame: Frames, error: Exception) -> None:
            assert self._lettering is not None
            self._pause()
            if self._is_first:
                self._lettering.post(txn, _as(journal, frame), attempt, error, may_decode=False)
                return
            for offset in frame.begins.tolist():
                self._lettering.unsettled.note(journal, offset, attempt)

        # A place of its own: a message that kills a decoder is everybody's suspect, and one that
        # kills a handler only its owner's.
        looked_at = _as(f"{journal} (decoded for its keys)", frames)
        self._guard.deliver(txn, looked_at, sift, set_aside if self._lettering else None)
        return Frames.join(kept[1:] or kept)

    def look_back(self, journals: Collection[str], begin: Callable[[], Transaction[Any]]) -> None:
        """As the shard starts: see whether this code decodes what earlier code has passed."""
        if self._lettering is not None and not self._is_first:
            self._lettering.post_mended(begin)
        rows = self._division.rows
        for journal in journals:
            if (row := rows.get(name := _PASSED + journal.encode())) is None:
                continue
            if self._sifter.hash_of(journal, offset := int.from_bytes(row[:8]), row[8:]) is None:
                continue
            begin()
            rows.delete(name)
            _log.warning(
                "shard %s can now decode messages of %s that it has left to the first shard's "
                "on_invalid, up to offset %d. If that shard had not come so far with the old "
                "code, nobody has handled those in between that have this shard's keys",
                *(self._division.keys.shard_id, journal, offset),
            )

    def catch_up(self, journal: str, waiting: Collection[int], now: int) -> None:
        """While no handler is running."""
        for follower in self._followers:
            follower.catch_up(journal, waiting, now)

    def _take_undecodable(self, txn: Transaction[Any], found: list[Invalid], attempt: int) -> None:
        """At once, as in a backlog they could meet other code before their turn."""
        lettering = self._lettering
        if lettering is None and not self._has_on_invalid:
            raise found[0].error
        self._pause()
        if not self._is_first:
            self._warn_of_leaving(found[0])
        if self._has_on_invalid:
            last = found[-1]
            self._division.rows.put(
                _PASSED + last.journal.encode(), last.begin.to_bytes(8) + last.raw
            )
        if lettering is None:
            return
        for each in found:
            if self._is_first:
                lettering.post(txn, each, attempt, each.error)
            else:
                # What on_invalid skips is never settled, so its bytes would be kept for ever.
                raw = None if self._has_on_invalid else each.raw
                lettering.unsettled.note(each.journal, each.begin, attempt, raw)

    def _warn_of_leaving(self, frame: Invalid) -> None:
        """Nobody else would tell: a first shard with laxer code has passed it as another's."""
        self._warnings += 1
        if self._warnings.bit_count() == 1:
            _log.warning(
                "shard %s leaves to the partition's first shard a message that it cannot decode "
                "(%s). If that shard has read it with code that could, nobody has handled it",
                *(self._division.keys.shard_id, frame.error),
            )


def _as(journal: str, frames: Frames) -> Frames:
    return Frames(journal, frames.data, frames.table)
