"""Finds a topic's journals, creates those that are absent, and keeps its record."""

import logging
import re
from collections.abc import Sequence
from typing import Any

from gazette.errors import Conflict, InvalidInput, NotFound, Unauthorized, Unavailable
from gazette.journal.appending import Placing
from gazette.journal.client import JournalClient
from gazette.message.partitions import Partitions
from gazette.message.record.binding import bind_writer
from gazette.message.record.document import FIRST_PARTITION, TopicRecord, record_in, with_record
from gazette.message.record.rules import Use, reconcile
from gazette.message.topic import Topic
from gazette.message.types import M
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.durations import from_seconds
from gazette.protocol.labels import (
    CONTENT_TYPE,
    PARTITIONS,
    is_being_deleted,
    label_set,
    labelled_count,
    value_of,
)
from gazette.rpc.backoff import Backoff

_log = logging.getLogger(__name__)

TOPIC_LABEL = "topic"
PARTITIONS_LABEL = PARTITIONS

_MAX_CHANGES = 128  # etcd's default limit for one transaction.
_MAX_CONFLICTS = 15  # In a row; the pauses between them come to about ten seconds.
_FRAGMENT_BYTES = 64 << 20
_REFRESH_SECONDS = 60
_FLUSH_SECONDS = 600


async def resolve_topic(
    client: JournalClient, topic: Topic[M], *, create: bool = True, use: Use | None = None
) -> Partitions[M]:
    """Bind a topic to its journals. This returns only once all of them exist.

    With a `use`, the topic is checked against its record, which is brought up to date.
    """
    journals, record = await resolve_record(client, topic, create=create, use=use)
    if record and use == "write":
        return bind_writer(topic, journals, record)
    return Partitions(topic, journals)


async def resolve_record(
    client: JournalClient, topic: Topic[Any], *, create: bool = True, use: Use | None
) -> tuple[list[str], TopicRecord | None]:
    """As resolve_topic, for a writer that holds itself to the record."""
    if topic.selector is not None:
        listed = await _select(client, topic, topic.selector)
        found = [journal.spec for journal in listed]
        record = use and _check_selected(topic, use, found)
        if use == "write" and record:
            _assume(client, topic, record, listed)
        return sorted(spec.name for spec in found), record
    names = topic.journal_names()
    labels = label_set(
        {
            TOPIC_LABEL: topic.name,
            PARTITIONS_LABEL: str(topic.partitions),
            CONTENT_TYPE: topic.framing.content_type,
        }
    )
    backoff = Backoff()
    for _ in range(_MAX_CONFLICTS + len(names) // _MAX_CHANGES):
        listed = await listed_partitions(client, topic.name)
        found = [journal.spec for journal in listed]
        check_present(topic.name, found)
        check_count(topic, found)
        check_framing(topic, found)
        present = {spec.name for spec in found}
        absent = [name for name in names if name not in present]
        if absent and not create:
            raise NotFound(
                f"topic {topic.name!r} has no journal {absent[0]} at {client.address}; "
                "publish to the topic first, or correct its name"
            )
        before = use and record_in(found)
        record, warnings = before, list[str]()
        if use:
            record, warnings = reconcile(topic, use, before, len(names), is_new=not found)
        is_done = True
        if absent:
            template = await _template(client, absent[0], labels, topic.stores, topic.replication)
            # Every creator's first batch holds part-000, so only one count can ever take effect.
            listed += (created := await _create(client, absent, template, record))
            is_done = bool(created)
        if is_done and record != before and names[0] in present:
            is_done = await save_record(client, listed[0], record, is_needed=False)
        if is_done:
            for warning in warnings:
                _log.warning("%s", warning)
            if use == "write":
                _assume(client, topic, record, listed)
            return names, record
        await backoff.wait()
    raise _contended(client, names[0])


def _assume(
    client: JournalClient,
    topic: Topic[Any],
    record: TopicRecord | None,
    listed: Sequence[pb.ListResponse.Journal],
) -> None:
    name = listed[0].spec.name.rpartition("/")[0]

    async def renew(client: JournalClient) -> None:
        again = await listed_partitions(client, name)
        check_framing(topic, found := [journal.spec for journal in again])
        now = record_in(found)
        if record and now and len(listed) > 1 and _places_otherwise(now, record):
            raise InvalidInput(
                f"topic {name!r} was made again, keyed by {now.describe_key()} with the "
                f"{now.mapping} mapping, but this program places messages by "
                f"{record.describe_key()}; declare the topic as it is now, and start it again"
            )
        for journal in again:
            if old := client.placings.get(journal.spec.name):
                new = old._replace(create_revision=journal.create_revision)
                client.placings[journal.spec.name] = new

    for journal in listed:
        # A topic that was extended by hand has labels that give less than its count.
        count = labelled_count(journal.spec) or len(listed)
        client.placings[journal.spec.name] = Placing(count, journal.create_revision, renew)


def _places_otherwise(now: TopicRecord, before: TopicRecord) -> bool:
    is_keyed = now.mapping != "random" and not now.tentative_key
    return is_keyed and (now.mapping, now.key) != (before.mapping, before.key)


async def save_record(
    client: JournalClient,
    first: pb.ListResponse.Journal,
    record: TopicRecord | None,
    *,
    is_needed: bool = True,
) -> bool:
    """False if the first journal's spec has changed since it was listed."""
    spec = with_record(first.spec, record)
    try:
        await client.apply(
            [pb.ApplyRequest.Change(expect_mod_revision=first.mod_revision, upsert=spec)]
        )
    except Conflict:
        return False
    except (Unauthorized, InvalidInput) as error:
        if is_needed:
            raise
        # To use a topic that exists takes no right to change it.
        _log.info("journal %s keeps the record that it has: %s", spec.name, error)
    return True


def record_of_whole(found: Sequence[pb.JournalSpec]) -> TopicRecord | None:
    """The record, if these are the journals of one topic and no others."""
    names = {spec.name for spec in found}
    topic = min(names, default="").removesuffix(FIRST_PARTITION)
    whole = {f"{topic}/part-{index:03}" for index in range(intended_count(found))}
    return record_in(found) if names == whole else None


def _check_selected(
    topic: Topic[Any], use: Use, found: Sequence[pb.JournalSpec]
) -> TopicRecord | None:
    """A selector of just one topic's journals is held to that topic's record, and changes none."""
    if not (before := record_of_whole(found)):
        return None
    record, warnings = reconcile(topic, use, before, len(found), is_new=False)
    for warning in warnings:
        _log.warning("%s", warning)
    return record


async def ensure_journals(
    client: JournalClient,
    names: Sequence[str],
    *,
    labels: pb.LabelSet,
    stores: Sequence[str] | None = None,
    replication: int | None = None,
    codec: pb.CompressionCodec.ValueType = pb.GZIP,
    fragment_length: int | None = None,
    retention: float = 0,
) -> None:
    """Create those of the journals that are absent. Others may be doing the same."""
    for start in range(0, len(names), _MAX_CHANGES):
        batch = set(names[start : start + _MAX_CHANGES])
        selector = pb.LabelSelector(include=label_set({"name": batch}))
        backoff = Backoff()
        for _ in range(_MAX_CONFLICTS):
            absent = sorted(batch - {journal.spec.name for journal in await client.list(selector)})
            if not absent:
                break
            template = await _template(client, absent[0], labels, stores, replication)
            template.fragment.compression_codec = codec
            template.fragment.length = fragment_length or _FRAGMENT_BYTES
            if retention:
                template.fragment.retention.CopyFrom(from_seconds(retention))
            if await _create(client, absent, template):
                break
            await backoff.wait()
        else:
            raise _contended(client, min(batch))


async def _select(
    client: JournalClient, topic: Topic[M], selector: pb.LabelSelector
) -> list[pb.ListResponse.Journal]:
    listed = await client.list(selector)
    found = [journal.spec for journal in listed]
    if not found:
        raise NotFound(f"no journal at {client.address} matches the selector {topic.name!r}")
    check_framing(topic, found)
    terms = [label.name for label in selector.include.labels]
    is_whole_topic = terms == [TOPIC_LABEL] and not selector.exclude.labels
    if is_whole_topic and len(found) < (intended := intended_count(found)):
        raise Unavailable(
            f"only {len(found)} of the {intended} journals of {topic.name!r} exist yet; "
            f"any use of the topic by its name, with partitions={intended}, creates the rest"
        )
    return listed


async def list_partitions(client: JournalClient, topic: str) -> list[pb.JournalSpec]:
    return [journal.spec for journal in await listed_partitions(client, topic)]


async def listed_partitions(client: JournalClient, topic: str) -> list[pb.ListResponse.Journal]:
    """In order. By name and not by label, so that journals made by hand count too."""
    listed = await client.list(pb.LabelSelector(include=label_set({"prefix": f"{topic}/"})))
    partition = re.compile(re.escape(topic) + r"/part-[0-9]{3,}")
    found = (journal for journal in listed if partition.fullmatch(journal.spec.name))
    return sorted(found, key=lambda journal: journal.spec.name)


def intended_count(found: Sequence[pb.JournalSpec]) -> int:
    return max([len(found), *map(labelled_count, found)])


def check_present(topic: str, found: Sequence[pb.JournalSpec]) -> None:
    if any(map(is_being_deleted, found)):
        raise Conflict(
            f"topic {topic!r} is being deleted; "
            f"if that was cut short, run `gazctl topics delete {topic}` again"
        )


def check_count(topic: Topic[M], found: Sequence[pb.JournalSpec]) -> None:
    if found and (count := intended_count(found)) != topic.partitions:
        raise InvalidInput(
            f"topic {topic.name!r} is declared with partitions={topic.partitions}, but the cluster "
            f"has it with {count}. Another count would send keys to other partitions; "
            f"use partitions={count}. For more or fewer, make a topic with another name, and give "
            "each application that keeps state by key a new name too, so that it rebuilds its state"
        )
    if strays := {spec.name for spec in found}.difference(topic.journal_names()):
        raise InvalidInput(
            f"topic {topic.name!r} is declared with partitions={topic.partitions}, but the cluster "
            f"has the journal {min(strays)}; to use the journals as they are, "
            "build the topic with Topic.from_selector"
        )


def check_framing(topic: Topic[M], found: Sequence[pb.JournalSpec]) -> None:
    for spec in found:
        content_type = value_of(spec.labels, CONTENT_TYPE)
        if content_type and content_type != topic.framing.content_type:
            raise InvalidInput(
                f"journal {spec.name} holds {content_type}, but topic {topic.name!r} is declared "
                f"as {topic.framing.content_type}; give the topic content_type={content_type!r}, "
                "or another name"
            )


async def _template(
    client: JournalClient,
    journal: str,
    labels: pb.LabelSet,
    stores: Sequence[str] | None,
    replication: int | None,
) -> pb.JournalSpec:
    if not stores or not replication:
        defaults = await client.defaults()
        stores = stores or defaults.stores
        replication = replication or defaults.replication or 3
    if not stores:
        raise InvalidInput(
            f"cannot create journal {journal} without a fragment store, as a restart of the "
            "brokers would lose it; pass stores=[...], or start them with --broker.default-store"
        )
    fragment = pb.JournalSpec.Fragment(
        length=_FRAGMENT_BYTES,
        compression_codec=pb.GZIP,
        stores=stores,
        refresh_interval=from_seconds(_REFRESH_SECONDS),
        flush_interval=from_seconds(_FLUSH_SECONDS),
    )
    return pb.JournalSpec(replication=replication, labels=labels, fragment=fragment)


async def _create(
    client: JournalClient,
    names: Sequence[str],
    template: pb.JournalSpec,
    record: TopicRecord | None = None,
) -> list[pb.ListResponse.Journal]:
    """Empty if another creator came first with one of the journals."""
    created: list[pb.ListResponse.Journal] = []
    for start in range(0, len(names), _MAX_CHANGES):
        changes = []
        for name in names[start : start + _MAX_CHANGES]:
            change = pb.ApplyRequest.Change(expect_mod_revision=0, upsert=template)
            change.upsert.name = name
            if record and name.endswith(FIRST_PARTITION):
                change.upsert.CopyFrom(with_record(change.upsert, record))
            changes.append(change)
        try:
            revision = await client.apply(changes)
        except Conflict:
            return []
        created += (
            pb.ListResponse.Journal(spec=each.upsert, create_revision=revision) for each in changes
        )
    return created


def _contended(client: JournalClient, journal: str) -> Unavailable:
    return Unavailable(
        f"the broker at {client.address} says that {journal} or a journal beside it exists, but "
        "does not list it; check that broker's connection to etcd, and the token's selector"
    )
