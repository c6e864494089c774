"""The shard specs that an application asks for, given those that exist."""

import hashlib
import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from gazette.consumer.setup.dealing import (
    Matches,
    Place,
    record_of,
    shard_id,
)
from gazette.consumer.setup.keys import hints_stem
from gazette.consumer.setup.scheme import ShardView
from gazette.consumer.setup.wiring import Wiring
from gazette.protocol import labels
from gazette.protocol.consumer_pb2 import ShardSpec
from gazette.protocol.durations import from_seconds
from gazette.protocol.validation import strip_meta, validate

_log = logging.getLogger(__name__)

# A digest of the spec as we wrote it. While it matches, nobody has edited the spec.
_SUM_LABEL = "gazette-streams/spec-sum-v1"
_MAX_TXN_SECONDS = 1.0


def default_spec(name: str, id: str, min_offsets: Mapping[str, int], standbys: int) -> ShardSpec:
    spec = ShardSpec(
        id=id,
        sources=[
            ShardSpec.Source(journal=j, min_offset=at) for j, at in sorted(min_offsets.items())
        ],
        recovery_log_prefix=f"recovery/{name}",
        hint_prefix=hints_stem(name),
        hint_backups=1,
        max_txn_duration=from_seconds(_MAX_TXN_SECONDS),
        hot_standbys=standbys,
    )
    spec.labels.CopyFrom(labels.label_set({_SUM_LABEL: _sum_of(spec)}))
    validate(spec)
    return spec


def as_coded(
    wiring: Wiring, view: ShardView, places: Mapping[str, Place], offsets: Mapping[str, int]
) -> Iterator[ShardSpec]:
    name, standbys = wiring.application.name, wiring.application.standbys
    matched = {journal for source in wiring.sources for journal in source.journals}
    selectors = {source.topic.name for source in wiring.sources if source.topic.selector}
    # A journal that has left its selector is still read, but not one of a source that was removed.
    kept = matched | {journal for journal, place in places.items() if place.source in selectors}
    unread = _unread_by_shard(view, places, matched)
    if not wiring.sources:
        unread = {shard_id(name, index): [] for index in range(wiring.shard_count)}
    for id in sorted({*unread, *view.items}):
        if not _is_ours(name, view, id):
            continue
        now = _min_offsets(view, id)
        wanted = {journal: offset for journal, offset in now.items() if journal in kept}
        wanted |= {journal: 0 if now else offsets.get(journal, 0) for journal in unread.get(id, ())}
        yield default_spec(name, id, wanted or now, standbys)


def with_joined(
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
    for journal in sorted(journals.difference(*reading_of(view).values())):
        unread[places[journal].shard].append(journal)
    return unread


def reading_of(view: ShardView) -> dict[str, set[str]]:
    return {id: set(map(strip_meta, _min_offsets(view, id))) for id in view.items}


def _min_offsets(view: ShardView, id: str) -> dict[str, int]:
    item = view.items.get(id)
    return {source.journal: source.min_offset for source in item.spec.sources} if item else {}


def warn_of_oddities(wiring: Wiring, view: ShardView, matches: Matches) -> None:
    name, places = wiring.application.name, record_of(view).places
    readers = Counter(journal for journals in reading_of(view).values() for journal in journals)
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
        return is_unedited(item.spec)
    index = id.rpartition("-")[2]
    return (
        id not in view.unreadable_items and index.isdecimal() and id == shard_id(name, int(index))
    )


def is_unedited(spec: ShardSpec) -> bool:
    return spec.labels == labels.label_set({_SUM_LABEL: _sum_of(spec)})


def _sum_of(spec: ShardSpec) -> str:
    bare = ShardSpec()
    bare.CopyFrom(spec)
    bare.ClearField("labels")
    # Go's tools write a zero duration where we write none.
    if not bare.min_txn_duration.ToNanoseconds():
        bare.ClearField("min_txn_duration")
    return hashlib.sha256(bare.SerializeToString(deterministic=True)).hexdigest()[:16]
