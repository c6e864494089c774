"""Takes the committed messages of a shard's lookups to their layers. It does no I/O.

It has a sequencer of its own, so an update never waits for input that the application is slow with.
"""

from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gazette.consumer.lookups import Lookups, Replicated, aliases_of, layer_of
from gazette.consumer.timers.layer import Layer, Untimed, is_open, table_name
from gazette.consumer.txn.producer_pages import ProducerPages
from gazette.errors import InvalidInput
from gazette.fragment.resets import Gap
from gazette.message.frames import Frames
from gazette.message.partitions import Partitions
from gazette.message.sequencing.sequencer import Replay, Sequencer
from gazette.protocol.consumer_pb2 import Checkpoint
from gazette.store.contract import Store

_PIECE = 4096


class Copy(Untimed):
    """A shard's part of a `Replicated` layer. Its table is open once it has taken anything."""

    @abstractmethod
    def take(self, partitions: Partitions[Any], frames: Frames) -> None:
        """Handlers may be running, so it must not touch the store."""

    @abstractmethod
    def wipe(self, begin: Callable[[], object]) -> bool:
        """Before anything is read: call `begin` and delete some rows. False if none was left."""


class LookupFeed:
    def __init__(
        self, lookups: Lookups, store: Store, restored: Checkpoint, pages: ProducerPages
    ) -> None:
        self._lookups = lookups
        self._layer_of = aliases_of(lookups)
        # A layer that was dropped, and is back, must not go on from its old offsets.
        filled = {name for name in lookups if is_open(store.table(table_name(name)))}
        read = [j for j, source in restored.sources.items() if source.read_through]
        # A new shard would lack the rows of a journal that has left, so the table is built anew.
        # Its offsets go with the first commit, and rows without any show that the wipe must go on.
        self._stale = filled - {layer_of(j) for j in read}
        self._stale |= filled & {layer_of(j) for j in read if j not in self._layer_of}
        kept = [j for j in read if layer_of(j) in filled - self._stale]
        start = Checkpoint(sources={alias: restored.sources[alias] for alias in kept})
        framings = {alias: lookups[name].framing for alias, name in self._layer_of.items()}
        self.sequencer = Sequencer(framings, pages.restore(start, framings), saver=pages)
        self._copies: dict[str, Copy] = {}
        self._input: deque[tuple[str, int, bytes]] = deque()
        self.starved = not self._stale
        self.awaited: dict[str, int] = {}
        """The offsets to reach before any input, timer or query. Replaced, never changed."""

    def attach(self, works: Mapping[Layer, object]) -> None:
        for layer, work in works.items():
            if isinstance(layer, Replicated) and isinstance(work, Copy):
                known = self._lookups.get(layer.name)
                if known is None or known.topic.name != layer._topic.name:
                    raise InvalidInput(
                        f"{layer!r} must be an attribute of the application's class, not set in "
                        "__init__, as its topic is found before any instance is made"
                    )
                self._copies[layer.name] = work
        for name in self._lookups.keys() - self._copies.keys():
            raise InvalidInput(f"the instance lacks the lookup {name!r}, which its class has")

    def await_heads(self, heads: Mapping[str, int], gaps: Mapping[str, Sequence[Gap]]) -> None:
        """`gaps` are passed over, so one at a head brings nothing to wait for."""
        ends = {alias: heads.get(alias, 0) for alias in self._layer_of}
        for alias in ends:
            for begin, end in sorted(gaps.get(alias, ()), reverse=True):
                if begin < ends[alias] <= end:
                    ends[alias] = begin
        self._await(ends)

    def give(self, alias: str, offset: int, data: bytes) -> None:
        self._input.append((alias, offset, data))
        self.starved = False

    def step(self, begin: Callable[[], object]) -> Replay | None:
        """Calls `begin` before it changes a layer."""
        for name in self._stale:
            if not self._copies[name].wipe(begin):
                self._stale = self._stale - {name}
            return None
        piece = self.sequencer.next(_PIECE)
        if isinstance(piece, Replay):
            return piece
        if piece is not None:
            begin()
            name = self._layer_of[piece.journal]
            self._copies[name].take(self._lookups[name], piece)
        elif self._input:
            self.sequencer.feed(*self._input.popleft())
        else:
            self._await(self.awaited)
            self.starved = True
        return None

    def save(self, checkpoint: Checkpoint) -> None:
        if self._layer_of:
            for alias, source in self.sequencer.checkpoint().sources.items():
                checkpoint.sources[alias].CopyFrom(source)

    def explain_wait(self) -> str:
        names = sorted({repr(self._layer_of[alias]) for alias in self.awaited})
        return f"it is catching up with the lookup {', '.join(names)}" if names else ""

    def _await(self, ends: Mapping[str, int]) -> None:
        self.awaited = {
            alias: end
            for alias, end in ends.items()
            if self.sequencer.read_offset(alias) < end or layer_of(alias) in self._stale
        }
