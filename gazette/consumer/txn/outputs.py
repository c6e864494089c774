"""Collects what a shard's transactions publish."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from gazette.consumer.txn.producers import Producers
from gazette.errors import InvalidInput
from gazette.message.framing.base import Framing
from gazette.message.partitions import Partitions
from gazette.message.publisher import Mark, Publisher
from gazette.message.topic import Topic

M = TypeVar("M")

Send = Callable[[dict[str, bytes]], None]
"""Queues bytes for journals, in order, and blocks while the queues are full."""

Encoded = tuple[str, Framing, bytes]
"""A journal, its framing, and a message without a UUID."""

MAX_BUFFERED_BYTES = 4 << 20


class Outputs:
    """Messages leave as pending ones; only the ACKs of `finish` make readers accept them."""

    def __init__(self, topics: Mapping[Topic[Any], Partitions[Any]], send: Send) -> None:
        self._topics = topics
        self._send = send
        self._producers = Producers()
        self.publisher = Publisher(transactional=True, producer_of=self._producers.of)
        self.acks: dict[str, bytes] = {}
        """What commits the transaction that finished last, for each of its journals."""
        self._mark: Mark | None = None  # Set while what is added may have to be taken back.

    def begin(self, unix_nanos: int) -> None:
        self.publisher.update_clock(unix_nanos)

    def add(self, topic: Topic[M], message: M) -> None:
        try:
            partitions = self._topics[topic]
        except KeyError:
            raise _not_an_output(topic) from None
        self.publisher.add(partitions, message)
        if self.publisher.pending_bytes > MAX_BUFFERED_BYTES and self._mark is None:
            self.flush()

    def encode(self, topic: Topic[M], message: M) -> Encoded:
        """For `add_encoded`. It changes nothing, so another thread may call it."""
        if (partitions := self._topics.get(topic)) is None:
            raise _not_an_output(topic)
        journal, framing = partitions.journal_for(message), partitions.framing
        return journal, framing, framing.encode(message)

    def add_encoded(self, messages: Iterable[Encoded]) -> None:
        for journal, framing, frame in messages:
            self.publisher.add_frames(journal, framing, frame)
            self._flush_if_full()

    def add_to(self, partitions: Partitions[M], message: M) -> None:
        """For the framework's own topics, which are not among the application's outputs."""
        self.publisher.add(partitions, message)
        self._flush_if_full()

    def hold(self) -> None:
        """Send nothing until `release`, so that `roll_back` can drop what is added meanwhile."""
        self._mark = self.publisher.mark()

    def keep(self, pending_bytes: int) -> None:
        """While held, spare from `roll_back` what was added until the publisher had so much."""
        assert self._mark is not None
        self._mark = Mark(self._mark.takes, pending_bytes)

    def roll_back(self) -> None:
        assert self._mark is not None
        self.publisher.roll_back(self._mark)

    def release(self) -> None:
        self._mark = None
        self._flush_if_full()

    def _flush_if_full(self) -> None:
        if self.publisher.pending_bytes > MAX_BUFFERED_BYTES:
            self.flush()

    def flush(self) -> None:
        if self.publisher.pending_bytes:
            self._send(self.publisher.take())

    def finish(self, retried: Iterable[str]) -> dict[str, bytes]:
        """Send the rest, set `acks`, and return the checkpoint's ACK intents."""
        self.flush()
        self.acks = self.publisher.ack_intents()
        return self._producers.end_transaction(self.acks, retried)


def _not_an_output(topic: Topic[Any]) -> InvalidInput:
    return InvalidInput(f"cannot publish to {topic!r}: add that topic to the application's outputs")
