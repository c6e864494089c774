"""What a replica does unasked: it lists its stores and, as primary, appends nothing."""

import asyncio
import contextlib
import logging
from collections.abc import Container, Sequence
from itertools import accumulate

from gazette.broker.append import append
from gazette.broker.body import Body
from gazette.broker.replica import Replica
from gazette.broker.resolver import Resolver
from gazette.errors import GazetteError
from gazette.fragment.names import Fragment
from gazette.fragment.stores import Stores, list_fragments
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.durations import to_seconds
from gazette.rpc.backoff import Backoff

log = logging.getLogger(__name__)

PULSE_SECONDS = 60.0
LEAST_SECONDS_BETWEEN_LISTINGS = 1.0
LISTING_RETRY_SECONDS = 5.0


async def keep_listing(resolver: Resolver, stores: Stores, replica: Replica) -> None:
    while item := resolver.view.items.get(replica.journal):
        replica.listing_wanted.clear()
        interval = to_seconds(item.spec.fragment.refresh_interval)
        urls = list(item.spec.fragment.stores)
        try:
            listed = await asyncio.to_thread(_list_all, stores, urls, replica.journal)
        except GazetteError as error:
            if str(error) != replica.listing_error:
                log.warning("cannot list the fragments of journal %s: %s", replica.journal, error)
            replica.listing_error, interval = str(error), min(interval, LISTING_RETRY_SECONDS)
        else:
            journals = resolver.view.items
            replica.index.replace_persisted(f for f in listed if not _is_nested(f, journals))
            replica.is_listed, replica.listing_error = True, ""
        replica.notify()
        await asyncio.sleep(LEAST_SECONDS_BETWEEN_LISTINGS)
        await _wait(replica.listing_wanted, interval - LEAST_SECONDS_BETWEEN_LISTINGS)


async def keep_pulsing(resolver: Resolver, replica: Replica) -> None:
    """An empty append synchronises a new route, and rolls an idle spool that is due."""
    request = pb.AppendRequest(
        journal=replica.journal, do_not_proxy=True, suspend=pb.AppendRequest.SUSPEND_NO_RESUME
    )
    backoff = Backoff(0.05, 5.0)
    while True:
        replica.pulse_wanted.clear()
        try:
            if resolver.look_up(replica.journal).is_primary:
                response = await append(resolver, request, Body(replica.journal))
                if response.status == pb.INDEX_HAS_GREATER_OFFSET:
                    log.warning(
                        "journal %s takes no appends, as its store holds bytes past its replicas; "
                        "once no old broker is running, use gazctl journals reset-head",
                        replica.journal,
                    )
        except GazetteError as error:
            log.warning("journal %s is not synchronised: %s", replica.journal, error)
            await backoff.wait()
        else:
            backoff.reset()
            await _wait(replica.pulse_wanted, PULSE_SECONDS)


def _list_all(stores: Stores, urls: Sequence[str], journal: str) -> list[Fragment]:
    return [fragment for url in urls for fragment in list_fragments(stores.get(url), journal)]


def _is_nested(fragment: Fragment, journals: Container[str]) -> bool:
    """Listing journal a/b also finds the files of journal a/b/c."""
    if not fragment.postfix:
        return False
    folders = accumulate(fragment.postfix.split("/"), lambda above, name: f"{above}/{name}")
    return any(f"{fragment.journal}/{folder}" in journals for folder in folders)


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
