"""Read-committed delivery: each committed message once, and no other. It does no I/O."""

from collections import deque
from collections.abc import Iterable, Mapping

import numpy as np

from gazette.errors import InvariantError
from gazette.message.frames import BEGIN, CLOCK, FEW, FLAGS, PIECE_BYTES, PRODUCER, Frames
from gazette.message.framing.base import Framing
from gazette.message.sequencing.bulk_rules import sequence_in_bulk
from gazette.message.sequencing.producers import States, note_heard
from gazette.message.sequencing.rules import Outcome, Verdict, judge, sequence_plainly
from gazette.message.sequencing.source import Source, save_producers
from gazette.message.sequencing.spans import Ring, Span
from gazette.message.sequencing.walk import Replay, Walk
from gazette.message.uuids import ACK, CONTINUE
from gazette.protocol import consumer_pb2 as cpb

__all__ = ["ProducerSaver", "Replay", "Sequencer"]

RING_BYTES = 32 << 20


class ProducerSaver:
    """Puts every producer in the checkpoint. A subclass may keep some elsewhere."""

    def note_changes(self, journal: str, producers: Iterable[int], states: States) -> None:
        """These have been heard from, in this order, or are no longer in `states`."""

    def save(self, journal: str, states: States, saved: cpb.Checkpoint.Source) -> None:
        save_producers(saved, states, states)


class Sequencer:
    """Feed it the bytes of any number of journals, and call next() until that returns None.

    Up to `ring_bytes` of pending messages wait in memory. The others are asked for again, with a
    Replay, if their transaction commits.
    """

    def __init__(
        self,
        framings: Mapping[str, Framing],
        checkpoint: cpb.Checkpoint | None = None,
        *,
        ring_bytes: int = RING_BYTES,
        saver: ProducerSaver | None = None,
    ) -> None:
        saved = dict(checkpoint.sources) if checkpoint else {}
        self.commits = self.duplicates = 0
        self._sources = {
            journal: Source(journal, framing, saved.pop(journal, cpb.Checkpoint.Source()))
            for journal, framing in framings.items()
        }
        # A journal that is not read now keeps its place, in case it becomes a source again.
        self._dormant = cpb.Checkpoint(sources=saved)
        self._saver = saver or ProducerSaver()
        self._ring = Ring(ring_bytes)
        self._fed: deque[Source] = deque()
        self._opened: set[Span] = set()  # Since the last checkpoint, and still unresolved.

        # The frames being sequenced. They are of self._fed[0], and settled before the cursor.
        self._block: Frames | None = None
        self._cursor = 0
        self._walk: Walk | None = None  # Of the span whose ACK is at the cursor.

    def read_offset(self, journal: str) -> int:
        """Where reading starts, or goes on."""
        return self._sources[journal].intake.fed_through

    def feed(self, journal: str, offset: int, data: bytes) -> None:
        """Take the next bytes of a journal, cut anywhere. A jump forward is logged and followed."""
        source = self._sources[journal]
        source.intake.feed(offset, data)
        self._fed.append(source)

    def finish(self, journal: str) -> None:
        """Take an unfinished last frame as it is, for a reader that will not wait for more."""
        source = self._sources[journal]
        source.intake.finish()
        self._fed.append(source)

    def feed_replay(self, offset: int, data: bytes) -> None:
        """Take the next bytes of the range that next() asked for."""
        if self._walk is None:
            raise InvariantError("feed_replay() was called, but no replay is wanted")
        self._walk.feed(offset, data)

    def next(self, limit: int | None = None) -> Frames | Replay | None:
        """Committed frames, a range to pass to feed_replay(), or None: feed more.

        The frames are at most `limit`, and never ACKs.
        """
        limit = limit or PIECE_BYTES
        while self._fed:
            source = self._fed[0]
            if self._block is None:
                self._ring.trim()
                self._block, self._cursor = source.intake.pull(), 0
                if self._block is None:
                    self._fed.popleft()
                    continue
            if self._walk is None:
                found: Frames | Replay | None = self._sequence(source, self._block, limit)
            else:
                found = self._continue_walk(source, self._block, self._walk, limit)
            if self._cursor == len(self._block):
                self._block = None
            if found is not None:
                return found
        return None

    @property
    def has_pending(self) -> bool:
        """Whether a span that opened since the last checkpoint still awaits its outcome."""
        return bool(self._opened)

    def unfinished_bytes(self, journal: str) -> int:
        """The size so far of a last frame whose end has not arrived."""
        return self._sources[journal].intake.splitter.unfinished

    def read_through(self) -> dict[str, int]:
        """For each journal, the offset before which all is delivered, dropped or pending."""
        offsets = {name: source.intake.splitter.offset for name, source in self._sources.items()}
        if self._block is not None:
            offsets[self._block.journal] = int(self._block.table[BEGIN, self._cursor])
        return offsets

    def checkpoint(self) -> cpb.Checkpoint:
        """The state to resume from, once every Frames returned so far has been consumed."""
        self._opened.clear()
        checkpoint = cpb.Checkpoint()
        checkpoint.CopyFrom(self._dormant)
        for journal, offset in self.read_through().items():
            checkpoint.sources[journal].read_through = offset
            self._saver.save(journal, self._sources[journal].states, checkpoint.sources[journal])
        return checkpoint

    def _sequence(self, source: Source, block: Frames, limit: int) -> Frames | None:
        """Settle the frames from the cursor up to the next ACK that needs a walk."""
        start = self._cursor
        stop = self._end_of_run(source, block, limit)
        if stop == start:
            clock, producer, flags = block.table[CLOCK:, start].tolist()
            if judge(source.states[producer], clock, flags) is Verdict.COMMIT:
                self._walk = Walk(source, self._ring, producer, clock)
                return None
            stop += 1
        run = block[start:stop]
        outcome = sequence_in_bulk(run, source.states) if len(run) >= FEW else None
        outcome = outcome or sequence_plainly(run, source.states)
        self._cursor = stop
        self.commits += outcome.commits
        self.duplicates += outcome.duplicates
        delivered = self._apply(source, run, outcome)
        self._note_heard(source, run)
        return delivered

    def _note_heard(self, source: Source, frames: Frames) -> None:
        changed = note_heard(source.states, frames)
        source.until_sweep -= len(changed)
        changed += source.sweep(self._ring)
        self._saver.note_changes(source.journal, changed, source.states)

    def _end_of_run(self, source: Source, block: Frames, limit: int) -> int:
        """How far to go at once, so that all that commits is in memory and makes one piece."""
        start, flags = self._cursor, block.table[FLAGS]
        stop = min(len(block), start + limit)
        if stop < len(block) and flags[start] == flags[stop] == CONTINUE:
            # Pending frames deliver nothing, so any number of them may go together.
            commits = (flags[start:] != CONTINUE) | (block.clocks[start:] == 0)
            first_commit = start + int(commits.argmax()) if commits.any() else len(block)
            if first_commit >= stop:
                return first_commit
        if not source.spans:
            return stop
        room = PIECE_BYTES
        counted = set()
        for index in ((flags[start:stop] == ACK).nonzero()[0] + start).tolist():
            if index >= stop:
                break
            producer = block.table.item(PRODUCER, index)
            span = source.spans.get(producer)
            if span is not None and producer not in counted and block.table.item(CLOCK, index):
                counted.add(producer)
                room -= span.held_bytes
                limit -= span.held_count
                if room < 0 or limit < index - start or span.extents or span.restored:
                    return int(index)
                stop = min(stop, max(index + 1, start + limit))
        return stop

    def _apply(self, source: Source, run: Frames, outcome: Outcome) -> Frames | None:
        """Move frames out of and into spans, and return what is delivered."""
        parts = []
        done = 0
        for producer, through, place in outcome.closed:
            span = source.spans.pop(producer)
            self._ring.release(span)
            self._opened.discard(span)
            if through:
                earlier = Frames.join(span.held)
                count = earlier.clocks.searchsorted(np.uint64(through), "right")
                parts += [run.select(outcome.delivered[done:place]), earlier[:count]]
                done = place
        if done < len(outcome.delivered):
            parts.append(run.select(outcome.delivered[done:]))
        for producer, indexes in outcome.pending.items():
            if producer not in source.spans:
                source.spans[producer] = Span()
                self._opened.add(source.spans[producer])
            self._ring.hold(source.spans[producer], run.select(indexes))
        parts = [part for part in parts if part.data]
        return Frames.join(parts) if parts else None

    def _continue_walk(
        self, source: Source, block: Frames, walk: Walk, limit: int
    ) -> Frames | Replay | None:
        found, ack = walk.next(limit), self._cursor
        # The ACK counts as read only now, so a checkpoint in mid-walk meets it again.
        if walk.finished:
            source.states[walk.producer].settle(walk.through)
            self._opened.discard(walk.span)
            self._walk = None
            self._cursor += 1
            self.commits += 1
        self._note_heard(source, block[ack : ack + 1])
        return found
