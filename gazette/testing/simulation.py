"""All the shards of one or more applications, and a virtual clock."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from gazette.consumer.application import shards_per_partition
from gazette.consumer.ownership.keys import spelt
from gazette.consumer.ownership.sifting import Sifter
from gazette.consumer.query.definition import Query
from gazette.consumer.setup.wiring import Wiring
from gazette.errors import InvalidInput
from gazette.message.partitions import Partitions
from gazette.message.ranges import WHOLE, key_hash
from gazette.testing.interleavings import Interleaving, venue_of
from gazette.testing.journals import Journals
from gazette.testing.loop import SteppedLoop
from gazette.testing.primary import Crash, SimulatedPrimary
from gazette.testing.virtual_time import ShardClock, VirtualTime

_MAX_COMMITS = 10_000


class Simulation:
    """Every method runs the shards until nothing is left to do. Times are in microseconds."""

    def __init__(
        self,
        wirings: Sequence[Wiring],
        now: int,
        crash_at: str | None = None,
        interleaving: Interleaving | None = None,
    ) -> None:
        self.wirings = {wiring.application.name: wiring for wiring in wirings}
        self.now = now
        self.journals = Journals()
        self.steps: list[str] = []
        """Those of all commits so far. A crash follows the one that equals `crash_at`."""
        self._crash_at = crash_at
        self._interleaving = interleaving
        self._folder = tempfile.TemporaryDirectory("-gazette")
        self._loop = SteppedLoop()
        self._time = VirtualTime()
        venue = venue_of(interleaving, self._time.loop)
        stopwatch = self._time.stopwatch if interleaving is None else lambda: lambda: 0
        self._new_clock = partial(ShardClock, lambda: self.now, stopwatch)
        self.primaries = [
            SimulatedPrimary(
                wiring,
                index,
                key_range,
                Path(self._folder.name),
                self.journals,
                self._loop,
                self._new_clock(),
                self._after_step,
                venue,
            )
            for wiring in wirings
            for index in range(wiring.shard_count)
            for key_range in WHOLE.parts(shards_per_partition(wiring.application))
        ]

    def close(self) -> None:
        for primary in self.primaries:
            primary.stop()
        self._time.close()
        self._loop.close()
        self._folder.cleanup()

    def append(self, batches: dict[str, bytes], *, is_first_half: bool = False) -> None:
        """Under an interleaving the halves of a feed arrive together, so that they can race."""
        self.journals.append(batches)
        if not (is_first_half and self._interleaving):
            self.settle()

    def advance(self, micros: int) -> None:
        end = self.now + micros
        self.settle()
        while self.now < end:
            times = [primary.processor.wake_at for primary in self.primaries]
            then = min([end, *(round(at * 1e6) for at in times if at is not None)])
            self._time.pass_time(then - self.now)
            self.now = then
            self.settle()

    def restart(self, wirings: Mapping[str, Wiring]) -> None:
        self.wirings = dict(wirings)
        for primary in self.primaries:
            primary.stop()
            primary.wiring = wirings[primary.wiring.application.name]
        self.settle()

    def split(self, application: str, key: Any = None) -> None:
        """Each shard of the application, or the one that owns the key."""
        self.settle()
        parents = (
            self.primaries_of(application) if key is None else [self.primary_for(application, key)]
        )
        for parent in parents:
            if refusal := parent.processor.split_refusal():
                raise InvalidInput(refusal)
        for parent in parents:
            try:
                self._after_step(f"in split {len(self.primaries)}, before {parent.id} had stopped")
            except Crash:
                parent.stop()
                self.settle()
            was_whole = parent.key_range.is_whole
            self.primaries.insert(self.primaries.index(parent) + 1, parent.split(self._new_clock()))
            if was_whole:
                self._check_on_split(parent)
            self.settle()

    def _check_on_split(self, half: SimulatedPrimary) -> None:
        """Given the wrong column, it would deal the rows out at random, and totals still add up."""
        if not (asked := half.processor.asked_keys):
            return
        wiring, seen = half.wiring, set[int]()
        topics = {name: wiring.topic_for(name) for name in wiring.journals_of_shard(half.index)}
        for name, topic in topics.items():
            frames = topic.framing.splitter(name, 0).push(bytes(self.journals[name]))
            if topic.key is not None and frames:
                seen |= Sifter(WHOLE, topics).hashes_of(frames)
        if seen and seen.isdisjoint(map(key_hash, asked)):
            raise InvalidInput(
                f"{wiring.application.__name__}.on_split gives owns() keys such as "
                f"{spelt(min(asked))!r}, but no message has had any of them; give it the topic's "
                "key, all of it and of the same type"
            )

    def read(self, partitions: Partitions[Any]) -> list[Any]:
        return [
            message
            for journal in partitions.journals
            for message in self.journals.committed(journal, partitions.framing)
        ]

    def primaries_of(self, application: str) -> list[SimulatedPrimary]:
        return [each for each in self.primaries if each.wiring.application.name == application]

    def primary_for(self, application: str, key: Any) -> SimulatedPrimary:
        index = self.wirings[application].sources[0].index_for_key(key)
        return next(
            each
            for each in self.primaries_of(application)
            if each.index == index and each.key_range.owns(key)
        )

    def query(self, application: str, query: Query, arguments: Mapping[str, Any]) -> Any:
        if query.key is not None:
            primary = self.primary_for(application, arguments[query.key])
            body = primary.processor.answer(query, arguments)
        else:
            primaries = self.primaries_of(application)
            answers = [primary.processor.answer(query, arguments) for primary in primaries]
            body = b"[%s]" % b",".join(answers)
        return query.decode_result(body)

    def states(self, describe: Callable[[Any], object]) -> dict[str, object]:
        found = {}
        for primary in self.primaries:
            with (store := primary.processor.store).reading():
                found[primary.id] = describe(store)
        return found

    def settle(self) -> None:
        commits, before = 0, -1
        while commits > before:  # One shard's output may be another's input.
            before = commits
            for primary in self.primaries:
                while primary.run():
                    if (commits := commits + 1) > _MAX_COMMITS:
                        raise InvalidInput(
                            f"{primary.wiring.application.name} is still busy after "
                            f"{_MAX_COMMITS:,} commits; do its outputs come back to it without end?"
                        )
            self.now += max([primary.clock.catch_up() for primary in self.primaries])

    def _after_step(self, step: str) -> None:
        self.steps.append(step)
        if step == self._crash_at:
            raise Crash
