"""Runs a consumer inside an existing asyncio program."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Callable
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

from gazette.consumer.application import Application
from gazette.consumer.config import ConsumerConfig
from gazette.consumer.service import Consumer
from gazette.consumer.tasks import first_cause
from gazette.errors import InvalidInput
from gazette.message.position import Position
from gazette.rpc.security import Security

A = TypeVar("A", bound=Application[Any, Any])


@contextlib.asynccontextmanager
async def serve(
    application: type[A],
    *,
    factory: Callable[[], A] | None = None,
    broker: str = ConsumerConfig.broker,
    etcd: str = ConsumerConfig.etcd,
    lease: float = ConsumerConfig.lease,
    host: str | None = None,
    port: int = ConsumerConfig.port,
    id: str | None = None,
    zone: str | None = None,
    limit: int = ConsumerConfig.limit,
    directory: str | os.PathLike[str] | None = None,
    prune_interval: float | None = None,
    file_root: str | os.PathLike[str] | None = None,
    start_from: datetime | Position | None = None,
    security: Security = Security(),
    broker_security: Security = Security(),
    etcd_security: Security = Security(),
) -> AsyncIterator[str]:
    """Be one of the application's consumers while the block runs. Yields the address for queries.

    The settings are the flags of `gazette run`, with durations in seconds. `factory` builds each
    primary shard's instance.

    Leaving the block hands the shards over; an exception or a cancellation drops them at once.
    """
    if not isinstance(start_from, datetime | Position | None):
        raise InvalidInput(f"start_from must be a datetime or a Position, not {start_from!r}")
    config = ConsumerConfig(
        broker=broker,
        etcd=etcd,
        lease=lease,
        host=host,
        port=port,
        id=id,
        zone=zone,
        limit=limit,
        directory=None if directory is None else Path(directory),
        prune_interval=prune_interval,
        file_root=None if file_root is None else Path(file_root),
        start_from=start_from,
        security=security,
        broker_security=broker_security,
        etcd_security=etcd_security,
    )
    consumer = Consumer(application, config, factory)
    stop = asyncio.Event()
    try:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(consumer.run(stop))
            await consumer.ready.wait()
            yield consumer.endpoint
            stop.set()
    except ExceptionGroup as group:
        raise first_cause(group) from None
