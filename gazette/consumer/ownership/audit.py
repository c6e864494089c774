"""Looks for proof that `owner_key` is wrong, in what handlers write before the shard is split.

Afterwards a wrong one fails the shard, but by then the state has been divided by it.
"""

import contextlib
import time
from collections.abc import Iterable

from gazette.consumer.callbacks import caller_of
from gazette.consumer.ownership.division import Division
from gazette.consumer.ownership.sifting import Sifter
from gazette.consumer.timers.scheduler import Scheduler
from gazette.message.frames import Frames
from gazette.message.ranges import key_hash
from gazette.message.values import text_bytes

_PAUSE_SECONDS = 5.0


class Audit:
    """Between `begin` and `end`, only keys that the messages' own keys own may be written.

    Deletions do not count: a handler may well tidy up whatever a scan shows it.
    """

    def __init__(
        self, division: Division, scheduler: Scheduler, sifter: Sifter, *, paced: bool
    ) -> None:
        self._keys = division.keys
        self._store = division.keyed_store
        self._scheduler = scheduler
        self._sifter = sifter
        self._pause = _PAUSE_SECONDS if paced else 0.0
        self._due_at = 0.0
        # One that the class calls itself may have another purpose, so it is not called unasked.
        self._is_on = not (
            self._keys.owner_key is None
            or any(topic.key is None for topic in division.topics)
            or caller_of(type(division.application), "owner_key")
        )
        self._frames: list[Frames] | None = None
        self._noting = contextlib.ExitStack()
        self.finding = ""

    @property
    def is_due(self) -> bool:
        return self._is_on and self._frames is None and time.monotonic() >= self._due_at

    def begin(self, frames: Iterable[Frames]) -> None:
        """While no handler is running, as for `end`."""
        self._frames, self._before = list(frames), self._written()
        self._rounds = self._scheduler.rounds
        self._added: list[object] = []
        for work in self._scheduler.unowned_works:
            self._noting.enter_context(work.noting_keys(self._added))

    def include(self, frames: Frames) -> None:
        if self._frames is not None:
            self._frames.append(frames)

    def abandon(self) -> None:
        self._noting.close()
        self._frames = None

    def end(self) -> None:
        frames = self._frames
        self.abandon()
        if not frames or self._scheduler.rounds != self._rounds:  # Timers write for their keys.
            return
        self._due_at = time.monotonic() + self._pause
        written: set[bytes] = set()
        for key in (*(self._written() - self._before), *self._added):
            with contextlib.suppress(ValueError):  # Its layer has refused it too.
                written.add(text_bytes(key))
        try:
            self.finding = self._stray(written, frames) if written else ""
        except Exception as error:  # It does no harm until the shard is split.
            self.finding = str(error)
        self._is_on = not self.finding

    def _stray(self, written: set[bytes], frames: list[Frames]) -> str:
        hashes = set().union(*map(self._sifter.hashes_of, frames))
        for key in sorted(written):
            if key_hash(self._keys.owner_of(key)) not in hashes:
                return (
                    f"{self._keys.describe(key)}, but it was written for a message of another "
                    f"key, near offset {frames[0].begins[0]} of {frames[0].journal}. What "
                    "messages of several keys share cannot be split"
                )
        return ""

    def _written(self) -> set[str | bytes]:
        own = () if self._store is None else self._store._changed_keys()
        return {*own, *self._scheduler.changed_keys()}
