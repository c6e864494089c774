"""How far a stream has read, as Spark keeps it in its checkpoint. It does no I/O.

A batch is the messages that commit between two of these. Each holds the producers' states, so a
batch depends on nothing else, and reads the same after a restart.
"""

import copy
import time
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from gazette.errors import DataError
from gazette.message.frames import Frames
from gazette.message.sequencing.producers import States, forget_idle, note_heard
from gazette.message.sequencing.rules import NO_SPAN, ProducerState
from gazette.spark.read.committed import advance
from gazette.spark.read.slices import Slice

VERSION = 1


@dataclass(frozen=True)
class Progress:
    """In one journal."""

    content_type: str
    first: int  # Where the stream began. Spark does not keep its initial offset.
    offset: int
    states: States = field(default_factory=dict)
    resets_to: int = 0  # As in a Slice.
    mark: str = ""  # Likewise.

    def after(self, pieces: Iterable[tuple[Frames, int]], room: int, committed: bool) -> "Progress":
        """Goes on by the frames that begin within `room` bytes, and by at least one."""
        states, offset = copy.deepcopy(self.states), self.offset
        limit = self.offset + room
        for frames, reached in pieces:
            count = max(1, int(frames.begins.searchsorted(limit)))
            offset = reached if count >= len(frames) else int(frames.begins[count])
            if committed and len(frames):
                advance(states, run := frames[:count])
                note_heard(states, run)
            if offset >= limit:
                break
        forget_idle(states, time.time_ns())
        return replace(self, offset=offset, states=states) if offset > self.offset else self


def batch_slices(journal: str, start: Progress | None, end: Progress) -> list[Slice]:
    """The open transactions that the batch settles, then what is new."""
    start = start or Progress(end.content_type, end.first, end.first)
    states, stop = start.states, end.offset
    if stop == start.offset:
        return []
    fresh = Slice.whole(journal, end.content_type, start.offset, stop, stop, states=states)
    fresh = replace(fresh, resets_to=end.resets_to, mark=end.mark)
    still_open = {producer: state.begin for producer, state in end.states.items()}
    settled = {
        producer: state
        for producer, state in states.items()
        if state.begin not in (NO_SPAN, still_open.get(producer))
    }
    if not settled:
        return [fresh]
    begins = {producer: state.begin for producer, state in settled.items()}
    before = {p: ProducerState(state.last_ack, state.last_ack) for p, state in settled.items()}
    earlier = Slice.whole(journal, end.content_type, min(begins.values()), start.offset, stop)
    return [
        replace(earlier, states=before, only=begins, resets_to=end.resets_to, mark=end.mark),
        fresh,
    ]


def in_commit_order(slices: list[Slice]) -> list[Slice]:
    """A journal's slices of a batch as one, whose messages come as an application gets them."""
    if len(slices) < 2:
        return slices
    earlier, fresh = slices
    states = fresh.states | earlier.states
    return [replace(earlier, end=fresh.end, states=states, all_from=fresh.begin)]


def to_json(journals: dict[str, Progress] | None) -> dict[str, Any]:
    """None is a stream that has not begun.

    Spark compares the text, so its order is fixed, and allows neither lists nor nulls in it. It
    does not promise to keep the order of keys, so `heard` ranks the producers.
    """
    if journals is None:
        return {"version": VERSION}
    entries = {
        journal: {
            "content_type": progress.content_type,
            "first": progress.first,
            "offset": progress.offset,
            **({"resets_to": progress.resets_to} if progress.resets_to else {}),
            **({"mark": progress.mark} if progress.mark else {}),
            "producers": {
                f"{producer:012x}": {
                    "last_ack": state.last_ack,
                    "highest": state.highest,
                    "begin": state.begin,
                    "heard": rank,
                }
                for rank, (producer, state) in enumerate(progress.states.items())
            },
        }
        for journal, progress in sorted(journals.items())
    }
    return {"version": VERSION, "journals": entries}


def from_json(saved: dict[str, Any]) -> dict[str, Progress] | None:
    if saved.get("version") != VERSION:
        raise DataError(
            f"the stream's checkpoint has version {saved.get('version')!r}, but this Gazette reads "
            f"only version {VERSION}; run the Gazette that wrote it, or use a new checkpoint"
        )
    if "journals" not in saved:
        return None
    return {
        journal: Progress(
            entry["content_type"],
            entry["first"],
            entry["offset"],
            {
                int(name, 16): ProducerState(state["last_ack"], state["highest"], state["begin"])
                for name, state in sorted(entry["producers"].items(), key=_as_heard)
            },
            entry.get("resets_to", 0),
            entry.get("mark", ""),
        )
        for journal, entry in saved["journals"].items()
    }


def _as_heard(producer: tuple[str, dict[str, int]]) -> tuple[int, int]:
    """Offsets of the first release have no ranks, so their clocks must do."""
    _, state = producer
    return state.get("heard", 0), state["highest"]
