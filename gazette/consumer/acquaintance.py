"""Lets a consumer that holds no shard know more brokers than the one that it was given."""

import asyncio
import contextlib

from gazette.errors import GazetteError
from gazette.journal.client import JournalClient

_INTERVAL_SECONDS = 60.0


async def keep_acquainted(client: JournalClient, journal: str) -> None:
    """A spare's first shard may come just when its broker's zone is lost.

    Each reply names the journal's brokers, which span zones, and the client remembers them.
    """
    while True:
        with contextlib.suppress(GazetteError):  # The journal's own shard reports these.
            await client.head(journal)
        await asyncio.sleep(_INTERVAL_SECONDS)
