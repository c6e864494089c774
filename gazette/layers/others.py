"""The event times of the messages that other shards take from the same journal.

They would have moved the whole shard's watermark, so they move each half's, and at the same place
among its own messages. Otherwise a split would change what is late.
"""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gazette.layers.watermarks import NEVER, Track, event_time
from gazette.message.values import pack, unpack
from gazette.store.contract import Table


class Others:
    """Of one journal. It has a row only while the shard's own messages wait in a backlog."""

    def __init__(self, track: Track, table: Table) -> None:
        self._table = table
        self._row = b"p\0others" + track.journal.encode()
        self._saved = table.get(self._row)
        newest, waiting = unpack(self._saved) if self._saved else (-NEVER, [])
        self._newest: int = newest
        self.before: dict[int, int] = dict(waiting)
        """By the offset of each own message that is not handled yet: the newest time before it."""
        self._inherited = -NEVER
        self.own_newest = -NEVER

    def note(
        self,
        begins: NDArray[np.int64],
        times: NDArray[np.int64],
        own: NDArray[np.bool_],
        is_inherited: bool,
    ) -> None:
        running = np.maximum.accumulate(np.where(own, -NEVER, times))
        running = np.maximum(running, self._inherited if is_inherited else self._newest)
        found = zip(begins[own].tolist(), running[own].tolist(), strict=True)
        if is_inherited:
            self._inherited = int(running[-1])
            self.before.update({b: max(at, self.before.get(b, at)) for b, at in found})
        else:
            self.before.update(found)
        self._newest = max(self._newest, int(running[-1]))
        self.own_newest = int(times[own].max(initial=self.own_newest))

    def take(self, waiting: Collection[int]) -> int:
        """The newest time that precedes all the own messages that still wait, by their offsets."""
        self.before = {begin: self.before[begin] for begin in waiting if begin in self.before}
        if self.before:
            return min(self.before.values())
        newest, self._newest = self._newest, -NEVER
        return newest

    def save(self) -> None:
        row = pack((self._newest, list(self.before.items()))) if self.before else None
        if row != self._saved:
            self._table.delete(self._row) if row is None else self._table.put(self._row, row)
            self._saved = row


def times_of(messages: list[Any], track: Track) -> NDArray[np.int64]:
    """In microseconds. A message whose time the layer would refuse has the least there is."""
    with suppress(Exception):
        values = list(map(track.time_of, messages))
        kinds = set(map(type, values))
        seconds = np.array(values if kinds in ({int}, {float}) else [-1])
        if 0 <= seconds.min() <= seconds.max() < 200_000_000_000:
            micros = seconds * 1_000_000
            return np.asarray(np.rint(micros) if kinds == {float} else micros, np.int64)
    times = []
    for message in messages:
        try:
            times.append(event_time(track.time_of(message), ""))
        except Exception:
            times.append(-NEVER)
    return np.array(times, np.int64)
