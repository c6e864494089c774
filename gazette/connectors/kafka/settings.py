"""What users say about their Kafka, checked before anything connects."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import unquote, urlsplit

from gazette.errors import InvalidInput

_TOPIC = re.compile(r"[A-Za-z0-9._-]{1,249}")
_SECRET = re.compile(
    r"password|passphrase|secret|token$|key\.pem|private\.key|jaas|user\.info|oauthbearer\.config"
)
_EXACTNESS = "each record is delivered once only if the connector sets it"
_RESERVED = {
    **dict.fromkeys(("bootstrap.servers", "metadata.broker.list"), "use brokers="),
    "group.id": "use KafkaSource's group=",
    "auto.offset.reset": "use KafkaSource's start_from=",
    **dict.fromkeys(("error_cb", "logger"), "the connector logs for the client"),
    **dict.fromkeys(
        (
            "auto.commit.enable",
            "default.topic.config",
            "delivery.report.only.error",
            "enable.auto.commit",
            "enable.idempotence",
            "enable.partition.eof",
            "isolation.level",
            "transactional.id",
        ),
        _EXACTNESS,
    ),
}


def client_settings(
    who: str, brokers: str | Sequence[str], config: Mapping[str, Any] | None
) -> dict[str, Any]:
    if isinstance(brokers, Sequence) and not isinstance(brokers, str):
        brokers = ",".join(map(str, brokers))
    if not isinstance(brokers, str) or not brokers.strip():
        raise InvalidInput(f'{who}: brokers must be like "host:9092", or a list of such')
    if "@" in brokers:
        raise InvalidInput(f"{who}: brokers takes no credentials; give them in config=")
    if not isinstance(config, Mapping | None):
        raise InvalidInput(f"{who}: config must be a dict of librdkafka's settings")
    for name in config or ():
        if reason := _RESERVED.get(str(name).removeprefix("topic.")):
            raise InvalidInput(f"{who}: config cannot set {name!r}; {reason}")
    return {**(config or {}), "bootstrap.servers": brokers}


def check_topic(who: str, argument: str, name: object) -> None:
    if not isinstance(name, str) or not _TOPIC.fullmatch(name):
        raise InvalidInput(
            f"{who}: {argument} must be the name of one Kafka topic, which is 1 to 249 ASCII "
            f"letters, digits or any of ._- but is {name!r}"
        )


def accepted_losses(who: str, given: Mapping[int, int] | None) -> dict[int, int]:
    if given is not None and not (
        isinstance(given, Mapping) and all(type(n) is int for pair in given.items() for n in pair)
    ):
        raise InvalidInput(f"{who}: accept_loss must be as an error gave it, such as {{0: 120}}")
    return dict(given or {})


def secrets_in(settings: Mapping[str, Any]) -> Iterator[str]:
    for name, value in settings.items():
        if not (value and isinstance(value, str)):
            continue
        if _SECRET.search(name):
            yield value
        elif name == "url":
            for password in filter(None, (urlsplit(url).password for url in value.split(","))):
                yield from (password, unquote(password))
