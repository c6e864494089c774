"""Finds what a selector matches, and works through it a few at a time."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from gazette.cli.gazctl.connection import BrokerConnection, ConsumerConnection
from gazette.cli.gazctl.terminal import progress
from gazette.errors import GazetteError, NotFound
from gazette.protocol import broker_pb2 as pb
from gazette.protocol import consumer_pb2 as cpb

Item = TypeVar("Item")
T = TypeVar("T")

_AT_ONCE = 16


def select_journals(broker: BrokerConnection, selector: str) -> list[pb.ListResponse.Journal]:
    if journals := broker.run(lambda client: client.list(selector)):
        return journals
    raise NotFound(f"no journal matches {selector!r}; see `gazctl journals list`")


def select_shards(consumer: ConsumerConnection, selector: str) -> list[cpb.ListResponse.Shard]:
    if shards := consumer.run(lambda client: client.list(selector)).shards:
        return list(shards)
    raise NotFound(f"no shard matches {selector!r}; see `gazctl shards list`")


def has_content(spec: pb.JournalSpec) -> bool:
    """Only an empty journal is suspended in full, and then no broker answers for it."""
    return spec.suspend.level != pb.JournalSpec.Suspend.FULL


async def for_each(
    action: str, items: Sequence[Item], work: Callable[[Item], Awaitable[T]]
) -> list[T | GazetteError]:
    """The result or error of each item, in order. One failure does not stop the others."""
    results: dict[int, T | GazetteError] = {}
    waiting = enumerate(items)

    async def take_turns(advance: Callable[[int], None]) -> None:
        for index, item in waiting:
            try:
                results[index] = await work(item)
            except GazetteError as error:
                results[index] = error
            advance(1)

    with progress(action, len(items)) as advance:
        async with asyncio.TaskGroup() as tasks:
            for _ in range(_AT_ONCE):
                tasks.create_task(take_turns(advance))
    return [results[index] for index in range(len(items))]


def raise_failures(results: Sequence[object]) -> None:
    errors = [str(result) for result in results if isinstance(result, GazetteError)]
    if len(errors) > 1:
        errors.insert(0, f"{len(errors)} of {len(results)} failed:")
    if errors:
        raise GazetteError("\n  ".join(errors))
