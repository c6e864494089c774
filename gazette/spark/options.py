"""The options of `format("gazette")` that reads and writes share, checked."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from gazette.errors import InvalidInput
from gazette.message.topic import Topic
from gazette.spark.credentials import CREDENTIAL_OPTIONS, Credentials

COMMON_OPTIONS = ("broker", "topic", "selector", *CREDENTIAL_OPTIONS)


@dataclass(frozen=True)
class Options:
    broker: str
    topic: str | None
    selector: str
    key: str | None
    partitions: int | None
    credentials: Credentials = field(default_factory=Credentials)

    @property
    def title(self) -> str:
        return f"topic {self.topic}" if self.topic else f"selector {self.selector!r}"

    def as_topic(self, partitions: int) -> Topic[Any]:
        """The topic that Client.publish would use for the same rows."""
        if self.topic is None:
            return Topic.from_selector(self.selector, dict, key=self.key)
        return Topic(self.topic, dict, partitions=partitions, key=self.key)


def parse_options(given: Mapping[str, str], known: tuple[str, ...]) -> Options:
    """Spark has put the names in lower case."""
    if unknown := sorted(set(given) - {name.lower() for name in known}):
        raise InvalidInput(f"unknown option {unknown[0]!r}; the options are {', '.join(known)}")
    for name, value in given.items():
        if not value.strip():
            raise InvalidInput(f"the option {name!r} is empty")
    if "broker" not in given:
        raise InvalidInput("give the option 'broker', such as http://localhost:8080")
    if ("topic" in given) == ("selector" in given):
        raise InvalidInput("give either the option 'topic' or the option 'selector'")

    options = Options(
        given["broker"],
        given.get("topic"),
        given.get("selector", ""),
        given.get("key"),
        _partitions(given),
        Credentials.parse(given),
    )
    options.as_topic(options.partitions or 1)  # Checks the name or the selector.
    return options


def _partitions(given: Mapping[str, str]) -> int | None:
    text = given.get("partitions")
    if text is None:
        return None
    if "selector" in given:
        raise InvalidInput("the option 'partitions' needs 'topic'; a selector creates no journals")
    if not text.isdecimal() or int(text) < 1:
        raise InvalidInput(f"the option 'partitions' must be 1 or more, not {text!r}")
    return int(text)
