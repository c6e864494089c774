"""The options of a write, checked."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gazette.errors import InvalidInput
from gazette.message.record.document import TopicRecord
from gazette.message.topic import FRAMINGS, Topic
from gazette.protocol.selectors import format_selector, parse_selector
from gazette.spark.options import (
    COMMON_OPTIONS,
    Location,
    check_names,
    parse_choice,
    parse_count,
    parse_flag,
    parse_location,
)

STREAM_OPTIONS = (
    *COMMON_OPTIONS,
    "key",
    "partitions",
    "mapping",
    "contentType",
    "messageType",
    "retireProducers",
)
BATCH_OPTIONS = (*STREAM_OPTIONS, "transactionId")

_LONGEST_ID = 1024
_SPARKS_OWN = ("checkpointlocation", "queryname")


@dataclass(frozen=True)
class WriteOptions:
    location: Location
    key: str | None
    partitions: int | None
    mapping: str | None
    uuid_field: str
    retire: bool
    transaction: str | None
    content_type: str | None = None
    message_type: str | None = None

    def topic(
        self,
        partitions: int = 1,
        key: Any = None,
        kind: Any = dict,
        content_type: str | None = None,
    ) -> Topic[Any]:
        """The topic that Client.publish would use for the same rows."""
        rules: dict[str, Any] = {
            "key": key or self.key,
            "mapping": self.mapping,
            "uuid_field": self.uuid_field,
            "content_type": content_type,
        }
        if self.location.topic is None:
            return Topic.from_selector(self.location.selector, kind, **rules)
        return Topic(self.location.topic, kind, partitions=partitions, **rules)

    def completed_by(self, record: TopicRecord, columns: Sequence[str]) -> "WriteOptions":
        """What the write leaves unsaid is as the topic has it."""
        key, mapping = self.key, self.mapping
        if key is None and record.key and set(columns).issuperset(record.key):
            key, mapping = ",".join(record.key), None
        if key and record.mapping != "random":
            mapping = mapping or record.mapping
        uuid_field = record.uuid_field if self.uuid_field == "uuid" else self.uuid_field
        return replace(self, key=key, mapping=mapping, uuid_field=uuid_field)

    def commit_journal(self, query: str = "") -> str:
        name = self.location.topic
        if name is None:
            selector = format_selector(parse_selector(self.location.selector))
            name = f"selector-{hashlib.sha256(selector.encode()).hexdigest()[:16]}"
        return f"spark-commits/{name}/{f'query-{query}' if query else 'transactions'}"


def parse_write_options(given: Mapping[str, str], *, streaming: bool) -> WriteOptions:
    given = {name: given[name] for name in given if not (streaming and name in _SPARKS_OWN)}
    check_names(given, STREAM_OPTIONS if streaming else BATCH_OPTIONS)
    if "partitions" in given and "topic" not in given:
        raise InvalidInput("the option 'partitions' needs 'topic'; a selector creates no journals")
    options = WriteOptions(
        location=parse_location(given),
        key=given.get("key"),
        partitions=parse_count(given, "partitions"),
        mapping=given["mapping"].lower() if "mapping" in given else None,
        uuid_field=given.get("uuidfield", "uuid"),
        retire=parse_flag(given, "retireProducers", True),
        transaction=given.get("transactionid"),
        content_type=given.get("contenttype")
        and parse_choice(given, "contentType", {name: name for name in FRAMINGS}, ""),
        message_type=given.get("messagetype"),
    )
    if len(options.transaction or "") > _LONGEST_ID:
        raise InvalidInput(f"the option 'transactionId' may have {_LONGEST_ID} characters at most")
    options.topic(options.partitions or 1)  # Checks the count, the mapping and the UUID field.
    return options
