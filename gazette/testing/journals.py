"""Journals in memory, and applications wired to them."""

import sys
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from gazette.consumer.dead_letters.records import DeadLetter, Redrive
from gazette.consumer.loading import Loaded
from gazette.consumer.lookups import topics_of
from gazette.consumer.setup.wiring import AnyApplication, Wiring
from gazette.errors import InvalidInput
from gazette.message.catalog import TOPIC_LABEL
from gazette.message.framing.base import Framing, Invalid
from gazette.message.partitions import Partitions
from gazette.message.sequencing.sequencer import Replay, Sequencer
from gazette.message.topic import Topic
from gazette.protocol.broker_pb2 import LabelSelector
from gazette.protocol.labels import CONTENT_TYPE, label_set
from gazette.protocol.selectors import matches, rewrite_prefix
from gazette.protocol.validation import strip_meta


class Journals(defaultdict[str, bytearray]):
    def __init__(self) -> None:
        super().__init__(bytearray)

    def append(self, batches: dict[str, bytes]) -> None:
        for journal, data in batches.items():
            self[journal] += data

    def replay(self, wanted: Replay) -> tuple[int, bytes]:
        return wanted.begin, bytes(self[strip_meta(wanted.journal)][wanted.begin : wanted.end])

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
    return wire_together([Loaded(application, factory)])[0]


def wire_together(loaded: Sequence[Loaded]) -> list[Wiring]:
    """Topics with one name have the same journals, in whichever application they appear."""
    applications = [each.application for each in loaded]
    topics = [topic for each in applications for topic in (*each.sources, *each.outputs)]
    topics += [topic for each in applications for topic in topics_of(each).values()]
    journals_by_name: dict[str, list[str]] = {}

    def find(topic: Topic[Any], application: type[AnyApplication]) -> list[str]:
        if topic.selector is None:
            return topic.journal_names()
        written = (t for other in applications if other is not application for t in other.outputs)
        # Unless another application writes them, it has as many journals as its fellow sources.
        usual = max([1, *(source.partitions for source in application.sources)])
        stem = f"selected-{list(dict.fromkeys(topics)).index(topic)}"
        made_up = [f"{stem}/part-{index:03}" for index in range(usual)]
        return _selected(topic.selector, written) or made_up

    def bind(topic: Topic[Any], application: type[AnyApplication]) -> Partitions[Any]:
        journals = journals_by_name.setdefault(topic.name, find(topic, application))
        if topic.partitions not in (0, len(journals)):
            raise InvalidInput(
                f"topic {topic.name!r} is declared with both {len(journals)} and "
                f"{topic.partitions} partitions; define it once, and import it"
            )
        is_random = topic.key is None and topic in application.outputs and len(loaded) > 1
        return (_SpreadByContent if is_random else Partitions)(topic, journals)

    def wire(application: type[AnyApplication], factory: Callable[[], Any] | None) -> Wiring:
        lettering = application.dead_letters
        return Wiring(
            application,
            factory or application,
            [bind(topic, application) for topic in application.sources],
            {topic: bind(topic, application) for topic in application.outputs},
            bind(DeadLetter.topic(application.name), application) if lettering else None,
            bind(Redrive.topic(application.name), application) if lettering else None,
            lookups={name: bind(t, application) for name, t in topics_of(application).items()},
        )

    return [wire(*each) for each in loaded]


def _selected(selector: LabelSelector, topics: Iterable[Topic[Any]]) -> list[str]:
    """By the names and labels that their journals would have on a cluster."""
    selector = rewrite_prefix(selector)
    labelled = {
        journal: {"name": journal, TOPIC_LABEL: t.name, CONTENT_TYPE: t.framing.content_type}
        for t in topics
        for journal in t.journal_names()
    }
    return [name for name, labels in labelled.items() if matches(selector, label_set(labels))]


class _SpreadByContent(Partitions[Any]):
    """A topic without a key, whose reader must get the same input in every run of a crash check."""

    def journal_for(self, message: Any) -> str:
        self.check_types([message])
        return self.journals[zlib.crc32(self.framing.encode(message)) % len(self.journals)]

    def _indexes_for(self, messages: Sequence[Any]) -> Iterable[int]:
        return [self.journals.index(self.journal_for(message)) for message in messages]
