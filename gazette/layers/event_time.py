"""How a window or a join takes a message in, and moves its journal's watermark."""

from __future__ import annotations

from datetime import UTC, datetime
from functools import partial
from typing import Any, cast

from gazette.consumer.transaction import Transaction, context_of
from gazette.layers.event_settings import EventTimeSettings
from gazette.layers.event_work import EventTimeWork
from gazette.layers.watermarks import EPOCH, LATEST, MICROSECOND, event_time


class EventTimeLayer(EventTimeSettings):
    def add(self, txn: Transaction[Any], message: Any) -> bool:
        """Take a message of the source being consumed. False if it is left out."""
        # Every message comes this way, so the common cases make no call that they can avoid.
        context = txn._context
        work: EventTimeWork | None = context.scheduler.works.get(self)
        if work is None or context.batch is not work.batch:
            work = cast(EventTimeWork, context.scheduler.of(self))
            if context.defer is not None:
                return context.defer(self.add, message)  # type: ignore[no-any-return]
            work.admit(context_of(txn), message)
        track = work.track
        time_of, key_of = track.time_of, track.key_of  # Or Python looks for methods first.
        try:
            time, key = time_of(message), key_of(message)
        except AttributeError:
            if not isinstance(message, dict):
                raise
            time, key = self._time_of(message), work.own((self._key_of or key_of)(message))
        if type(key) is not int and type(key) is not str:
            key = self._checked(key)
        kind = type(time)
        if kind is datetime and time.tzinfo is not UTC:
            kind = object
        if (span := work.span) is not None:
            if kind is span.kind and span.first <= time <= span.last and not work.undo.active:
                states, combine = span.states, span.combine
                if (state := states.get(key)) is None and span.find is not None:
                    state = span.find(key)
                states[key] = combine(state, message, span.micros and span.micros(time))
                if time > span.newest:
                    span.newest = time
                return True
            work.end_span()
        if kind is float and 0.0 <= time < 2e11:
            at = (time * 1e6).__round__()
        elif kind is int and 0 <= time < 200_000_000_000:
            at = time * 1_000_000
        elif kind is not datetime or not 0 <= (at := (time - EPOCH) // MICROSECOND) <= LATEST:
            at = event_time(time, self)
        if at > track.limit and work.is_ahead(track, at, context.clock()):
            return work.leave_out(txn, track, at, message, "ahead")
        if not work.take(txn, track, key, at, message):
            return work.leave_out(txn, track, at, message, "late")
        if at > track.newest:
            if work.undo.active:
                work.undo.add(partial(track.go_back, track.newest, track.mark))
            track.newest = at
            if (mark := at - self._grace) > track.mark:
                track.mark = mark
        if work.has_spans and not work.undo.active:
            work.begin_span(kind, time, at)
        return True
