"""Creates an application's shards and recovery logs, and leaves an operator's specs alone."""

import hashlib
import logging
from collections.abc import Iterator, Mapping

from gazette.consumer.setup.scheme import ShardView, recovery_log_of
from gazette.consumer.setup.starting_point import StartingPoint, offsets_at
from gazette.consumer.setup.wiring import Wiring
from gazette.etcd.operations import ModRevisionIs, Put
from gazette.journal.client import JournalClient
from gazette.message.catalog import ensure_journals
from gazette.protocol import labels
from gazette.protocol.broker_pb2 import SNAPPY
from gazette.protocol.consumer_pb2 import ShardSpec
from gazette.protocol.durations import from_seconds
from gazette.protocol.validation import strip_meta, validate

_log = logging.getLogger(__name__)

# A digest of the spec as we wrote it. While it matches, nobody has edited the spec.
_SUM_LABEL = "gazette-streams/spec-sum-v1"
_CHANGES_PER_TXN = 100
_MAX_TXN_SECONDS = 1.0
# Pruning removes whole fragments, and a recovery reads them whole.
_LOG_FRAGMENT_BYTES = 8 << 20


def etcd_root(name: str) -> str:
    return f"/gazette/consumers/{name}"


def default_spec(wiring: Wiring, index: int, min_offsets: Mapping[str, int]) -> ShardSpec:
    name = wiring.application.name
    spec = ShardSpec(
        id=_shard_id(wiring, index),
        sources=[
            ShardSpec.Source(journal=j, min_offset=min_offsets.get(j, 0))
            for j in wiring.journals_of_shard(index)
        ],
        recovery_log_prefix=f"recovery/{name}",
        hint_prefix=f"/gazette/hints/{name}",
        hint_backups=1,
        max_txn_duration=from_seconds(_MAX_TXN_SECONDS),
        hot_standbys=wiring.application.standbys,
    )
    spec.labels.CopyFrom(labels.label_set({_SUM_LABEL: _sum_of(spec)}))
    validate(spec)
    return spec


async def provision(
    wiring: Wiring, view: ShardView, client: JournalClient, start: StartingPoint | None = None
) -> None:
    """Safe for many processes at once. The view must be watching."""
    offsets: Mapping[str, int] = {}
    if start is not None and len(view.items) >= wiring.shard_count:
        _log.warning(
            "%s has run before, so it carries on; only a new name starts from %s",
            *(wiring.application.name, start),
        )
    elif start is not None:
        offsets = await offsets_at(client, wiring.sources, start)
    while changes := list(_missing_or_outdated(wiring, view, offsets))[:_CHANGES_PER_TXN]:
        # Logs first: a shard may be assigned the moment that its spec exists.
        await _ensure_logs(client, wiring, [spec for spec, _ in changes])
        result = await view.etcd.txn(
            [ModRevisionIs(view.item_key(spec.id), revision) for spec, revision in changes],
            [Put(view.item_key(spec.id), spec.SerializeToString()) for spec, _ in changes],
        )
        if result.succeeded:
            await view.wait_for(result.revision)
        elif changes == list(_missing_or_outdated(wiring, view, offsets))[:_CHANGES_PER_TXN]:
            await view.next_change()
    await _ensure_logs(client, wiring, [item.spec for item in view.items.values()])
    read = _journals_read(view)
    if unread := [j for source in wiring.sources for j in source.journals if j not in read]:
        _log.warning(
            "no shard of %s reads %s; the specs were edited by hand, so add them there",
            wiring.application.name,
            ", ".join(unread),
        )


def _missing_or_outdated(
    wiring: Wiring, view: ShardView, offsets: Mapping[str, int]
) -> Iterator[tuple[ShardSpec, int]]:
    read = _journals_read(view)
    for index in range(wiring.shard_count):
        existing = view.items.get(_shard_id(wiring, index))
        if existing is None:
            # A second shard on a partition that a hand-written one reads would count it twice.
            if read.isdisjoint(wiring.journals_of_shard(index)):
                yield default_spec(wiring, index, offsets), 0
        elif _is_unedited(existing.spec):
            kept = {source.journal: source.min_offset for source in existing.spec.sources}
            if (wanted := default_spec(wiring, index, kept)) != existing.spec:
                yield wanted, existing.mod_revision


def _shard_id(wiring: Wiring, index: int) -> str:
    return f"{wiring.application.name}-{index:03}"


def _journals_read(view: ShardView) -> set[str]:
    return {strip_meta(s.journal) for item in view.items.values() for s in item.spec.sources}


def _is_unedited(spec: ShardSpec) -> bool:
    return spec.labels == labels.label_set({_SUM_LABEL: _sum_of(spec)})


def _sum_of(spec: ShardSpec) -> str:
    bare = ShardSpec()
    bare.CopyFrom(spec)
    bare.ClearField("labels")
    # Go's tools write a zero duration where we write none.
    if not bare.min_txn_duration.ToNanoseconds():
        bare.ClearField("min_txn_duration")
    return hashlib.sha256(bare.SerializeToString(deterministic=True)).hexdigest()[:16]


async def _ensure_logs(client: JournalClient, wiring: Wiring, specs: list[ShardSpec]) -> None:
    if not (logs := sorted(filter(None, map(recovery_log_of, specs)))):
        return
    stores, replication = None, None
    if not (await client.defaults()).stores:
        # Go's brokers have no defaults, so logs are kept as the input is.
        source = (await client.get(wiring.sources[0].journals[0])).spec
        stores, replication = source.fragment.stores, source.replication
    await ensure_journals(
        client,
        logs,
        labels=labels.label_set({labels.CONTENT_TYPE: labels.RECOVERY_LOG}),
        stores=stores,
        replication=replication,
        codec=SNAPPY,
        fragment_length=_LOG_FRAGMENT_BYTES,
    )
