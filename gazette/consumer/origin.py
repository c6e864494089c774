"""Where a message came from, for a layer that handles it after its batch has gone."""

from functools import cached_property
from itertools import count
from typing import Any, NamedTuple

from gazette.message.framing.base import Batch


class Place(NamedTuple):
    journal: str
    begin: int
    end: int
    attempt: int
    """1 unless it has been redriven."""
    raw: bytes


Where = tuple[int, int, int, bytes]
"""A place without its journal."""


class Origin:
    """A batch that was consumed. Few of its messages are ever looked up, so that is done late."""

    def __init__(self, batch: Batch[Any], attempt: int) -> None:
        self._batch = batch
        self._attempt = attempt

    def place_of(self, message: object) -> Place | None:
        """None if it is not one of the batch's own, unless the batch has only one."""
        where = self.locate(message, True)
        return where and Place(self._batch.frames.journal, *where)

    def locate(self, message: object, with_raw: bool) -> Where | None:
        """As `place_of`, and faster."""
        indexes, begins, ends, bounds = self._columns
        if (index := indexes.get(id(message), 0 if len(begins) == 1 else None)) is None:
            return None
        raw = self._batch.frames.data[bounds[index] : bounds[index + 1]] if with_raw else b""
        return begins[index], ends[index], self._attempt, raw

    @cached_property
    def _columns(self) -> tuple[dict[int, int], list[int], list[int], list[int]]:
        frames, indexes = self._batch.frames, dict(zip(map(id, self._batch.messages), count()))
        return indexes, frames.begins.tolist(), frames.ends.tolist(), frames.bounds.tolist()
