"""Consecutive calls of one handler, and which of them have finished."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gazette.allocator.whereabouts import Place
from gazette.consumer.deaths.guard import place_of
from gazette.consumer.origin import Origin
from gazette.consumer.transaction import Firing, Transaction
from gazette.consumer.txn.backlog import Run
from gazette.message.framing.base import Batch


@dataclass(eq=False)
class Piece:
    """Its calls are numbered from `first` in the order of their input."""

    first: int
    handler: Callable[[Transaction[Any], Any], Any]
    items: Sequence[Any]
    keys: Sequence[object]
    run: Run | None = None
    """The frame of each item, unless they are the keys of timers."""
    batch: Batch[Any] | None = None
    firings: Sequence[Firing] = ()
    leaves_no_trace: bool = False
    """The handler is known to write nothing."""
    cursor: int = 0
    """The items before it have started, or wait for their key."""
    done: bytearray = field(init=False)
    left: int = field(init=False)
    _floor: tuple[int, int] = (0, 0)

    def __post_init__(self) -> None:
        self.left = len(self.items)
        self.done = bytearray(self.left)

    @cached_property
    def origin(self) -> Origin:
        assert self.batch is not None and self.run is not None
        return Origin(self.batch, self.run.attempt)

    @cached_property
    def span(self) -> Place:
        assert self.run is not None
        return place_of(self.run.frames)

    @cached_property
    def twin(self) -> Batch[Any] | None:
        """A layer looks at a call's context only when it meets a batch other than its last."""
        return copy.copy(self.batch)

    def unfinished(self) -> Run | None:
        """Numbered afresh from `first`."""
        assert self.run is not None
        if 1 not in self.done:
            return self.run
        frames = self.run.frames.select(self._indexes_left())
        return self.run._replace(frames=frames) if frames else None

    def floor(self) -> tuple[str, int]:
        """The journal, and an offset at or before its unfinished messages. Any thread may ask."""
        assert self.run is not None
        frames, left = self.run.frames, self.left
        if left and self._floor[0] != left and len(indexes := self._indexes_left()):
            self._floor = left, int(frames.begins[indexes].min())
        return frames.journal, self._floor[1]

    def _indexes_left(self) -> NDArray[np.intp]:
        return np.flatnonzero(np.frombuffer(bytes(self.done), np.uint8) == 0)
