"""One shard's real processor, store and committer, on journals and a recovery log in memory."""

import copy
from collections.abc import Callable
from pathlib import Path

from gazette.consumer.handlers.hooks import Venue
from gazette.consumer.setup.provision import etcd_root
from gazette.consumer.setup.wiring import Wiring
from gazette.consumer.shard import Shard
from gazette.consumer.txn.lookup_feed import LookupFeed
from gazette.consumer.txn.processor import Processor
from gazette.errors import InvalidInput
from gazette.message.ranges import KeyRange
from gazette.protocol.validation import strip_meta
from gazette.recoverylog.handoff import Recovered
from gazette.recoverylog.memory import MemoryLog
from gazette.recoverylog.recorder import Recorder
from gazette.testing.commits import SteppedCommitter
from gazette.testing.journals import Journals
from gazette.testing.loop import SteppedLoop
from gazette.testing.virtual_time import ShardClock

_MAX_SLICES = 100


class Crash(Exception):
    """The process dies here."""


class SimulatedPrimary:
    """`after_step` is called after each step of a commit, and may raise Crash."""

    def __init__(
        self,
        wiring: Wiring,
        index: int,
        key_range: KeyRange,
        directory: Path,
        journals: Journals,
        loop: SteppedLoop,
        clock: ShardClock,
        after_step: Callable[[str], None],
        venue: Venue,
    ) -> None:
        self.wiring = wiring
        self.index = index
        self.key_range = key_range
        self._folder = directory
        self._journals = journals
        self._loop = loop
        self.clock = clock
        self._venue = venue
        self._after_step = after_step
        self._born = clock()
        self._log = MemoryLog(f"recovery/{wiring.application.name}/{self.id}")
        self._processor: Processor | None = None
        self._committer: SteppedCommitter | None = None
        self._commits = 0

    @property
    def id(self) -> str:
        return self.key_range.shard_id(f"{self.wiring.application.name}-{self.index:03}")

    def split(self, clock: ShardClock) -> "SimulatedPrimary":
        """Keep the lower half of the keys, and return a shard with the upper half."""
        self.stop()
        upper = copy.copy(self)
        self.key_range, upper.key_range = self.key_range.parts(2)
        upper.clock, upper._commits = clock, 0
        upper._log = self._log.cut(len(self._log.content))
        return upper

    @property
    def processor(self) -> Processor:
        """If the shard is down, this recovers it from its log alone."""
        if self._processor is None:
            self.stop()  # An earlier recovery may have got half way.
            fqn = f"{etcd_root(self.wiring.application.name)}/items/{self.id}"
            sources = tuple(self.wiring.journals_of_shard(self.index))
            won = self._log.claim(directory := self._folder / self.id)
            committer = self._committer = self._loop.complete(self._new_committer(won))
            recorder = Recorder(won.fsm, won.author, committer.log)
            self._processor = Processor(
                self.wiring,
                Shard(self.id, fqn, sources, directory, recorder, self.key_range),
                committer.send,
                {},
                clock=self.clock,
                listening_since=self._born,  # A recovery takes no time on the virtual clock.
                paced=False,
                venue=self._venue,
            )
            committer.repeat_acks(self._processor.restored.ack_intents)
        return self._processor

    async def _new_committer(self, won: Recovered) -> SteppedCommitter:
        return SteppedCommitter(self._loop, self._journals, self._log, won)

    def stop(self) -> None:
        committer, self._committer = self._committer, None
        if committer is not None:
            committer.close()
        processor, self._processor = self._processor, None
        if processor is not None:
            processor.close()

    def run(self) -> bool:
        """Commit all the input and the timers that are due. False if there were none."""
        try:
            processor = self.processor
            with self.clock.transaction():
                self._consume()
                if processor.began_at is None:
                    return False
                self._commit()
        except Crash:
            self.stop()
        except BaseException:
            self.stop()
            raise
        return True

    def _consume(self) -> None:
        processor = self.processor
        for journal in processor.sequencer.read_through():
            offset = processor.sequencer.read_offset(journal)
            if data := self._journals[journal][offset:]:
                processor.give(journal, offset, bytes(data))
        self._give_updates(lookups := processor.lookups)
        feed = processor.feed
        while feed and processor.began_at is None and feed.read_now():
            processor.consume()
        slices = 0
        while not (processor.starved and lookups.starved) or self._is_timer_due:
            if processor.replay is not None:
                processor.give_replay(*self._journals.replay(processor.replay))
            only_timers = processor.starved and lookups.starved and not processor.holds_input
            processor.consume()
            if processor.overlap is not None:
                processor.overlap.wait(for_room=not processor.starved)
            if (slices := slices + only_timers) > _MAX_SLICES:
                raise InvalidInput(
                    f"shard {self.id} never runs out of due timers; does on_timer set one for a "
                    "time that is not after txn.now?"
                )

    @property
    def _is_timer_due(self) -> bool:
        return (self.processor.wake_at or float("inf")) <= self.clock()

    def _give_updates(self, lookups: LookupFeed) -> None:
        """They always go first, so that a crash does not change what a handler finds."""
        contents = {j: self._journals[strip_meta(j)] for j in lookups.sequencer.read_through()}
        lookups.await_heads({alias: len(data) for alias, data in contents.items()}, {})
        for alias in lookups.awaited:
            offset = lookups.sequencer.read_offset(alias)
            lookups.give(alias, offset, bytes(contents[alias][offset:]))

    def _commit(self) -> None:
        self._commits += 1
        where = f"in commit {self._commits} of shard {self.id}"
        processor = self.processor
        assert self._committer is not None
        self._committer.commit(processor, lambda step: self._after_step(f"{where}, after {step}"))
