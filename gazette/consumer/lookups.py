"""Topics that every shard reads whole, for a layer, beside the sources of its spec.

Their offsets are in the shard's checkpoint, so they commit with the layer's rows. Each journal is
read under an alias, as it may also be a source, or feed two layers.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from gazette.consumer.timers.layer import Layer, layers_of
from gazette.errors import Unavailable
from gazette.message.catalog import resolve_topic

if TYPE_CHECKING:
    from gazette.journal.client import JournalClient
    from gazette.message.partitions import Partitions
    from gazette.message.topic import Topic

Lookups = Mapping[str, "Partitions[Any]"]
"""By the name of the layer."""

_MARK = ";lookup="


class Replicated(Layer):
    """Its rows follow from its topic alone, and are the same in every shard."""

    _is_copy = True
    _topic: Topic[Any]


def topics_of(application: object) -> dict[str, Topic[Any]]:
    return {
        each.name: each._topic for each in layers_of(application) if isinstance(each, Replicated)
    }


def aliases_of(lookups: Lookups) -> dict[str, str]:
    """The name under which a shard reads each journal, with that of the layer."""
    return {f"{j}{_MARK}{name}": name for name, each in lookups.items() for j in each.journals}


def is_alias(journal: str) -> bool:
    return _MARK in journal


def layer_of(journal: str) -> str:
    """Of an alias, even one that has left its lookup. Empty for any other journal."""
    return journal.partition(_MARK)[2]


async def resolve_lookups(client: JournalClient, application: type) -> Lookups:
    topics = topics_of(application).items()
    return {name: await resolve_topic(client, topic, use="consume") for name, topic in topics}


async def with_selectors_now(client: JournalClient, lookups: Lookups) -> Lookups:
    return {
        name: await resolve_topic(client, each.topic) if each.topic.selector else each
        for name, each in lookups.items()
    }


async def watch_selectors(client: JournalClient, lookups: Lookups) -> None:
    """Has the shard start over once a journal joins or leaves, and so catch up anew."""

    async def watch(name: str, known: Partitions[Any]) -> None:
        if known.topic.selector is not None:
            async with contextlib.aclosing(client.watch(known.topic.selector)) as listings:
                async for listing in listings:
                    for each in {j.spec.name for j in listing.journals} ^ {*known.journals}:
                        raise Unavailable(f"{each} has joined or left the lookup {name!r}")

    async with asyncio.TaskGroup() as tasks:
        for each in lookups.items():
            tasks.create_task(watch(*each))
