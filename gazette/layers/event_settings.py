"""The settings that windows and joins share: each message's time and key, and what is late."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Literal, NoReturn

from gazette.consumer.callbacks import check_plain
from gazette.consumer.timers.layer import Layer, Settings, Sources
from gazette.consumer.timers.microseconds import micros_in
from gazette.consumer.transaction import Transaction
from gazette.errors import InvalidInput
from gazette.layers.watermarks import Track
from gazette.message.values import UNFIT, checked_key

if TYPE_CHECKING:
    from gazette.message.topic import Topic

Field = str | Callable[[Any], Any]
OnLate = Callable[[Transaction[Any], Any], None] | Literal["dead_letter"]


def getter(field: Field, what: str, topic: Topic[Any] | None = None) -> Callable[[Any], Any]:
    """Faster with the `topic`, as its messages are of one kind."""
    if callable(field):
        check_plain(field, what)
        return field
    if not isinstance(field, str):
        raise InvalidInput(f"{what} must be a field name or a function")
    if topic is not None and dict not in topic.shape.classes:
        return operator.attrgetter(field)
    return lambda item: item[field] if isinstance(item, dict) else getattr(item, field)


class EventTimeSettings(Layer):
    _ordered = True

    def __init__(
        self,
        name: str,
        *,
        time: Field,
        key: Field | None,
        grace: timedelta,
        idle: timedelta | None,
        sources: Sequence[Topic[Any]] | None,
        max_ahead: timedelta | None = None,
        on_late: OnLate | None = None,
    ) -> None:
        super().__init__(name)
        self._time_of = getter(time, f"the time of {self!r}")
        self._key_of = None if key is None else getter(key, f"the key of {self!r}")
        self._grace = micros_in(grace, f"the grace of {self!r}", zero=True)
        self._idle = None if idle is None else micros_in(idle, f"the idle of {self!r}")
        self._max_ahead = None
        if max_ahead is not None:
            self._max_ahead = micros_in(max_ahead, f"the max_ahead of {self!r}", zero=True)
        if not (on_late is None or on_late == "dead_letter" or callable(on_late)):
            raise InvalidInput(f'the on_late of {self!r} must be a function or "dead_letter"')
        check_plain(on_late, f"the on_late of {self!r}")
        self._on_late: Callable[[Transaction[Any], Any], object] | str | None = on_late
        self._sources = sources
        self._time, self._key = time, key

    def _checked(self, key: object) -> Any:
        try:
            return checked_key(key)
        except (InvalidInput, *UNFIT) as error:
            raise InvalidInput(f"{key!r} cannot be a key of {self!r}: {error}") from None

    def _settings(self, sources: Sources) -> Settings:
        fields = {f"key in {t.name}": self._key_for(t) for t in sources.topics.values()}
        fields["time"] = self._time
        return {name: field for name, field in fields.items() if isinstance(field, str)}

    def _key_for(self, topic: Topic[Any]) -> object:
        if self._sources is not None and topic not in self._sources:
            return None
        return topic.key if self._key is None else self._key

    def _has_topics_keys(self, topics: Collection[Topic[Any]]) -> bool:
        return all(self._key_for(topic) in (None, topic.key) for topic in topics)

    def _track(self, journal: str, topic: Topic[Any]) -> Track:
        def no_key(message: object) -> NoReturn:
            raise InvalidInput(f"topic {topic.name} has no key, so give {self!r} a key=")

        key_of = topic.key_of if self._key is None else getter(self._key, "a key", topic)
        return Track(journal, topic, getter(self._time, "a time", topic), key_of or no_key)
