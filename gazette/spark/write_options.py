"""The options of a write, checked."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

from gazette.errors import InvalidInput
from gazette.message.mappings import MappingName
from gazette.message.topic import Topic
from gazette.protocol.selectors import format_selector, parse_selector
from gazette.spark.options import COMMON_OPTIONS, Options, parse_options

STREAM_OPTIONS = (*COMMON_OPTIONS, "key", "partitions", "mapping", "uuidField", "retireProducers")
BATCH_OPTIONS = (*STREAM_OPTIONS, "transactionId")

_LONGEST_ID = 1024
_SPARKS_OWN = ("checkpointlocation", "queryname")


@dataclass(frozen=True)
class WriteOptions:
    target: Options
    mapping: str | None
    uuid_field: str
    retire: bool
    transaction: str | None

    def topic(self) -> Topic[Any]:
        """Maps and frames rows as Client.publish would, given the target's journals."""
        return Topic(
            self.target.topic or "selected",
            dict,
            key=self.target.key,
            mapping=cast(MappingName | None, self.mapping),
            uuid_field=self.uuid_field,
        )

    def commit_journal(self, query: str = "") -> str:
        name = self.target.topic
        if name is None:
            selector = format_selector(parse_selector(self.target.selector))
            name = f"selector-{hashlib.sha256(selector.encode()).hexdigest()[:16]}"
        return f"spark-commits/{name}/{f'query-{query}' if query else 'transactions'}"


def parse_write_options(given: Mapping[str, str], *, streaming: bool) -> WriteOptions:
    given = {name: given[name] for name in given if not (streaming and name in _SPARKS_OWN)}
    target = parse_options(given, STREAM_OPTIONS if streaming else BATCH_OPTIONS)
    retire = given.get("retireproducers", "true").lower()
    if retire not in ("true", "false"):
        raise InvalidInput(f"the option 'retireProducers' must be true or false, not {retire!r}")
    transaction = given.get("transactionid")
    if transaction is not None and len(transaction) > _LONGEST_ID:
        raise InvalidInput(f"the option 'transactionId' may have {_LONGEST_ID} characters at most")
    mapping = given["mapping"].lower() if "mapping" in given else None
    options = WriteOptions(
        target, mapping, given.get("uuidfield", "uuid"), retire == "true", transaction
    )
    options.topic()  # Checks the mapping and the UUID field.
    return options
