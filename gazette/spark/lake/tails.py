"""The last bytes that a table has of each journal, which tell it from a namesake.

A table outlives its topic, and a broker serves a new topic of the same name at the same offsets.
Nothing in a spec will do, as a restored etcd changes revisions and a new one repeats them.
"""

import hashlib
from typing import Any

from gazette.errors import DataError
from gazette.journal.client import JournalClient

Tail = list[Any]
"""Its begin, its end and its digest."""

_BYTES = 4096


async def moved(client: JournalClient, journal: str, old: Tail | None, offset: int) -> Tail | None:
    """The tail at a later offset. Raises DataError if other bytes are in the old one's place."""
    held = [each.spec for each in await client.fragments(journal, may_end_short=True)]
    is_held = old and any(each.begin <= old[0] < each.end for each in held)
    if old and is_held and await _tail(client, journal, old[0], old[1]) not in (None, old):
        raise DataError(
            f"journal {journal} is not the one that the table was synced from, as it has other "
            f"bytes before offset {old[1]}; if the topic was made anew, sync into a new table"
        )
    begin = min((each.begin for each in held if each.begin < offset <= each.end), default=None)
    if begin is None:
        return old
    return await _tail(client, journal, max(begin, offset - _BYTES), offset) or old


async def _tail(client: JournalClient, journal: str, begin: int, end: int) -> Tail | None:
    """None if it has just been pruned."""
    chunks = client.read_range(journal, begin, end, allow_gaps=True)
    content = b"".join([chunk.data async for chunk in chunks])
    return [begin, end, hashlib.sha1(content).hexdigest()] if len(content) == end - begin else None
