"""Finds a topic's journals, and creates those that are absent. It never alters one."""

import re
from collections.abc import Sequence

from gazette.errors import Conflict, InvalidInput, NotFound, Unavailable
from gazette.journal.client import JournalClient
from gazette.message.partitions import Partitions
from gazette.message.topic import Topic
from gazette.message.types import M
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.durations import from_seconds
from gazette.protocol.labels import CONTENT_TYPE, label_set, value_of
from gazette.rpc.backoff import Backoff

TOPIC_LABEL = "topic"
# The count that the topic's creator intended. It tells a half-made topic from a smaller one.
PARTITIONS_LABEL = "gazette-streams/partitions"

_MAX_CHANGES = 128  # etcd's default limit for one transaction.
_MAX_CONFLICTS = 15  # In a row; the pauses between them come to about ten seconds.
_FRAGMENT_BYTES = 64 << 20
_REFRESH_SECONDS = 60
_FLUSH_SECONDS = 600


async def resolve_topic(
    client: JournalClient, topic: Topic[M], *, create: bool = True
) -> Partitions[M]:
    """Bind a topic to its journals. This returns only once all of them exist."""
    if topic.selector is not None:
        return await _resolve_selector(client, topic, topic.selector)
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
        found = await list_partitions(client, topic.name)
        _check_count(topic, found)
        check_framing(topic, found)
        present = {spec.name for spec in found}
        absent = [name for name in names if name not in present]
        if not absent:
            return Partitions(topic, names)
        if not create:
            raise NotFound(
                f"topic {topic.name!r} has no journal {absent[0]} at {client.address}; "
                "publish to the topic first, or correct its name"
            )
        template = await _template(client, absent[0], labels, topic.stores, topic.replication)
        # Every creator's first batch holds part-000, so only one count can ever take effect.
        if await _create(client, absent, template):
            return Partitions(topic, names)
        await backoff.wait()
    raise _contended(client, names[0])


async def ensure_journals(
    client: JournalClient,
    names: Sequence[str],
    *,
    labels: pb.LabelSet,
    stores: Sequence[str] | None = None,
    replication: int | None = None,
    codec: pb.CompressionCodec.ValueType = pb.GZIP,
    fragment_length: int | None = None,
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
            if await _create(client, absent, template):
                break
            await backoff.wait()
        else:
            raise _contended(client, min(batch))


async def _resolve_selector(
    client: JournalClient, topic: Topic[M], selector: pb.LabelSelector
) -> Partitions[M]:
    found = [journal.spec for journal in await client.list(selector)]
    if not found:
        raise NotFound(f"no journal at {client.address} matches the selector {topic.name!r}")
    check_framing(topic, found)
    terms = [label.name for label in selector.include.labels]
    is_whole_topic = terms == [TOPIC_LABEL] and not selector.exclude.labels
    if is_whole_topic and len(found) < (intended := _intended_count(found)):
        raise Unavailable(
            f"only {len(found)} of the {intended} journals of {topic.name!r} exist yet; "
            f"any use of the topic by its name, with partitions={intended}, creates the rest"
        )
    return Partitions(topic, [spec.name for spec in found])


async def list_partitions(client: JournalClient, topic: str) -> list[pb.JournalSpec]:
    """By name and not by label, so that journals made by hand count too."""
    listed = await client.list(pb.LabelSelector(include=label_set({"prefix": f"{topic}/"})))
    partition = re.compile(re.escape(topic) + r"/part-[0-9]{3,}")
    return [journal.spec for journal in listed if partition.fullmatch(journal.spec.name)]


def _intended_count(found: Sequence[pb.JournalSpec]) -> int:
    counts = [value_of(spec.labels, PARTITIONS_LABEL) for spec in found]
    return max([len(found), *(int(count) for count in counts if count.isdecimal())])


def _check_count(topic: Topic[M], found: Sequence[pb.JournalSpec]) -> None:
    if found and (count := _intended_count(found)) != topic.partitions:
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


async def _create(client: JournalClient, names: Sequence[str], template: pb.JournalSpec) -> bool:
    """False if another creator came first with one of the journals."""
    for start in range(0, len(names), _MAX_CHANGES):
        changes = []
        for name in names[start : start + _MAX_CHANGES]:
            change = pb.ApplyRequest.Change(expect_mod_revision=0, upsert=template)
            change.upsert.name = name
            changes.append(change)
        try:
            await client.apply(changes)
        except Conflict:
            return False
    return True


def _contended(client: JournalClient, journal: str) -> Unavailable:
    return Unavailable(
        f"the broker at {client.address} says that {journal} or a journal beside it exists, but "
        "does not list it; check that broker's connection to etcd, and the token's selector"
    )
