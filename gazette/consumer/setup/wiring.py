"""An application joined to the journals of its topics."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gazette.consumer.application import Application
from gazette.consumer.dead_letters.records import DeadLetter, Redrive
from gazette.consumer.lookups import Lookups, resolve_lookups
from gazette.consumer.txn.feed import Fed
from gazette.errors import InvalidInput
from gazette.journal.client import JournalClient
from gazette.message.catalog import resolve_topic
from gazette.message.partitions import Partitions
from gazette.message.topic import Topic
from gazette.protocol.validation import strip_meta

AnyApplication = Application[Any, Any]


@dataclass(frozen=True)
class Wiring:
    application: type[AnyApplication]
    factory: Callable[[], AnyApplication]
    sources: Sequence[Partitions[Any]]
    outputs: Mapping[Topic[Any], Partitions[Any]]
    dead_letters: Partitions[DeadLetter] | None = None
    redrives: Partitions[Redrive] | None = None
    """Every shard reads it beside the sources of its spec, so a hand-written spec does too."""
    source_of: Callable[[str], str | None] = lambda journal: None
    """Names the selector of a journal that was not in it when the topics were found."""
    on_state: Callable[[], object] = lambda: None
    """A primary calls it from its thread, once it is seen to hold state."""
    lookups: Lookups = field(default_factory=dict)
    """Every shard reads all of these too."""

    def __post_init__(self) -> None:
        for first, other in itertools.combinations(self.sources, 2):
            # Selectors grow one journal at a time, so their counts are checked as they are dealt.
            fixed = first.topic.selector is None and other.topic.selector is None
            if fixed and len(other.journals) != len(first.journals):
                difference = f"{len(first.journals)} and {len(other.journals)} partitions"
            elif other.topic.mapping != first.topic.mapping:
                difference = "different mappings"
            elif set(other.journals) & set(first.journals):
                difference = "journals in common"
            else:
                continue
            raise unlike_sources(self.application.name, first.topic, other.topic, difference)

    @property
    def matches(self) -> dict[Topic[Any], Sequence[str]]:
        return {source.topic: source.journals for source in self.sources}

    @property
    def has_selector(self) -> bool:
        return any(source.topic.selector is not None for source in self.sources)

    @property
    def first_journal(self) -> str:
        """Of its input, or of its output if that comes from outside."""
        return [*self.sources, *self.outputs.values()][0].journals[0]

    @property
    def shard_count(self) -> int:
        if issubclass(self.application, Fed):
            return self.application._shard_count
        return len(self.sources[0].journals)

    def journals_of_shard(self, index: int) -> list[str]:
        return sorted(source.journals[index] for source in self.sources)

    def topic_for(self, journal: str) -> Topic[Any]:
        name = strip_meta(journal)
        for source in self.sources:
            if name in source.journals:
                return source.topic
        for source in self.sources:
            if source.topic.name == self.source_of(name):
                return source.topic
        # A hand-written spec may name any journal, if there is only one type that it could hold.
        if len(self.sources) == 1:
            return self.sources[0].topic
        raise InvalidInput(
            f"journal {journal} is in none of the sources of {self.application.name}, so its "
            "message type is unknown; add its topic to the sources, or remove it from the shard"
        )


def unlike_sources(
    application: str, first: Topic[Any], other: Topic[Any], difference: str
) -> InvalidInput:
    return InvalidInput(
        f"the sources {first.name} and {other.name} of {application} have {difference}; shard i "
        "reads partition i of each, so a key must map alike in both, to separate journals"
    )


async def wire(
    client: JournalClient,
    application: type[AnyApplication],
    factory: Callable[[], AnyApplication] | None = None,
) -> Wiring:
    """Find the application's topics, creating those that are absent."""
    sources = [await resolve_topic(client, each, use="consume") for each in application.sources]
    outputs = {each: await resolve_topic(client, each, use="write") for each in application.outputs}
    letters = redrives = None
    if application.dead_letters:
        letters = await resolve_topic(client, DeadLetter.topic(application.name))
        redrives = await resolve_topic(client, Redrive.topic(application.name))
    lookups = await resolve_lookups(client, application)
    return Wiring(
        application, factory or application, sources, outputs, letters, redrives, lookups=lookups
    )
