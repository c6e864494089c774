"""How far event time has come in one shard, for a window or a join.

Each journal has a watermark: the newest time that it has shown, less the grace period. Whether a
message is late depends on its own journal's watermark alone, and results wait for those of all
journals. So both follow from the journals' contents, however those are batched or interleaved.
Only an idle journal, which is not waited for, can change results, and it makes nothing late.
"""

from __future__ import annotations

import logging
from abc import abstractmethod
from collections.abc import Callable, Collection
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from gazette.consumer.callbacks import check_ran
from gazette.consumer.timers.layer import Settings, Sources, TimedWork
from gazette.consumer.transaction import Context, Transaction, context_of
from gazette.errors import DataError, InvalidInput
from gazette.layers.left_out import SKEW, LeftOut, Reason
from gazette.layers.others import Others, times_of
from gazette.layers.spans import MICROS, Span
from gazette.layers.watermarks import NEVER, Track
from gazette.message.values import text_bytes

if TYPE_CHECKING:
    from gazette.consumer.ownership.sifting import Passing
    from gazette.layers.event_settings import EventTimeSettings
    from gazette.message.framing.base import Batch
    from gazette.store.contract import Table

_log = logging.getLogger(__name__)

_RECHECK = 10**6
_NO_BATCH: Any = object()


class EventTimeWork(TimedWork):
    """Owns the table's keys that start with `p`."""

    ends_when_idle = True
    """Whether every deadline passes once all sources are idle."""

    def __init__(self, layer: EventTimeSettings, table: Table, sources: Sources) -> None:
        if layer._on_late == "dead_letter" and sources.letters is None:
            raise InvalidInput(f'{layer!r} has on_late="dead_letter", so set dead_letters = True')
        self.layer = layer
        self.table = table
        self.undo = sources.undo
        self.tracks = {
            journal: layer._track(journal, topic)
            for journal, topic in sources.topics.items()
            if layer._sources is None or topic in layer._sources
        }
        for track in self.tracks.values():
            track.load(table, layer._grace)
        self.owners = sources.owners
        self.others: dict[str, Others] = {}
        """Empty unless the shard is split."""
        for journal, track in self.tracks.items() if sources.is_split else ():
            self.others[journal] = Others(track, table)
            track.key_of = partial(self._own_key, track.key_of)
        self._needs_topics_key = layer._has_topics_keys(sources.topics.values())
        self.batch: object = _NO_BATCH
        """What `track` is for. `add` calls `admit` when it meets any other."""
        self._entered: object = _NO_BATCH  # In its place in a split shard, which admits each.
        self.track: Track
        self.has_spans = False
        self.span: Span | None = None
        """While there is one, the track may be behind it."""
        self.watermark = self.horizon = -NEVER
        """Of all journals, and of those that are not idle, as last surveyed."""
        self.left_out = LeftOut(layer, sources)
        self._listening_since = sources.listening_since
        self._has_backlog = sources.has_backlog
        self._wake_at: int | None = -NEVER
        self._last_raised: object = None

    @abstractmethod
    def take(self, txn: Transaction[Any], track: Track, key: Any, at: int, message: Any) -> bool:
        """Include a message, or return False if it is late. A savepoint may be open."""

    @abstractmethod
    def soonest(self) -> int | None:
        """The least horizon at which there is work. None if nothing waits."""

    def begin_span(self, kind: type, time: Any, at: int) -> None:
        """Set `span`, if there is one around the message that has just been taken."""

    def end_span(self) -> None:
        if (span := self.span) is not None:
            self.span, track = None, self.track
            track.newest = max(track.newest, MICROS[span.kind](span.newest))
            track.mark = max(track.mark, track.newest - self.layer._grace)

    def admit(self, context: Context, message: object) -> None:
        if not self.others:
            return self.enter(context)
        if context.batch is not self._entered:
            self.enter(context)
            self._entered, self.batch = self.batch, _NO_BATCH
        self.follow(context, message)

    def follow(self, context: Context, message: object) -> None:
        """Move the watermark as the other shards' messages before this one would have."""
        assert context.batch is not None
        if (others := self.others.get(journal := context.batch.journal)) is not None:
            where = context.origin.locate(context.consumed(message), False)
            begin = where[0] if where else int(context.batch.frames.begins[0])
            if (at := others.before.get(begin, -NEVER)) > self.tracks[journal].newest:
                self._move(self.tracks[journal], at, context.clock())

    def objection_to_split(self, handled: Batch[Any]) -> str:
        layer, track = self.layer, self.tracks.get(handled.journal)
        # A function is the application's word on which messages count.
        if callable(layer._time) or track is None or track.newest == -NEVER:
            return ""
        if self.left_out.has_any("ahead"):
            return ""
        if int(times_of(handled.messages, track).max()) - layer._grace <= track.newest:
            return ""
        return (
            f"{layer!r} is not given every message of {track.journal}. After a split, those that "
            "the other half leaves out would move its watermark, and make messages late. Give it "
            f"a time= function that returns the field {layer._time!r}, or None for a message that "
            "is not to be added"
        )

    def pass_by(self, passing: Passing, now: int) -> None:
        if (track := self.tracks.get(passing.batch.journal)) is None:
            return
        times = times_of(passing.batch.messages, track)
        if self._needs_topics_key:
            times[passing.keyless] = -NEVER
        if (times[~passing.own] > -NEVER).any():
            track.heard = now
        if (max_ahead := self.layer._max_ahead) is not None:
            times[times > now + max_ahead] = -NEVER
        begins = passing.batch.frames.begins
        self.others[track.journal].note(begins, times, passing.own, passing.is_inherited)
        self.wake()

    def catch_up(self, journal: str, waiting: Collection[int], now: int) -> None:
        if (others := self.others.get(journal)) is None:
            return
        if (at := others.take(waiting)) > (track := self.tracks[journal]).newest:
            self._move(track, at, now)
        if not waiting:
            if others.own_newest > track.newest:
                self.left_out.note_unadded(track)
            others.own_newest = -NEVER

    def own(self, key: Any) -> Any:
        """Raises for one of another shard."""
        if self.owners is not None:
            self.owners.check(text_bytes(key if type(key) is str else self.layer._checked(key)))
        return key

    def _own_key(self, key_of: Callable[[Any], Any], message: object) -> Any:
        return self.own(key_of(message))

    def _move(self, track: Track, at: int, now: int) -> None:
        if self.undo.active:
            self.undo.add(partial(track.go_back, track.newest, track.mark))
        if self.layer._max_ahead is None and track.newest <= now + SKEW < at:
            track.trusted, track.limit = track.mark, NEVER
        track.newest, track.mark = at, max(track.mark, at - self.layer._grace)
        self.wake()

    def enter(self, context: Context) -> None:
        self.end_span()
        if context.batch is None:
            raise InvalidInput(f"{self.layer!r} takes messages only in consume and consume_batch")
        if (track := self.tracks.get(journal := context.batch.journal)) is None:
            raise InvalidInput(f"{self.layer!r} does not list the topic of {journal} as a source")
        now = track.heard = context.clock()
        if (max_ahead := self.layer._max_ahead) is None:
            track.limit = now + SKEW if track.newest <= now + SKEW else NEVER
        else:
            track.limit = now + max_ahead
            if track.newest > track.limit + SKEW:
                _log.warning(
                    "%r takes the watermark of %s back from the future", self.layer, journal
                )
                track.rewind(track.limit)
        self.batch, self.track, self._wake_at = context.batch, track, -NEVER

    def is_ahead(self, track: Track, at: int, now: int) -> bool:
        if (max_ahead := self.layer._max_ahead) is None:
            track.trusted, track.limit = track.mark, NEVER
            return False
        return at > now + max_ahead

    def latest_credible(self, txn: Transaction[Any]) -> int:
        """What is dated later than this came in before the layer had its `max_ahead`."""
        max_ahead = self.layer._max_ahead
        return NEVER if max_ahead is None else txn._context.clock() + max_ahead + SKEW

    def leave_out(
        self, txn: Transaction[Any], track: Track, at: int, message: Any, reason: Reason
    ) -> Literal[False]:
        on_late = self.layer._on_late
        if isinstance(on_late, str):
            # A batch that fails is tried again in halves, which meet the same message first.
            context = context_of(txn)
            place = context.origin.place_of(context.consumed(message))
            if place is None or place != self._last_raised:
                self.left_out.count(reason, track, at, for_good=True)
            self._last_raised = place
            raise DataError(self.left_out.describe(reason, track, at))
        self.left_out.count(reason, track, at)
        if on_late is not None and (result := on_late(txn, message)) is not None:
            check_ran(result, f"the on_late of {self.layer!r}")
        return False

    def live_watermark(self) -> int:
        self.end_span()
        return min([track.mark for track in self.tracks.values()], default=NEVER)

    def resume(self, before: Settings) -> Settings:
        """A longer grace must not take a watermark back, or closed windows would open again."""
        grace = before.get("grace", self.layer._grace)
        for journal, track in self.tracks.items():
            if track.from_first_layout:  # Such a row has no watermark of its own.
                floor = before.get("floors", {}).get(journal, -NEVER)
                track.mark = max(track.mark, track.newest - grace, floor)
        return {}

    def flush(self, txn: Transaction[Any]) -> None:
        self.end_span()
        self.batch = self._entered = _NO_BATCH
        for track in self.tracks.values():
            track.save(self.table)
        for others in self.others.values():
            others.save()
        self.left_out.publish()
        self.remark = self.left_out.remark(self.tracks.values(), txn._context.clock())

    @property
    def wake_at(self) -> int | None:
        return self._wake_at

    def wake(self) -> None:
        self._wake_at = -NEVER

    def is_due(self, now: int) -> bool:
        if self._wake_at is None or now < self._wake_at:
            return False
        self.batch = self._entered = _NO_BATCH
        look_at = self.survey(now)
        if (soonest := self.soonest()) is not None and soonest <= self.horizon:
            self._wake_at = -NEVER
            return True
        self._wake_at = self.rest(look_at)
        return False

    def rest(self, look_at: int | None) -> int | None:
        """Nothing is due. Returns when to wake."""
        return None if self.soonest() is None else look_at

    @property
    def reach(self) -> int:
        """Deadlines up to this have passed."""
        return self.watermark if self.horizon == NEVER and not self.ends_when_idle else self.horizon

    def idle_at(self, track: Track) -> int:
        """On the wall clock."""
        if self.layer._idle is None or self._listening_since is None:
            return NEVER
        return max(track.heard, self._listening_since) + self.layer._idle

    def survey(self, now: int) -> int | None:
        """Find how far event time has come, and return when the next journal goes idle."""
        self.watermark, self.horizon = self.live_watermark(), NEVER
        idle_times = []
        for journal, track in self.tracks.items():
            if (idle_at := self.idle_at(track)) <= now:
                if not self._has_backlog(journal):
                    continue
                idle_at = now + min(self.layer._idle or 0, _RECHECK)
            if idle_at < NEVER:
                idle_times.append(idle_at)
            self.horizon = min(self.horizon, track.mark)
        return min(idle_times, default=None)
