"""The options of `format("gazette")` that reads and writes share, checked.

Spark has put the names of the given options in lower case.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar

from gazette.errors import InvalidInput
from gazette.message.topic import Topic
from gazette.spark.credentials import CREDENTIAL_OPTIONS, Credentials

T = TypeVar("T")

COMMON_OPTIONS = ("broker", "topic", "selector", "uuidField", *CREDENTIAL_OPTIONS)


@dataclass(frozen=True)
class Location:
    """Which journals, and how to reach them."""

    broker: str
    topic: str | None
    selector: str
    credentials: Credentials
    paths: tuple[str, ...] = ()  # Of the stores, for a read that has no broker.

    @property
    def title(self) -> str:
        return f"topic {self.topic}" if self.topic else f"selector {self.selector!r}"


def check_names(given: Mapping[str, str], known: tuple[str, ...]) -> None:
    if unknown := sorted(set(given) - {name.lower() for name in known}):
        raise InvalidInput(f"unknown option {unknown[0]!r}; the options are {', '.join(known)}")
    for name, value in given.items():
        if not value.strip():
            raise InvalidInput(f"the option {name!r} is empty")


def parse_location(given: Mapping[str, str], paths: tuple[str, ...] = ()) -> Location:
    if "broker" not in given and not paths:
        raise InvalidInput("give the option 'broker', such as http://localhost:8080")
    if ("topic" in given) == ("selector" in given):
        raise InvalidInput("give either the option 'topic' or the option 'selector'")
    # Building a Topic checks the name or the selector.
    if "topic" in given:
        Topic(given["topic"], dict)
    else:
        Topic.from_selector(given["selector"], dict)
    topic, selector = given.get("topic"), given.get("selector", "")
    return Location(given.get("broker", ""), topic, selector, Credentials.parse(given), paths)


def parse_choice(given: Mapping[str, str], name: str, choices: Mapping[str, T], default: str) -> T:
    text = given.get(name.lower(), default)
    if text.lower() not in choices:
        raise InvalidInput(f"the option {name!r} must be one of {', '.join(choices)}, not {text!r}")
    return choices[text.lower()]


def parse_flag(given: Mapping[str, str], name: str, default: bool) -> bool:
    return parse_choice(given, name, {"true": True, "false": False}, str(default))


def parse_count(given: Mapping[str, str], name: str) -> int | None:
    text = given.get(name.lower())
    if text is not None and not (text.isdecimal() and 1 <= int(text) < 2**63):
        raise InvalidInput(f"the option {name!r} must be 1 or more, not {text!r}")
    return None if text is None else int(text)
