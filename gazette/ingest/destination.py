"""The topic that a load goes to, which is created or changed only once there is work for it."""

import asyncio
import logging
import time
from typing import Any, NamedTuple

from msgspec.structs import replace

from gazette.errors import InvalidInput, NotFound, Unavailable
from gazette.ingest.ledger import Entry, Ledger, unfinished
from gazette.ingest.placing import Placer
from gazette.ingest.writes import Write
from gazette.journal.client import JournalClient
from gazette.message.catalog import (
    check_count,
    check_present,
    intended_count,
    listed_partitions,
    resolve_record,
    save_record,
)
from gazette.message.record.document import Schema, TopicRecord, record_in, within_limits
from gazette.message.record.rules import reconcile, with_schema
from gazette.message.record.schemas import INFERRED, fields_of
from gazette.message.topic import Topic
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.labels import CONTENT_TYPE, JSON_LINES, value_of

_log = logging.getLogger(__name__)

_COMMIT_SECONDS = 15  # A load that is alive has sent its ACKs by then.
_POLL_SECONDS = 0.25


class Wish(NamedTuple):
    """What a user says of the topic. Any of it that the topic has already must agree."""

    topic: str
    key: tuple[str, ...] = ()
    partitions: int | None = None
    uuid_field: str | None = None


class Destination:
    def __init__(self, wish: Wish, listed: list[pb.ListResponse.Journal]) -> None:
        self.exists = bool(listed)
        self._listed = listed
        specs = [journal.spec for journal in listed]
        check_present(wish.topic, specs)
        self._before = self._record = before = record_in(specs)
        self._topic = topic = _declared(wish, intended_count(specs), before)
        check_count(topic, specs)
        if 0 < len(specs) < topic.partitions:
            raise Unavailable(f"topic {topic.name!r} is still being created, or has lost a journal")
        self._warnings: list[str] = []
        # Only with one partition does a wish without a key say that none is needed.
        is_declared = wish.key or not specs or (wish.partitions == 1 and not before)
        if is_declared and not (before and before.key_function):
            outcome = reconcile(topic, "write", before, topic.partitions, is_new=not specs)
            self._record, self._warnings = outcome
        content_type = (value_of(specs[0].labels, CONTENT_TYPE) if specs else "") or JSON_LINES
        self.placer = Placer(topic.name, topic.journal_names(), content_type, self._record)

    @classmethod
    async def find(cls, client: JournalClient, wish: Wish) -> "Destination":
        listed = await listed_partitions(client, wish.topic)
        if not listed and not wish.key and wish.partitions is None:
            raise NotFound(
                f"there is no topic {wish.topic!r} at {client.address}; "
                "--key FIELD or --partitions N creates it"
            )
        return cls(wish, listed)

    async def open(self, client: JournalClient, name: str, content: str) -> Write:
        if not self.exists:
            _, record = await resolve_record(client, self._topic, use="write")
            if record != self._record:
                raise Unavailable(f"another program has just created {self._topic.name}; try again")
            self._before, self._listed = record, await listed_partitions(client, self._topic.name)
        journals, framing = self.placer.journals, self.placer.framing
        return Write(client, self._ledger(client), journals, framing, name, content)

    async def earlier_loads(self, client: JournalClient) -> list[Entry]:
        return await self._ledger(client).entries() if self.exists else []

    async def add_receipt(self, client: JournalClient, entry: Entry) -> None:
        await self._ledger(client).add_receipt(entry)

    async def finish(self, client: JournalClient, suspects: list[Entry]) -> list[Entry]:
        """Commit in every partition those loads that were cut short, and return them."""
        newest = max(entry.at for entry in suspects)
        deadline = time.monotonic() + min(newest - time.time(), 0) + _COMMIT_SECONDS
        while suspects and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_SECONDS)
            suspects = [e for e in unfinished(await self.earlier_loads(client)) if e in suspects]
        for entry in suspects:
            write = await self.open(client, "", entry.content)
            write.entry = entry
            await write.commit(entry.records)
            await self.add_receipt(client, entry)
        return suspects

    def _ledger(self, client: JournalClient) -> Ledger:
        return Ledger(client, self._topic.name, self._listed[0], "loads", has_receipts=True)

    async def save_key(self, client: JournalClient) -> None:
        if self._record != self._before:
            if not await save_record(client, self._listed[0], self._record, is_needed=False):
                raise Unavailable(f"topic {self._topic.name} has just changed; try again")
            for warning in self._warnings:
                _log.warning("%s", warning)

    async def suggest(self, client: JournalClient, inferred: Schema) -> None:
        """Later files get the same types, until a program declares one."""
        listed = await listed_partitions(client, self._topic.name)
        record = record_in(journal.spec for journal in listed)
        if record and not record.versions:
            record = within_limits(replace(with_schema(record, inferred), tentative_schema=True))
            await save_record(client, listed[0], record, is_needed=False)


def _declared(wish: Wish, count: int, record: TopicRecord | None) -> Topic[Any]:
    if record and record.schema and not record.schema.get(INFERRED):
        fields = fields_of(record.schema)
        for name in set(wish.key).difference(fields):
            raise InvalidInput(f"the key {name!r} is none of the fields {', '.join(fields)}")
    if record and wish.uuid_field not in (None, record.uuid_field):
        raise InvalidInput(f"topic {wish.topic!r} has its UUIDs in {record.uuid_field!r} for good")
    is_keyed = wish.key and record and record.mapping != "random"
    return Topic(
        wish.topic,
        dict,
        partitions=(count or 1) if wish.partitions is None else wish.partitions,
        key=wish.key if len(wish.key) > 1 else next(iter(wish.key), None),
        mapping=record.mapping if record and is_keyed else None,
        uuid_field=wish.uuid_field or (record.uuid_field if record else "uuid"),
    )
