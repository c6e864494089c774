"""Which shard each source journal belongs to. No I/O.

A shard's offsets are its own, so a journal that moved to another would be consumed twice. A
topic's partition i goes to shard i. A selector's journals come and go, so etcd keeps their places.
"""

import functools
import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import msgspec

from gazette.consumer.setup.partitioning import Partitioning
from gazette.consumer.setup.ranges import root_of
from gazette.consumer.setup.scheme import ShardView
from gazette.consumer.setup.wiring import unlike_sources
from gazette.errors import DataError, InvalidInput
from gazette.message.topic import Topic
from gazette.protocol.consumer_pb2 import ApplyRequest
from gazette.protocol.validation import strip_meta

VERSION = 1

Matches = Mapping[Topic[Any], Sequence[str]]
"""The journals that each source has now, in order of name."""


class Place(msgspec.Struct, frozen=True, array_like=True):
    shard: str
    source: str
    """The name of the topic or selector that last had the journal."""
    joined: bool = False
    """It came after its source's first journals were dealt."""


class Record(msgspec.Struct, frozen=True):
    """An application's sources, as etcd remembers them. It outlives the shards' specs."""

    version: int = VERSION
    places: dict[str, Place] = {}
    sources: dict[str, Partitioning] = {}


def record_key(view: ShardView) -> str:
    return f"{view.root}/sources"


def record_of(view: ShardView) -> Record:
    """It is written before the specs that follow from it, so a view never has those alone."""
    found = view.get(record_key(view))
    return Record() if found is None else _decode(found.key, found.value)


@functools.lru_cache(maxsize=8)
def _decode(key: str, value: bytes) -> Record:
    try:
        plain = msgspec.json.decode(value, type=dict)
        if (version := plain.get("version")) != VERSION:
            raise DataError(
                f"etcd's key {key} has version {version!r}, and this release reads only "
                f"{VERSION}; upgrade Gazette"
            )
        return msgspec.convert(plain, Record)
    except msgspec.DecodeError as error:
        raise DataError(f"etcd's key {key} is damaged: {error}") from None


def refuse_second_readers(view: ShardView, changes: Sequence[ApplyRequest.Change]) -> None:
    """Whoever adds a journal and then a spec for it may not know that it has a shard already."""
    places = record_of(view).places
    changed = {change.delete or change.upsert.id for change in changes}

    def reads(shard: str, journal: str) -> bool:
        item = view.items.get(shard)
        return item is not None and any(strip_meta(s.journal) == journal for s in item.spec.sources)

    for spec in (change.upsert for change in changes):
        for journal in (strip_meta(source.journal) for source in spec.sources):
            place = places.get(journal)
            if place is None or not place.joined or place.shard in (*changed, root_of(spec)):
                continue
            if reads(place.shard, journal) and not reads(spec.id, journal):
                raise InvalidInput(
                    f"{journal} was given to shard {place.shard} when it joined its selector, and "
                    f"{spec.id} would consume it again; edit that shard, or delete it first"
                )


def shard_id(application: str, index: int) -> str:
    return f"{application}-{index:03}"


def deal(
    application: str,
    matches: Matches,
    recorded: Mapping[str, Place],
    reading: Mapping[str, Collection[str]],
) -> dict[str, Place]:
    """The recorded places, and one for each other journal. `reading` is what the specs list."""
    places = _adopt(matches, recorded, reading)
    dealt = False
    for topic, journals in matches.items():
        taken = {place.shard for place in places.values() if place.source == topic.name}
        joining = bool(taken) and topic.selector is not None
        ids = (shard_id(application, index) for index in itertools.count())
        free = (id for id in ids if id not in taken)
        for index, journal in enumerate(journals):
            if journal not in places:
                shard = next(free) if joining else shard_id(application, index)
                places[journal] = Place(shard, topic.name, joining)
                dealt = True
    if dealt:
        _check_keys_meet(application, matches, places)
    return places


def _adopt(
    matches: Matches, recorded: Mapping[str, Place], reading: Mapping[str, Collection[str]]
) -> dict[str, Place]:
    """The specs have the last word, as they may be an operator's, or older than the record."""
    source_of = {journal: topic.name for topic in matches for journal in matches[topic]}
    read = {journal for journals in reading.values() for journal in journals}
    in_use = {t.name for t in matches if t.selector and not read.isdisjoint(matches[t])}
    places = dict(recorded)
    for shard, journals in sorted(reading.items()):
        # A journal that nothing matches has left the selector of which its shard has no other.
        lacking = in_use.difference(map(source_of.get, journals))
        presumed = min(lacking) if len(lacking) == 1 else ""
        for journal in journals:
            place = places.setdefault(journal, Place(shard, presumed))
            if journal not in reading.get(place.shard, ()):
                places[journal] = msgspec.structs.replace(place, shard=shard)
    for journal in places.keys() & source_of.keys():
        places[journal] = msgspec.structs.replace(places[journal], source=source_of[journal])
    return places


def _check_keys_meet(application: str, matches: Matches, places: Mapping[str, Place]) -> None:
    for first, other in itertools.combinations(matches, 2):
        if first.key is None or not (first.selector or other.selector):
            continue
        ours, theirs = matches[first], matches[other]
        if len(ours) != len(theirs):
            difference = f"{len(ours)} and {len(theirs)} partitions"
            raise unlike_sources(application, first, other, difference)
        for one, two in zip(ours, theirs, strict=True):
            if places[one].shard != places[two].shard:
                difference = f"the same keys in {one} and {two}, which belong to different shards"
                raise unlike_sources(application, first, other, difference)
