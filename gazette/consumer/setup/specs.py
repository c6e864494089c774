"""The shard specs that an application asks for, given those that exist."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping

from gazette.consumer.setup.dealing import (
    Matches,
    Place,
    record_of,
    shard_id,
)
from gazette.consumer.setup.keys import hints_stem
from gazette.consumer.setup.ranges import family_of, range_of, root_of
from gazette.consumer.setup.scheme import ShardView
from gazette.consumer.setup.wiring import Wiring
from gazette.message.ranges import LABEL, KeyRange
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
    for root in sorted({*unread, *(root_of(item.spec) for item in view.items.values())}):
        now = _min_offsets(view, root)
        wanted = {journal: offset for journal, offset in now.items() if journal in kept}
        wanted |= {each: 0 if now else offsets.get(each, 0) for each in unread.get(root, ())}
        if wanted or now or not wiring.sources:
            for id, keys in _ours_of(name, view, root).items():
                yield with_range(name, default_spec(name, id, wanted or now, standbys), id, keys)


def with_joined(
    wiring: Wiring, view: ShardView, places: Mapping[str, Place], joined: set[str]
) -> Iterator[ShardSpec]:
    name, unread = wiring.application.name, _unread_by_shard(view, places, joined)
    # A large family takes several transactions, so its first shards may have the journal already.
    for root in sorted({places[journal].shard for journal in joined}):
        wanted = _min_offsets(view, root) | dict.fromkeys(unread.get(root, ()), 0)
        for id, keys in _ours_of(name, view, root).items() if wanted else ():
            item = view.items.get(id)
            standbys = item.spec.hot_standbys if item else wiring.application.standbys
            yield with_range(name, default_spec(name, id, wanted, standbys), id, keys)


def with_range(name: str, spec: ShardSpec, id: str, keys: KeyRange) -> ShardSpec:
    """A copy for the shard of its family that has those keys. It is edited only if this one is."""
    copy = ShardSpec()
    copy.CopyFrom(spec)
    copy.id = id
    if not (keys.is_whole or copy.recovery_log_prefix):  # Its hints keep the first release out.
        copy.recovery_log_prefix, copy.hint_prefix = f"recovery/{name}", hints_stem(name)
    changed = {LABEL: [] if keys.is_whole else [str(keys)]}
    if is_unedited(spec):
        changed[_SUM_LABEL] = [_sum_of(copy)]
    others = labels.sorted_set(each for each in spec.labels.labels if each.name not in changed)
    if (wanted := labels.union(labels.label_set(changed), others)) != copy.labels:
        copy.labels.CopyFrom(wanted)
    return copy


def _unread_by_shard(
    view: ShardView, places: Mapping[str, Place], journals: set[str]
) -> dict[str, list[str]]:
    unread = defaultdict(list)
    for journal in sorted(journals.difference(*reading_of(view).values())):
        unread[places[journal].shard].append(journal)
    return unread


def reading_of(view: ShardView) -> dict[str, set[str]]:
    """By the root of each family."""
    reading = defaultdict[str, set[str]](set)
    for spec in (item.spec for item in view.items.values()):
        reading[root_of(spec)].update(strip_meta(source.journal) for source in spec.sources)
    return dict(reading)


def _min_offsets(view: ShardView, root: str) -> dict[str, int]:
    """Of the specs in its family that we wrote."""
    specs = (view.items[id].spec for id in family_of(view, root) if id in view.items)
    return {s.journal: s.min_offset for spec in specs if is_unedited(spec) for s in spec.sources}


def warn_of_oddities(wiring: Wiring, view: ShardView, matches: Matches) -> None:
    name, places = wiring.application.name, record_of(view).places
    readers = defaultdict[str, float](float)  # Shares of the keys, which add up exactly.
    for spec in (item.spec for item in view.items.values()):
        for journal in {strip_meta(source.journal) for source in spec.sources}:
            readers[journal] += range_of(spec).share
    matched = {journal for journals in matches.values() for journal in journals}
    keyed = {topic.name for topic in matches if topic.key is not None}
    oddities = {
        "no shard of %s reads %s; the specs were edited by hand, so add them there": (
            matched - readers.keys()
        ),
        "the shards of %s that read %s have only some of its keys; the specs of the halves of a "
        "split shard must all list it": {j for j in matched & readers.keys() if readers[j] < 1},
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


def _ours_of(name: str, view: ShardView, root: str) -> dict[str, KeyRange]:
    """The shards of its family whose specs we write, or would."""
    index = root.rpartition("-")[2]
    is_dealt = index.isdecimal() and root == shard_id(name, int(index))
    return {
        id: keys
        for id, keys in family_of(view, root).items()
        if (
            is_unedited(view.items[id].spec)
            if id in view.items
            else is_dealt and id not in view.unreadable_items
        )
    }


def is_unedited(spec: ShardSpec) -> bool:
    found = labels.sorted_set(label for label in spec.labels.labels if label.name != LABEL)
    return found == labels.label_set({_SUM_LABEL: _sum_of(spec)})


def _sum_of(spec: ShardSpec) -> str:
    bare = ShardSpec()
    bare.CopyFrom(spec)
    bare.ClearField("labels")
    # Go's tools write a zero duration where we write none.
    if not bare.min_txn_duration.ToNanoseconds():
        bare.ClearField("min_txn_duration")
    return hashlib.sha256(bare.SerializeToString(deterministic=True)).hexdigest()[:16]
