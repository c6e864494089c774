"""Creates an application's shards and recovery logs, and leaves an operator's specs alone."""

import asyncio
import contextlib
import dataclasses
import functools
import itertools
import logging
from collections.abc import AsyncIterator, Callable, Iterable, Mapping

import msgspec

from gazette.consumer.setup.advice import advice_on
from gazette.consumer.setup.dealing import (
    Matches,
    Place,
    deal,
    record_key,
    record_of,
)
from gazette.consumer.setup.declared import declare_ranges, warn_if_declared_late
from gazette.consumer.setup.keys import ERASING, LOOKUPS, SHARD_COUNT, SOURCE_TOPIC, name_in
from gazette.consumer.setup.keys import etcd_root as etcd_root
from gazette.consumer.setup.partitioning import moved_keys, partitioning_of
from gazette.consumer.setup.ranges import range_key
from gazette.consumer.setup.scheme import ShardView, recovery_log_of
from gazette.consumer.setup.specs import as_coded, reading_of, warn_of_oddities, with_joined
from gazette.consumer.setup.starting_point import StartingPoint, offsets_at
from gazette.consumer.setup.wiring import Wiring
from gazette.consumer.tasks import running
from gazette.consumer.txn.feed import changed_topic
from gazette.errors import Conflict, InvalidInput, Unavailable
from gazette.etcd.operations import ModRevisionIs, Put
from gazette.journal.client import JournalClient
from gazette.message.catalog import ensure_journals
from gazette.protocol import labels
from gazette.protocol.broker_pb2 import SNAPPY
from gazette.protocol.consumer_pb2 import ShardSpec
from gazette.rpc.backoff import Backoff

_log = logging.getLogger(__name__)

_CHANGES_PER_TXN = 60  # Each needs two checks.
# Pruning removes whole fragments, and a recovery reads them whole.
_LOG_FRAGMENT_BYTES = 8 << 20


async def provision(
    wiring: Wiring, view: ShardView, client: JournalClient, start: StartingPoint | None = None
) -> None:
    """Safe for many processes at once. The view must be watching."""
    _refuse_if_erasing(view)
    await _record_feed(wiring, view)
    if start is not None and not wiring.sources:
        raise InvalidInput(
            f"{wiring.application.name} reads no topic, so it cannot be told where in one to start"
        )
    offsets: Mapping[str, int] = {}
    if start is not None and len(reading_of(view)) >= wiring.shard_count:
        _log.warning(
            "%s has run before, so it carries on; only a new name starts from %s",
            *(wiring.application.name, start),
        )
    elif start is not None:
        offsets = await offsets_at(client, wiring.sources, start)
    for advice in advice_on(wiring):
        _log.warning("%s", advice)
    await _record_partitioning(wiring, view, client)
    await _record_lookups(wiring, view)
    matches = wiring.matches
    await _converge(wiring, view, client, matches, lambda p: as_coded(wiring, view, p, offsets))
    await ensure_logs(client, wiring, [item.spec for item in view.items.values()])
    warn_if_declared_late(wiring, view)
    warn_of_oddities(wiring, view, matches)


async def provision_joined(
    wiring: Wiring, view: ShardView, client: JournalClient, matches: Matches, joined: set[str]
) -> None:
    """Give journals their shards, and change nothing else: newer code may have started since."""
    await _converge(wiring, view, client, matches, lambda p: with_joined(wiring, view, p, joined))
    warn_of_oddities(wiring, view, matches)


@contextlib.asynccontextmanager
async def tied_to_record(wiring: Wiring, view: ShardView) -> AsyncIterator[Wiring]:
    """The wiring for running shards: it knows journals that join, and notes that state exists."""
    has_state, loop = asyncio.Event(), asyncio.get_running_loop()

    def source_of(journal: str) -> str | None:
        place = record_of(view).places.get(journal)
        return place.source if place else None

    async def note_state() -> None:
        await has_state.wait()
        backoff = Backoff()
        while view.get(_stateful_key(view)) is None:
            try:
                await view.etcd.put(_stateful_key(view), b"")
                return
            except Unavailable:
                await backoff.wait()

    async def watch_for_reset() -> None:
        """One can begin only until we are a member, so we see it before any assignment."""
        while True:
            _refuse_if_erasing(view)
            await view.next_change()

    on_state = functools.partial(loop.call_soon_threadsafe, has_state.set)
    async with running(note_state(), watch_for_reset()):
        yield dataclasses.replace(wiring, source_of=source_of, on_state=on_state)


def _refuse_if_erasing(view: ShardView) -> None:
    if view.get(f"{view.root}/{ERASING}") is not None:
        name = name_in(view.root)
        raise Conflict(
            f"{name} cannot start, as it is being reset or deleted; if that was cut short, "
            f"run `gazctl apps reset {name}` to finish it"
        )


async def _record_feed(wiring: Wiring, view: ShardView) -> None:
    """The cursors of an application without sources hold for one topic and number of shards."""
    name, key = wiring.application.name, f"{view.root}/{SHARD_COUNT}"
    topic_key = f"{view.root}/{SOURCE_TOPIC}"
    topic = next((each.name for each in wiring.outputs), "")
    if not wiring.sources and view.get(key) is None and not record_of(view).sources:
        puts = [Put(key, b"%d" % wiring.shard_count), Put(topic_key, topic.encode())]
        seen, result = view.revision, await view.etcd.txn([ModRevisionIs(key, 0)], puts)
        await view.wait_for(result.revision if result.succeeded else seen + 1)
        return await _record_feed(wiring, view)
    if ((found := view.get(key)) is None) != bool(wiring.sources):
        raise InvalidInput(
            f"{name} has been the name of both a connector's source and an application that reads "
            f"topics; choose another name, or run `gazctl apps delete {name}` first"
        )
    if found is not None and (before := int(found.value)) != wiring.shard_count:
        raise InvalidInput(
            f"{name} cannot start with shards={wiring.shard_count}: it has run with {before}, and "
            f"each shard's cursor is for its own share of the input. Go back to shards={before}, "
            "or start afresh under a new name"
        )
    if (found := view.get(topic_key)) is not None and found.value.decode() != topic:
        raise InvalidInput(changed_topic(name, found.value.decode(), topic))


async def _record_lookups(wiring: Wiring, view: ShardView) -> None:
    """No spec names them, and whoever deletes a topic must know who has offsets in it."""
    key = f"{view.root}/{LOOKUPS}"
    journals = sorted({journal for each in wiring.lookups.values() for journal in each.journals})
    value, found = msgspec.json.encode(journals), view.get(key)
    if value != (found.value if found else b"[]"):
        await view.etcd.put(key, value)


def _stateful_key(view: ShardView) -> str:
    return f"{record_key(view)}/stateful"


async def _record_partitioning(wiring: Wiring, view: ShardView, client: JournalClient) -> None:
    """Old shards would refuse a change by themselves, but new ones would count from nothing."""
    name, key, sources = wiring.application.name, record_key(view), partitioning_of(wiring)
    while (record := record_of(view)).sources != sources:
        seen, checks = view.revision, _unchanged(view, [key, _stateful_key(view)])
        reason = moved_keys(record.sources, sources) if view.get(_stateful_key(view)) else None
        # Deleted specs leave their state in the logs.
        if reason and (view.items or await client.list(f"prefix=recovery/{name}/")):
            raise InvalidInput(f"{name} cannot start: {reason}")
        wanted = msgspec.json.encode(msgspec.structs.replace(record, sources=sources))
        if (result := await view.etcd.txn(checks, [Put(key, wanted)])).succeeded:
            return await view.wait_for(result.revision)
        await view.wait_for(seen + 1)


def _unchanged(view: ShardView, keys: Iterable[str]) -> list[ModRevisionIs]:
    return [
        ModRevisionIs(key, found.mod_revision if (found := view.get(key)) else 0) for key in keys
    ]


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
        places = deal(wiring.application.name, matches, record.places, reading_of(view))
        wanted = msgspec.structs.replace(record, places=places) if wiring.has_selector else record
        # The record goes first and alone, so that rivals agree before any journal is read.
        puts, specs = {key: msgspec.json.encode(wanted)}, []
        if wanted == record:
            roots = {places[journal].shard for journals in matches.values() for journal in journals}
            if await declare_ranges(wiring, view, client, roots) or view.revision != seen:
                continue
            changed = (
                spec
                for spec in specs_for(places)
                if spec.id not in view.items or spec != view.items[spec.id].spec
            )
            if not (specs := list(itertools.islice(changed, _CHANGES_PER_TXN))):
                return
            puts = {view.item_key(spec.id): spec.SerializeToString() for spec in specs}
        checks = _unchanged(view, {key, *puts, *(range_key(view, spec.id) for spec in specs)})
        # Logs first: a shard may be assigned the moment that its spec exists.
        await ensure_logs(client, wiring, specs)
        result = await view.etcd.txn(checks, [Put(*put) for put in puts.items()])
        await view.wait_for(result.revision if result.succeeded else seen + 1)


async def ensure_logs(client: JournalClient, wiring: Wiring, specs: list[ShardSpec]) -> None:
    if not (logs := sorted(filter(None, map(recovery_log_of, specs)))):
        return
    stores, replication = None, None
    if not (await client.defaults()).stores:
        # Go's brokers have no defaults, so logs are kept as the input is.
        source = (await client.get(wiring.first_journal)).spec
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
