"""A topic bound to its journals. It does no I/O, and threads may share it."""

import random
import reprlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, TypeVar

from gazette.errors import InvalidInput
from gazette.message.frames import FEW
from gazette.message.mappings import MappingName, Modulo, Rendezvous, key_bytes
from gazette.message.topic import Topic
from gazette.message.types import M

T = TypeVar("T")

_CACHED_KEYS = 1 << 16
_CACHED_KEY_BYTES = 128
# Other types stay out of the cache, where 1.0 and True would pass for 1.
_KEY_TYPES = frozenset((str, bytes, int))
_random = random.Random()  # Our draws must not disturb an application that seeds the module.


class Partitions(Generic[M]):
    def __init__(self, topic: Topic[M], journals: Sequence[str]) -> None:
        if not journals:
            raise InvalidInput(f"topic {topic.name!r} has no journals")
        self.topic = topic
        self.journals = sorted(journals)
        self.framing = topic.framing
        self._classes = topic.shape.classes
        self._only = self.journals[0] if len(self.journals) == 1 else None
        self.place_by(topic.key_of, topic.mapping)

    def place_by(self, key_of: Callable[[M], Any] | None, mapping: MappingName) -> None:
        """Use another key than the topic's own. Only before it is shared."""
        self._key_of = key_of
        self._mapping = (Rendezvous if mapping == "rendezvous" else Modulo)(self.journals)
        self._cache: dict[object, int] = {}

    def index_for_key(self, key_value: object) -> int:
        if type(key_value) not in _KEY_TYPES:
            return self._mapping.index(key_bytes(key_value))
        index = self._cache.get(key_value)
        if index is None:
            key = key_bytes(key_value)
            index = self._mapping.index(key)
            if len(self._cache) >= _CACHED_KEYS:
                self._cache.clear()
            if len(key) <= _CACHED_KEY_BYTES:
                self._cache[key_value] = index
        return index

    def indexes_for_keys(self, key_values: Sequence[Any]) -> list[int]:
        """index_for_key of each. Hashing them together is faster than looking them up."""
        if len(key_values) < FEW:
            return [self.index_for_key(value) for value in key_values]
        try:
            if self._only:
                "".join(key_values).encode()  # Raises unless all are text.
                return [0] * len(key_values)
            keys = list(map(str.encode, key_values))
        except (TypeError, UnicodeEncodeError):
            keys = list(map(key_bytes, key_values))
        return [0] * len(keys) if self._only else self._mapping.indexes(keys)

    def journal_for(self, message: M) -> str:
        """Raises InvalidInput for a message of another type, or with an unusable key."""
        if not isinstance(message, self._classes):
            raise self._wrong_type(message)
        key_of = self._key_of
        if key_of is None:
            return self.journals[int(_random.random() * len(self.journals))]
        try:
            key = key_of(message)
        except KeyError as error:
            raise self._no_key(error) from error
        if self._only and type(key) is str and key.isascii():
            return self._only
        return self.journals[self.index_for_key(key)]

    def check_types(self, messages: Sequence[object]) -> None:
        if not all(issubclass(kind, self._classes) for kind in set(map(type, messages))):
            raise self._wrong_type(next(m for m in messages if not isinstance(m, self._classes)))

    def encode_all(self, messages: Sequence[M]) -> dict[str, bytes]:
        """Each journal's frames, in order, without UUIDs."""
        self.check_types(messages)
        groups = self.spread(messages, messages)
        return {journal: self.framing.encode_all(group) for journal, group in groups.items()}

    def spread(
        self, messages: Sequence[M], items: Sequence[T], numbers: Sequence[int] | None = None
    ) -> dict[str, Sequence[T]]:
        """Each journal's items, in order. Item i goes where message i would, or by number i."""
        if numbers is None:
            indexes = self._indexes_for(messages)  # Which checks the keys, even for one journal.
        else:
            indexes = [number % len(self.journals) for number in numbers]
        if self._only and messages:
            return {self._only: items}
        groups: list[list[T]] = [[] for _ in self.journals]
        for index, item in zip(indexes, items, strict=True):
            groups[index].append(item)
        return {j: group for j, group in zip(self.journals, groups, strict=True) if group}

    def _indexes_for(self, messages: Sequence[M]) -> Iterable[int]:
        if self._key_of is None:
            return _random.choices(range(len(self.journals)), k=len(messages))
        try:
            return self.indexes_for_keys(list(map(self._key_of, messages)))
        except KeyError as error:
            raise self._no_key(error) from error

    def _wrong_type(self, message: object) -> InvalidInput:
        return InvalidInput(
            f"topic {self.topic.name!r} holds {self.topic.shape.name} messages, "
            f"not {type(message).__name__}: {reprlib.repr(message)}"
        )

    def _no_key(self, error: KeyError) -> InvalidInput:
        return InvalidInput(f"a message for topic {self.topic.name!r} lacks its key field {error}")
