"""Lists an application's dead letters, and asks its shards to settle them.

A request may be written any number of times, by any number of commands: the shard keeps the
record of which letters are unsettled, and commits a change to it with the redrive's effects.
"""

import logging
from collections.abc import AsyncGenerator, Collection
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Literal, TypeVar

from gazette.consumer.dead_letters.records import DeadLetter, Redrive, check_version, identity
from gazette.errors import NotFound
from gazette.journal.client import JournalClient
from gazette.message.catalog import resolve_topic
from gazette.message.framing.base import Invalid
from gazette.message.partitions import Partitions
from gazette.message.publisher import Publisher
from gazette.message.reading import read_decoded
from gazette.message.topic import Topic

_log = logging.getLogger(__name__)

R = TypeVar("R", DeadLetter, Redrive)

State = Literal["waiting", "redriven", "discarded"]

_APPEND_BYTES = 1 << 20


@dataclass
class Settled:
    count: int = 0
    too_long: list[str] = field(default_factory=list)
    """Ids of letters that hold only the start of their message, and so still wait."""
    unknown: list[str] = field(default_factory=list)
    """Ids that were asked for, but that no letter has."""


async def read_letters(
    client: JournalClient, application: str
) -> AsyncGenerator[tuple[DeadLetter, State], None]:
    """The letters that exist now, oldest first."""
    requests = await _resolve(client, application, Redrive.topic(application))
    letters = await _resolve(client, application, DeadLetter.topic(application))
    states: dict[tuple[str, str, int, int], State] = {}
    async with aclosing(_records(client, requests)) as found_requests:
        async for request in found_requests:
            # The shard obeys the first.
            states.setdefault(identity(request), "discarded" if request.raw is None else "redriven")
    async with aclosing(_records(client, letters)) as found_letters:
        async for letter in found_letters:
            yield letter, states.get(identity(letter), "waiting")


async def settle(
    client: JournalClient, application: str, ids: Collection[str] = (), *, discard: bool = False
) -> Settled:
    """Redrive or discard the waiting letters with these ids, or all of them."""
    requests = await _resolve(client, application, Redrive.topic(application))
    publisher = Publisher(transactional=False)
    wanted, unseen, settled = set(ids), set(ids), Settled()

    async def flush() -> None:
        for journal, data in publisher.take().items():
            await client.append(journal, data)

    async with aclosing(read_letters(client, application)) as letters:
        async for letter, state in letters:
            unseen.discard(letter.id)
            if state != "waiting" or (wanted and letter.id not in wanted):
                continue
            if not discard and not letter.is_whole:
                settled.too_long.append(letter.id)
                continue
            publisher.add(requests, Redrive.of(letter, discard=discard))
            settled.count += 1
            if publisher.pending_bytes > _APPEND_BYTES:
                await flush()
    await flush()
    settled.unknown = sorted(unseen)
    return settled


async def _resolve(client: JournalClient, application: str, topic: Topic[R]) -> Partitions[R]:
    try:
        return await resolve_topic(client, topic, create=False)
    except NotFound:
        raise NotFound(
            f"no application named {application!r} has run with dead_letters = True "
            f"on the cluster at {client.address}"
        ) from None


async def _records(client: JournalClient, partitions: Partitions[R]) -> AsyncGenerator[R, None]:
    """Passes over a stray line, with a warning: it must not block every later redrive."""
    async with aclosing(read_decoded(client, partitions)) as pieces:
        async for decoded in pieces:
            if isinstance(decoded, Invalid):
                _log.warning("ignoring a line: %s", decoded.error)
                continue
            for record in decoded.messages:
                check_version(record.version, f"a record in {decoded.frames.journal}")
                yield record
