"""Journals in memory, and an application wired to them."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from gazette.consumer.dead_letters.records import DeadLetter, Redrive
from gazette.consumer.setup.wiring import AnyApplication, Wiring
from gazette.message.framing.base import Framing, Invalid
from gazette.message.partitions import Partitions
from gazette.message.sequencer import Replay, Sequencer
from gazette.message.topic import Topic


class Journals(defaultdict[str, bytearray]):
    def __init__(self) -> None:
        super().__init__(bytearray)

    def append(self, batches: dict[str, bytes]) -> None:
        for journal, data in batches.items():
            self[journal] += data

    def replay(self, wanted: Replay) -> tuple[int, bytes]:
        return wanted.begin, bytes(self[wanted.journal][wanted.begin : wanted.end])

    def committed(self, journal: str, framing: Framing) -> Iterator[Any]:
        """The messages that a real reader would be given."""
        sequencer = Sequencer({journal: framing}, ring_bytes=sys.maxsize)
        sequencer.feed(journal, 0, bytes(self[journal]))
        for piece in iter(sequencer.next, None):
            assert not isinstance(piece, Replay)  # No pending message leaves so large a ring.
            for decoded in framing.decode(piece):
                if isinstance(decoded, Invalid):
                    raise decoded.error
                yield from decoded.messages


def wire_in_memory(
    application: type[AnyApplication], factory: Callable[[], AnyApplication] | None
) -> Wiring:
    topics = list(dict.fromkeys([*application.sources, *application.outputs]))
    # A topic from a selector has as many partitions as the cluster has journals for it.
    usual = max(1, *(topic.partitions for topic in application.sources))

    def bind(topic: Topic[Any]) -> Partitions[Any]:
        if topic.partitions:
            return Partitions(topic, topic.journal_names())
        stem = f"selected-{topics.index(topic)}"
        return Partitions(topic, [f"{stem}/part-{index:03}" for index in range(usual)])

    lettering = application.dead_letters
    return Wiring(
        application,
        factory or application,
        [bind(topic) for topic in application.sources],
        {topic: bind(topic) for topic in application.outputs},
        bind(DeadLetter.topic(application.name)) if lettering else None,
        bind(Redrive.topic(application.name)) if lettering else None,
    )
