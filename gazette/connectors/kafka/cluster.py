"""Makes one term's clients, and asks Kafka about topics."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent import futures
from typing import Any, TypeVar

from confluent_kafka import (
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AdminClient,
    ConfigResource,
    OffsetSpec,
    TopicDescription,
)

from gazette.errors import Fenced, InvalidInput, Unavailable

_log = logging.getLogger(__name__)

T = TypeVar("T")

EARLIEST = OffsetSpec.earliest()  # type: ignore[no-untyped-call]
LATEST = OffsetSpec.latest()  # type: ignore[no-untyped-call]

REQUEST_SECONDS = 10.0
_QUIET_SECONDS = 10.0
_DEFAULTS = {
    "client.id": "gazette",
    "allow.auto.create.topics": False,
    "reconnect.backoff.max.ms": 1000,
}
_FENCED = ("_FENCED", "PRODUCER_FENCED", "INVALID_PRODUCER_EPOCH")


class _Listener:
    """Apart from the clients, which a cycle would keep connected until it was collected."""

    def __init__(self, scrub: Callable[[str], str]) -> None:
        self._scrub = scrub
        self._quiet_until: dict[str, float] = {}
        self.trouble: KafkaError | None = None

    def note(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:  # Which does not say why.
            self.trouble = error

    def log(self, level: int, form: str, facility: str, *rest: object) -> None:
        if facility == "TXNERR":
            self.trouble = KafkaError(KafkaError._STATE, str(rest[-1]))
        # Every client gets all of the user's settings, and would warn of those meant for another.
        if facility == "CONFWARN":
            return
        if level > logging.DEBUG:  # In an outage, each attempt to connect has a line.
            if time.monotonic() < self._quiet_until.get(facility, 0):
                return
            self._quiet_until[facility] = time.monotonic() + _QUIET_SECONDS
        _log.log(level, "%s", self._scrub(form % (facility, *rest)))


class Cluster:
    def __init__(self, settings: Mapping[str, Any], scrub: Callable[[str], str]) -> None:
        self.where = f"Kafka at {settings['bootstrap.servers']}"
        self._settings = settings
        self._scrub = scrub
        self._listener = _Listener(scrub)
        self.admin = self.client(AdminClient, {})

    def client(self, kind: Callable[[dict[str, Any]], T], defaults: Mapping[str, Any]) -> T:
        hooks = {"error_cb": self._listener.note, "logger": self._listener}
        try:
            return kind({**_DEFAULTS, **defaults, **self._settings, **hooks})
        except KafkaException as error:
            reason = self._scrub(error.args[0].str())
        raise InvalidInput(f"the config for {self.where} is refused: {reason}")

    def close(self) -> None:
        """Ends its own connections. The clients that it has made work on."""
        vars(self).pop("admin", None)

    @contextlib.contextmanager
    def trying_to(self, action: str) -> Iterator[None]:
        """Most of what Kafka refuses can be mended there, while the connector waits."""
        try:
            yield
            return
        except KafkaException as raised:
            error: KafkaError = raised.args[0]
        cause = error.str()
        if error.code() < 0 and (trouble := self._listener.trouble) and trouble.str() != cause:
            cause += f"; before that: {trouble.str()}"
        kind = Fenced if error.name() in _FENCED else Unavailable
        raise kind(self._scrub(f"cannot {action} in {self.where}: {cause}"))

    def answer(self, future: "futures.Future[T]") -> T:
        deadline = time.monotonic() + 2 * REQUEST_SECONDS
        while futures.wait([future], 0.05).not_done and time.monotonic() < deadline:
            self.admin.poll(0)
            trouble = self._listener.trouble
            if trouble is not None and trouble.code() == KafkaError._AUTHENTICATION:
                raise KafkaException(trouble)
        self.admin.poll(0)
        if not future.done():
            raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
        result = future.result()
        self._listener.trouble = None
        return result

    def ask_about(self, topic: str) -> "futures.Future[TopicDescription]":
        asked = TopicCollection([topic])
        return self.admin.describe_topics(asked, request_timeout=REQUEST_SECONDS)[topic]

    def find(
        self, topic: str, asked: "futures.Future[TopicDescription] | None" = None
    ) -> TopicDescription | None:
        with self.trying_to(f"look up topic {topic!r}"):
            try:
                return self.answer(asked or self.ask_about(topic))
            except KafkaException as error:
                if error.args[0].code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
                    raise
        return None

    def describe(
        self, topic: str, asked: "futures.Future[TopicDescription] | None" = None
    ) -> TopicDescription:
        if (found := self.find(topic, asked)) is None:
            raise Unavailable(f"{self.where} has no topic {topic!r}; create it, or mend the name")
        return found

    def setting(self, topic: str, name: str) -> str:
        resource = ConfigResource(ConfigResource.Type.TOPIC, topic)
        with self.trying_to(f"read the settings of topic {topic!r}"):
            asked = self.admin.describe_configs([resource], request_timeout=REQUEST_SECONDS)
            return str(self.answer(asked[resource])[name].value)

    def offsets(
        self, topic: str, partitions: Iterable[int], which: OffsetSpec, *, committed: bool = False
    ) -> dict[int, int]:
        if not (wanted := {TopicPartition(topic, number): which for number in partitions}):
            return {}
        level = IsolationLevel.READ_COMMITTED if committed else IsolationLevel.READ_UNCOMMITTED
        with self.trying_to(f"list the offsets of topic {topic!r}"):
            asked = self.admin.list_offsets(
                wanted, isolation_level=level, request_timeout=REQUEST_SECONDS
            )
            return {each.partition: self.answer(future).offset for each, future in asked.items()}
