"""What a replica does unasked: it lists its stores and, as primary, keeps its manifest there
and appends nothing.
"""

import asyncio
import contextlib
import logging
import time

from gazette.broker.append.append import append
from gazette.broker.append.body import Body
from gazette.broker.nesting import is_nested
from gazette.broker.replica import JournalReplica
from gazette.broker.resolver import Resolver
from gazette.broker.spool.describer import Describer
from gazette.broker.spool.storage import Storage
from gazette.errors import GazetteError
from gazette.fragment.names import Fragment
from gazette.fragment.stores import list_fragments
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.durations import to_seconds
from gazette.rpc.backoff import Backoff

log = logging.getLogger(__name__)

IDLE_PULSES_BEFORE_SUSPENDING = 15
LEAST_SECONDS_BETWEEN_LISTINGS = 1.0
LISTING_RETRY_SECONDS = 5.0
WAITING_PULSE_SECONDS = 5.0  # The store may come to hold what a waiting journal needs.


async def keep_listing(
    resolver: Resolver, storage: Storage, describer: Describer, replica: JournalReplica
) -> None:
    has_warned = False
    while item := resolver.view.items.get(replica.journal):
        replica.listing_wanted.clear()
        replica.listings_begun += 1
        begun = time.monotonic()
        interval = to_seconds(item.spec.fragment.refresh_interval)
        urls, uploaded = list(item.spec.fragment.stores), set(replica.index.uploaded)
        try:
            listed = [each for url in urls for each in await _list(storage, url, replica.journal)]
        except (GazetteError, OSError) as error:
            if str(error) != replica.listing_error:
                log.warning("cannot list the fragments of journal %s: %s", replica.journal, error)
            replica.listing_error, interval = str(error), min(interval, LISTING_RETRY_SECONDS)
        else:
            listed = [each for each in listed if not is_nested(each, resolver.view.items)]
            has_warned = has_warned or _warn_of_folders(item.spec, listed)
            replica.index.replace_persisted(listed, uploaded)
            replica.is_listed, replica.listing_error, replica.listed_at = True, "", begun
            if resolver.look_up(replica.journal).is_primary:
                describer.refresh(replica.journal)
        replica.listings_ended += 1
        replica.notify()
        await asyncio.sleep(LEAST_SECONDS_BETWEEN_LISTINGS)
        await _wait(replica.listing_wanted, interval - LEAST_SECONDS_BETWEEN_LISTINGS)


async def keep_pulsing(resolver: Resolver, replica: JournalReplica) -> None:
    """An empty append synchronises a new route, and rolls an idle spool that is due."""
    request = pb.AppendRequest(journal=replica.journal, do_not_proxy=True)
    backoff, config, idle_pulses = Backoff(0.05, 5.0), resolver.config, 0
    _warn_of_cap(resolver, replica.journal)
    told, told_at = "", 0.0
    while True:
        idle_pulses = 0 if replica.pulse_wanted.is_set() else idle_pulses + 1
        replica.pulse_wanted.clear()
        may_suspend = config.auto_suspend and idle_pulses > IDLE_PULSES_BEFORE_SUSPENDING
        request.suspend = request.SUSPEND_IF_FLUSHED if may_suspend else request.SUSPEND_NO_RESUME
        cause = ""
        try:
            if resolver.look_up(replica.journal).is_primary:
                response = await append(resolver, request, Body(replica.journal))
                if response.status == pb.INDEX_HAS_GREATER_OFFSET:
                    cause = response.store_health_error or "its store holds bytes past its replicas"
        except GazetteError as error:
            log.warning("journal %s is not synchronised: %s", replica.journal, error)
            idle_pulses = 0
            await backoff.wait()
        else:
            backoff.reset()
            if cause and (cause != told or time.monotonic() > told_at + config.pulse_seconds):
                told, told_at = cause, time.monotonic()
                log.warning(
                    "journal %s takes no appends, as %s; "
                    "if no old broker can return, use gazctl journals reset-head",
                    *(replica.journal, cause),
                )
            longest = WAITING_PULSE_SECONDS if cause else config.pulse_seconds
            await _wait(replica.pulse_wanted, min(longest, config.pulse_seconds))


async def _list(storage: Storage, url: str, journal: str) -> list[Fragment]:
    return await storage.call("list", url, lambda store: list(list_fragments(store, journal)))


def _warn_of_folders(spec: pb.JournalSpec, fragments: list[Fragment]) -> bool:
    """They are its own if it once had a template. Otherwise they are a deleted journal's."""
    folder = next((fragment.postfix for fragment in fragments if fragment.postfix), "")
    if not folder or spec.fragment.path_postfix_template:
        return False
    log.warning(
        "journal %s has no path template, yet takes the fragments in %s/%s for its own; "
        "if they are those of another journal, move them away",
        *(spec.name, spec.name, folder),
    )
    return True


def _warn_of_cap(resolver: Resolver, journal: str) -> None:
    item, config = resolver.view.items.get(journal), resolver.config
    if item and item.spec.replication > config.max_replication and not config.is_alone:
        log.warning(
            "journal %s asks for %d replicas, but this broker's --broker.max-replication lets it "
            "acknowledge appends with %d",
            *(journal, item.spec.replication, config.max_replication),
        )


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
