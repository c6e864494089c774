"""Output journals that were deleted, and that a starting consumer creates again."""

import logging
from collections.abc import Iterable
from typing import Any

from gazette.consumer.losses.record import Accepted
from gazette.consumer.setup.scheme import ShardView
from gazette.consumer.setup.wiring import AnyApplication
from gazette.errors import Conflict, Unavailable
from gazette.fragment.resets import Gap
from gazette.journal.client import JournalClient
from gazette.message.topic import Topic
from gazette.protocol.broker_pb2 import LabelSelector
from gazette.protocol.labels import label_set

_log = logging.getLogger(__name__)


async def absent_outputs(client: JournalClient, application: type[AnyApplication]) -> list[str]:
    """Empty if a source is absent too: then etcd may have lost the specs of live journals.

    Also empty for an application without sources, which cannot tell.
    """
    outputs = await _absent(client, application.outputs) if application.sources else []
    return outputs if outputs and not await _absent(client, application.sources) else []


async def resume_outputs(client: JournalClient, view: ShardView, journals: Iterable[str]) -> None:
    """Deleting a journal leaves its fragments, and brokers refuse to append in front of them.

    Whoever deleted it gave its content up, so the shards that write it may pass the reset's gap.
    """
    for journal in journals:
        try:
            head = await client.reset_head(journal)
        except (Unavailable, Conflict) as error:  # If it matters, a shard will name the repair.
            _log.warning("output journal %s was created, but takes no appends: %s", journal, error)
            return
        if head:
            await _accept_resets(view, journal, await client.gaps(journal))
            _log.warning(
                "output journal %s was deleted; it was created again, and goes on from offset %d, "
                "after whatever it had held",
                *(journal, head),
            )


async def _accept_resets(view: ShardView, journal: str, gaps: list[Gap]) -> None:
    for shard_id in list(view.items):
        while resets := (held := await Accepted.load(view, shard_id)).new_resets(journal, gaps):
            check, put = held.with_more({journal: resets}).storing()
            await view.etcd.txn([check], [put])


async def _absent(client: JournalClient, topics: Iterable[Topic[Any]]) -> list[str]:
    absent: list[str] = []
    for topic in topics:
        if topic.selector is None:
            selector = LabelSelector(include=label_set({"prefix": f"{topic.name}/"}))
            present = {journal.spec.name for journal in await client.list(selector)}
            absent += [name for name in topic.journal_names() if name not in present]
    return absent
