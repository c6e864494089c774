"""Lets only a split shard's own messages in, and tells of the others whoever must know."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from gazette.consumer.dead_letters.delivery import DeadLettering
from gazette.consumer.deaths.guard import Guard
from gazette.consumer.ownership.keys import NO_KEY
from gazette.consumer.ownership.sifting import Sifter
from gazette.consumer.timers.layer import TimedWork
from gazette.consumer.transaction import Transaction
from gazette.message.frames import Frames


class Intake:
    """`pause` waits until no handler is using the store."""

    def __init__(
        self,
        sifter: Sifter,
        followers: Sequence[TimedWork],
        lettering: DeadLettering | None,
        guard: Guard,
        pause: Callable[[], object],
    ) -> None:
        self._sifter = sifter
        self._followers = followers
        self._lettering = lettering
        self._guard = guard
        self._pause = pause

    def own(
        self, txn: Transaction[Any], frames: Frames, attempt: int = 1, *, is_inherited: bool = False
    ) -> Frames:
        journal, kept = frames.journal, [frames[:0]]

        def sift(txn: Transaction[Any], piece: Frames) -> None:
            sifted = self._sifter.sift(_as(journal, piece), is_inherited=is_inherited)
            kept.append(sifted.own)
            for passing in sifted.passing:
                for follower in self._followers:
                    follower.pass_by(passing, txn._context.clock())
            self._note(journal, sifted.undecodable, attempt)

        def set_aside(txn: Transaction[Any], frame: Frames, error: Exception) -> None:
            assert self._lettering is not None
            if self._sifter.range.begin != NO_KEY:
                return self._note(journal, frame.begins.tolist(), attempt)
            self._pause()
            self._lettering.post(txn, _as(journal, frame), attempt, error, may_decode=False)

        # A place of its own: a message that kills a decoder is everybody's suspect, and one that
        # kills a handler only its owner's.
        looked_at = _as(f"{journal} (decoded for its keys)", frames)
        self._guard.deliver(txn, looked_at, sift, set_aside if self._lettering else None)
        return Frames.join(kept[1:] or kept)

    def catch_up(self, journal: str, waiting: Collection[int], now: int) -> None:
        """While no handler is running."""
        for follower in self._followers:
            follower.catch_up(journal, waiting, now)

    def _note(self, journal: str, offsets: list[int], attempt: int) -> None:
        if offsets and self._lettering is not None:
            self._pause()
            for offset in offsets:
                self._lettering.unsettled.note(journal, offset, attempt)


def _as(journal: str, frames: Frames) -> Frames:
    return Frames(journal, frames.data, frames.table)
