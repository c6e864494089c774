"""How each aggregate takes in a message, and how partial results combine.

A *state* is a partial result that `pack_value` can store, and None is that of no messages. Most are
never changed in place, so undoing a step is putting the old one back. Those that grow with their
input are changed in place, undo that themselves, and move their older part to rows of its own.
"""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable
from datetime import timedelta
from decimal import Decimal
from functools import partial, reduce
from typing import Any

from gazette.errors import InvalidInput
from gazette.message.values import IMMUTABLE, UNFIT, copy_of, pack_value, refusal, unpack_value
from gazette.store.contract import Table
from gazette.store.undo import UndoLog

CHUNK_VALUES = 512

_NEXT_CHUNK = b"p\0chunks"
_NUMBERS = frozenset({int, float, bool, Decimal, timedelta})


class Shelf:
    """Chunks of large states, each in a row of `c`, its window's key and a serial number."""

    def __init__(self, table: Table, undo: UndoLog) -> None:
        self.undo = undo
        self._table = table
        self._serial = int.from_bytes(table.get(_NEXT_CHUNK) or b"")

    def put(self, key: bytes, content: object) -> bytes:
        row = b"c" + key + self._serial.to_bytes(8)
        self._serial += 1
        self._table.put(row, pack_value(content))
        self._table.put(_NEXT_CHUNK, self._serial.to_bytes(8))
        return row

    def get(self, row: bytes) -> Any:
        return unpack_value(self._table.get(row) or b"")

    def delete(self, row: bytes) -> None:
        self._table.delete(row)


class Combiner(ABC):
    grows = False
    needs_time = False

    def __init__(self, of: Callable[[Any], Any], title: str, shelf: Shelf) -> None:
        self._of, self._title, self._shelf = of, title, shelf

    @abstractmethod
    def step(self, state: Any, message: Any, at: int) -> Any:
        """The state with one more message. If it raises, it has changed nothing."""

    @abstractmethod
    def merge(self, states: list[Any]) -> Any:
        """Of two or more, which stay as they are."""

    def result(self, state: Any) -> Any:
        """The application may keep or change it."""
        return state

    def shelve(self, state: Any, key: bytes) -> None:  # noqa: B027 (optional)
        """Before the state is written, outside savepoints."""

    def discard(self, state: Any) -> None:  # noqa: B027 (optional)
        """Delete what has been shelved."""

    def _copy(self, value: Any) -> Any:
        try:
            return copy_of(value)
        except UNFIT as error:
            raise refusal(f"a value of {self._title}", error) from None

    def _number(self, value: Any) -> Any:
        if type(value) not in _NUMBERS and type(value := self._copy(value)) not in _NUMBERS:
            raise InvalidInput(f"{self._title} needs a number, not {value!r}")
        return value

    def _ordered(self, value: Any) -> Any:
        if value is None or value != value or isinstance(value, dict):
            raise InvalidInput(f"{self._title} needs a value that has an order, not {value!r}")
        return self._copy(value)


class Counting(Combiner):
    def step(self, state: Any, message: Any, at: int) -> Any:
        return 1 if state is None else state + 1

    def merge(self, states: list[Any]) -> Any:
        return sum(states)


class Summing(Combiner):
    def step(self, state: Any, message: Any, at: int) -> Any:
        if type(value := self._of(message)) is not int and type(value) is not float:
            value = self._number(value)
            value = int(value) if type(value) is bool else value
        return value if state is None else state + value

    def merge(self, states: list[Any]) -> Any:
        return reduce(operator.add, states)


class Averaging(Combiner):
    def step(self, state: Any, message: Any, at: int) -> Any:
        value = self._number(self._of(message))
        return [value, 1] if state is None else [state[0] + value, state[1] + 1]

    def merge(self, states: list[Any]) -> Any:
        totals, counts = zip(*states, strict=True)
        return [reduce(operator.add, totals), sum(counts)]

    def result(self, state: Any) -> Any:
        return state[0] / state[1]


class Least(Combiner):
    _beats: Any = operator.lt
    _best: Any = min

    def step(self, state: Any, message: Any, at: int) -> Any:
        if type(value := self._of(message)) is not int:
            value = self._ordered(value)
        return value if state is None or self._beats(value, state) else state

    def merge(self, states: list[Any]) -> Any:
        return self._best(states)

    def result(self, state: Any) -> Any:
        return copy_of(state)


class Greatest(Least):
    _beats = operator.gt
    _best = max


class Ranking(Combiner):
    """A state is a list of [rank, time, value], the best first."""

    needs_time = True

    def __init__(
        self, of: Callable[[Any], Any], title: str, shelf: Shelf, n: int, by: Callable[[Any], Any]
    ) -> None:
        super().__init__(of, title, shelf)
        self._n, self._by = n, by

    def step(self, state: Any, message: Any, at: int) -> Any:
        if type(rank := self._by(message)) is not int:
            rank = self._ordered(rank)
        if state is None:
            state = []
        elif rank < state[-1][0] and len(state) == self._n:
            return state
        place = len(state)
        while place and (
            rank > (above := state[place - 1])[0] or (rank == above[0] and at < above[1])
        ):
            place -= 1
        if place == self._n:
            return state
        entry = [rank, at, self._copy(self._of(message))]
        return [*state[:place], entry, *state[place : self._n - 1]]

    def merge(self, states: list[Any]) -> Any:
        entries = sorted((entry for state in states for entry in state), key=operator.itemgetter(1))
        return sorted(entries, key=operator.itemgetter(0), reverse=True)[: self._n]

    def result(self, state: Any) -> Any:
        return [copy_of(entry[2]) for entry in state]


class Collecting(Combiner):
    """A state is [the rows of its chunks, the later times, their values]."""

    grows = needs_time = True

    def step(self, state: Any, message: Any, at: int) -> Any:
        if type(value := self._of(message)) not in IMMUTABLE:
            value = self._copy(value)
        if state is None:
            return [[], [at], [value]]
        state[1].append(at)
        state[2].append(value)
        if (undo := self._shelf.undo).active:
            undo.add(state[1].pop)
            undo.add(state[2].pop)
        return state

    def merge(self, states: list[Any]) -> Any:
        return [[item for state in states for item in state[part]] for part in range(3)]

    def result(self, state: Any) -> Any:
        times, values = [], []
        for row in state[0]:
            chunk = self._shelf.get(row)
            times += chunk[0]
            values += chunk[1]
        times += state[1]
        values += map(copy_of, state[2])
        if sorted(times) == times:
            return values
        return [values[index] for index in sorted(range(len(times)), key=times.__getitem__)]

    def shelve(self, state: Any, key: bytes) -> None:
        if len(state[1]) >= CHUNK_VALUES:
            state[:] = [*state[0], self._shelf.put(key, state[1:])], [], []

    def discard(self, state: Any) -> None:
        for row in state[0]:
            self._shelf.delete(row)


class Distinguishing(Combiner):
    """A state is [the row and size of each chunk, a set]. Those may have members in common."""

    grows = True

    def step(self, state: Any, message: Any, at: int) -> Any:
        value = self._copy(self._of(message))
        if value != value:
            value = (None, "NaN")  # Or each would count, until it had been through the store.
        if state is None:
            return [[], {value}]
        if value not in (members := state[1]):
            members.add(value)
            if (undo := self._shelf.undo).active:
                undo.add(partial(members.remove, value))
        return state

    def merge(self, states: list[Any]) -> Any:
        chunks = [chunk for state in states for chunk in state[0]]
        return [chunks, set().union(*(state[1] for state in states))]

    def result(self, state: Any) -> Any:
        if not state[0]:
            return len(state[1])
        return len(state[1].union(*(self._shelf.get(row) for row, _ in state[0])))

    def shelve(self, state: Any, key: bytes) -> None:
        chunks, members = state
        if len(members) >= CHUNK_VALUES:
            # Each chunk is over twice the next, so repeats cannot pile up, and few are rewritten.
            while chunks and chunks[-1][1] <= 2 * len(members):
                row, _ = chunks.pop()
                members |= self._shelf.get(row)
                self._shelf.delete(row)
            state[:] = [*chunks, [self._shelf.put(key, members), len(members)]], set()

    def discard(self, state: Any) -> None:
        for row, _ in state[0]:
            self._shelf.delete(row)


class Several(Combiner):
    """A state is a list of the parts' states: those that grow last, and otherwise by name."""

    def __init__(self, parts: dict[str, Combiner], shelf: Shelf) -> None:
        names = sorted(parts, key=lambda name: (parts[name].grows, name))
        self._parts = [parts[name] for name in names]
        self._places = {name: names.index(name) for name in parts}
        self._steps = list(enumerate(part.step for part in self._parts))
        self._empty = [None] * len(parts)
        self._undo = shelf.undo
        self.grows = self._parts[-1].grows
        self.needs_time = any(part.needs_time for part in self._parts)
        self._may_half_fail = sum(part.grows for part in self._parts) > 1

    def step(self, state: Any, message: Any, at: int) -> Any:
        if self._may_half_fail and not self._undo.active:
            with self._undo.savepoint():
                return self.step(state, message, at)
        state = (state or self._empty).copy()
        for place, step in self._steps:
            state[place] = step(state[place], message, at)
        return state

    def merge(self, states: list[Any]) -> Any:
        return [part.merge([one[n] for one in states]) for n, part in enumerate(self._parts)]

    def result(self, state: Any) -> Any:
        return {name: self._parts[n].result(state[n]) for name, n in self._places.items()}

    def shelve(self, state: Any, key: bytes) -> None:
        for part, own in zip(self._parts, state, strict=True):
            part.shelve(own, key)

    def discard(self, state: Any) -> None:
        for part, own in zip(self._parts, state, strict=True):
            part.discard(own)
