"""Where a message came from, for a layer that handles it after its batch has gone."""

from functools import cached_property
from typing import Any, NamedTuple

from gazette.message.framing.base import Batch


class Place(NamedTuple):
    journal: str
    begin: int
    end: int
    attempt: int
    """1 unless it has been redriven."""
    raw: bytes


class Origin:
    """A batch that was consumed. Few of its messages are ever looked up, so that is done late."""

    def __init__(self, batch: Batch[Any], attempt: int) -> None:
        self._batch = batch
        self._attempt = attempt

    def place_of(self, message: object) -> Place | None:
        """None if it is not one of the batch's own, unless the batch has only one."""
        frames = self._batch.frames
        if (index := self._indexes.get(id(message), 0 if len(frames) == 1 else None)) is None:
            return None
        begin, end, start, stop = self._spans[index]
        return Place(frames.journal, begin, end, self._attempt, frames.data[start:stop])

    @cached_property
    def _indexes(self) -> dict[int, int]:
        return {id(message): index for index, message in enumerate(self._batch.messages)}

    @cached_property
    def _spans(self) -> list[tuple[int, ...]]:
        frames = self._batch.frames
        columns = frames.begins, frames.ends, frames.bounds[:-1], frames.bounds[1:]
        return list(zip(*(column.tolist() for column in columns), strict=True))
