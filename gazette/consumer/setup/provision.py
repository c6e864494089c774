"""Creates an application's shards and recovery logs, and leaves an operator's specs alone."""

import hashlib
import itertools
import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping

import msgspec

from gazette.consumer.setup.dealing import (
    Matches,
    Place,
    Record,
    deal,
    record_key,
    record_of,
    shard_id,
)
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


def default_spec(name: str, id: str, min_offsets: Mapping[str, int], standbys: int) -> ShardSpec:
    spec = ShardSpec(
        id=id,
        sources=[
            ShardSpec.Source(journal=j, min_offset=at) for j, at in sorted(min_offsets.items())
        ],
        recovery_log_prefix=f"recovery/{name}",
        hint_prefix=f"/gazette/hints/{name}",
        hint_backups=1,
        max_txn_duration=from_seconds(_MAX_TXN_SECONDS),
        hot_standbys=standbys,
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
    matches = wiring.matches
    await _converge(wiring, view, client, matches, lambda p: _as_coded(wiring, view, p, offsets))
    await _ensure_logs(client, matches, [item.spec for item in view.items.values()])
    _warn_of_oddities(wiring, view, matches)


async def provision_joined(
    wiring: Wiring, view: ShardView, client: JournalClient, matches: Matches, joined: set[str]
) -> None:
    """Give journals their shards, and change nothing else: newer code may have started since."""
    await _converge(wiring, view, client, matches, lambda p: _with_joined(wiring, view, p, joined))
    _warn_of_oddities(wiring, view, matches)


async def _converge(
    wiring: Wiring,
    view: ShardView,
    client: JournalClient,
    matches: Matches,
    specs_for: Callable[[Mapping[str, Place]], Iterable[ShardSpec]],
) -> None:
    key = record_key(view)
    while True:
        seen, record = view.revision, record_of(view)
        places = deal(wiring.application.name, matches, record.places, _reading(view))
        wanted = Record(places=places if wiring.has_selector else record.places)
        # The record goes first and alone, so that rivals agree before any journal is read.
        puts, specs = {key: msgspec.json.encode(wanted)}, []
        if wanted == record:
            changed = (
                spec
                for spec in specs_for(places)
                if spec.id not in view.items or spec != view.items[spec.id].spec
            )
            if not (specs := list(itertools.islice(changed, _CHANGES_PER_TXN))):
                return
            puts = {view.item_key(spec.id): spec.SerializeToString() for spec in specs}
        checks = [
            ModRevisionIs(each, found.mod_revision if (found := view.get(each)) else 0)
            for each in dict.fromkeys([key, *puts])
        ]
        # Logs first: a shard may be assigned the moment that its spec exists.
        await _ensure_logs(client, matches, specs)
        result = await view.etcd.txn(checks, [Put(*put) for put in puts.items()])
        await view.wait_for(result.revision if result.succeeded else seen + 1)


def _as_coded(
    wiring: Wiring, view: ShardView, places: Mapping[str, Place], offsets: Mapping[str, int]
) -> Iterator[ShardSpec]:
    name, standbys = wiring.application.name, wiring.application.standbys
    matched = {journal for source in wiring.sources for journal in source.journals}
    selectors = {source.topic.name for source in wiring.sources if source.topic.selector}
    # A journal that has left its selector is still read, but not one of a source that was removed.
    kept = matched | {journal for journal, place in places.items() if place.source in selectors}
    unread = _unread_by_shard(view, places, matched)
    for id in sorted({*unread, *view.items}):
        if not _is_ours(name, view, id):
            continue
        now = _min_offsets(view, id)
        wanted = {journal: offset for journal, offset in now.items() if journal in kept}
        wanted |= {journal: 0 if now else offsets.get(journal, 0) for journal in unread.get(id, ())}
        yield default_spec(name, id, wanted or now, standbys)


def _with_joined(
    wiring: Wiring, view: ShardView, places: Mapping[str, Place], joined: set[str]
) -> Iterator[ShardSpec]:
    name = wiring.application.name
    for id, journals in _unread_by_shard(view, places, joined).items():
        if _is_ours(name, view, id):
            item = view.items.get(id)
            standbys = item.spec.hot_standbys if item else wiring.application.standbys
            wanted = _min_offsets(view, id) | dict.fromkeys(journals, 0)
            yield default_spec(name, id, wanted, standbys)


def _unread_by_shard(
    view: ShardView, places: Mapping[str, Place], journals: set[str]
) -> dict[str, list[str]]:
    unread = defaultdict(list)
    for journal in sorted(journals.difference(*_reading(view).values())):
        unread[places[journal].shard].append(journal)
    return unread


def _reading(view: ShardView) -> dict[str, set[str]]:
    return {id: set(map(strip_meta, _min_offsets(view, id))) for id in view.items}


def _min_offsets(view: ShardView, id: str) -> dict[str, int]:
    item = view.items.get(id)
    return {source.journal: source.min_offset for source in item.spec.sources} if item else {}


def _warn_of_oddities(wiring: Wiring, view: ShardView, matches: Matches) -> None:
    name, places = wiring.application.name, record_of(view).places
    readers = Counter(journal for journals in _reading(view).values() for journal in journals)
    matched = {journal for journals in matches.values() for journal in journals}
    keyed = {topic.name for topic in matches if topic.key is not None}
    oddities = {
        "no shard of %s reads %s; the specs were edited by hand, so add them there": (
            matched - readers.keys()
        ),
        "several shards of %s read %s, so each message is consumed more than once; unless that is "
        "meant, take the journal out of all specs but one": {j for j in readers if readers[j] > 1},
        "%s still reads %s, though none of its sources has that now; to stop, edit or delete "
        "the shard's spec": readers.keys() - matched,
        "%s has a keyed selector that %s joined. Writers now send some keys to other journals, "
        "whose shards lack those keys' state. If results by key matter, rebuild the state under a "
        "new name, from a topic with fixed partitions": {
            journal for journal, place in places.items() if place.joined and place.source in keyed
        },
    }
    for text, journals in oddities.items():
        if journals:
            _log.warning(text, name, ", ".join(sorted(journals)))


def _is_ours(name: str, view: ShardView, id: str) -> bool:
    """Whether the spec is one that we write, or would."""
    if item := view.items.get(id):
        return _is_unedited(item.spec)
    index = id.rpartition("-")[2]
    return (
        id not in view.unreadable_items and index.isdecimal() and id == shard_id(name, int(index))
    )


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


async def _ensure_logs(client: JournalClient, matches: Matches, specs: list[ShardSpec]) -> None:
    if not (logs := sorted(filter(None, map(recovery_log_of, specs)))):
        return
    stores, replication = None, None
    if not (await client.defaults()).stores:
        # Go's brokers have no defaults, so logs are kept as the input is.
        source = (await client.get(next(itertools.chain(*matches.values())))).spec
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
