"""One shard's real processor and store, on journals and a recovery log in memory."""

from collections.abc import Callable
from pathlib import Path

from gazette.consumer.setup.provision import etcd_root
from gazette.consumer.setup.wiring import Wiring
from gazette.consumer.shard import Shard
from gazette.consumer.txn.processor import Processor
from gazette.errors import InvalidInput
from gazette.recoverylog.memory import MemoryLog
from gazette.testing.journals import Journals

_MAX_SLICES = 100


class Crash(Exception):
    """The process dies here."""


class SimulatedPrimary:
    """`after_step` is called after each step of a commit, and may raise Crash."""

    def __init__(
        self,
        wiring: Wiring,
        index: int,
        directory: Path,
        journals: Journals,
        clock: Callable[[], float],
        after_step: Callable[[str], None],
    ) -> None:
        self.wiring = wiring
        self.id = f"{wiring.application.name}-{index:03}"
        self._index = index
        self._directory = directory / self.id
        self._journals = journals
        self._clock = clock
        self._after_step = after_step
        self._born = clock()
        self._log = MemoryLog(f"recovery/{wiring.application.name}/{self.id}")
        self._processor: Processor | None = None
        self._commits = 0

    @property
    def processor(self) -> Processor:
        """If the shard is down, this recovers it from its log alone."""
        if self._processor is None:
            fqn = f"{etcd_root(self.wiring.application.name)}/items/{self.id}"
            sources = tuple(self.wiring.journals_of_shard(self._index))
            recorder = self._log.take_over(self._directory)
            self._processor = Processor(
                self.wiring,
                Shard(self.id, fqn, sources, self._directory, recorder),
                self._journals.append,
                {},
                clock=self._clock,
                listening_since=self._born,  # A recovery takes no time on the virtual clock.
                paced=False,
            )
            self._journals.append(dict(self._processor.restored.ack_intents))
        return self._processor

    def stop(self) -> None:
        processor, self._processor = self._processor, None
        if processor is not None:
            processor.store.close()

    def run(self) -> bool:
        """Commit all the input and the timers that are due. False if there were none."""
        try:
            self._consume()
            if self.processor.began_at is None:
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
        slices = 0
        while not processor.starved or (processor.wake_at or float("inf")) <= self._clock():
            if processor.replay is not None:
                processor.give_replay(*self._journals.replay(processor.replay))
            processor.consume()
            if (slices := slices + processor.starved) > _MAX_SLICES:
                raise InvalidInput(
                    f"shard {self.id} never runs out of due timers; does on_timer set one for a "
                    "time that is not after txn.now?"
                )

    def _commit(self) -> None:
        self._commits += 1
        where = f"in commit {self._commits} of shard {self.id}"
        processor = self.processor
        checkpoint = processor.prepare()
        self._after_step(f"{where}, after its outputs were written")
        before = len(self._log.ends)
        processor.store.commit(checkpoint)
        self._after_log_writes(before, f"{where}, after log write")
        for journal in sorted(checkpoint.ack_intents):
            self._journals.append({journal: checkpoint.ack_intents[journal]})
            self._after_step(f"{where}, after its ACK to {journal}")
        before = len(self._log.ends)
        while processor.store.maintain():
            pass
        self._after_log_writes(before, f"{where}, after the store's upkeep made log write")

    def _after_log_writes(self, first: int, step: str) -> None:
        for number, end in enumerate(self._log.ends[first:], 1):
            try:
                self._after_step(f"{step} {number}")
            except Crash:
                self._log = self._log.cut(end)
                raise
