"""One consumer process: a member of its application's cluster."""

import asyncio
import contextlib
import functools
import os
from collections.abc import AsyncIterator, Callable
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

from gazette.allocator.membership import Membership
from gazette.allocator.view import ClusterView
from gazette.allocator.whereabouts import EXPENDABLE_FILE
from gazette.consumer.admin.catalog import ShardCatalog
from gazette.consumer.admin.service import ShardService
from gazette.consumer.admin.status_site import ConsumerSite
from gazette.consumer.admin.survey import Survey
from gazette.consumer.application import Application, check_application
from gazette.consumer.config import ConsumerConfig
from gazette.consumer.loading import Packaged
from gazette.consumer.query.chain import Chain
from gazette.consumer.query.client import QueryClient
from gazette.consumer.query.http import ConsumerRoutes
from gazette.consumer.query.neighbours import Neighbours
from gazette.consumer.query.router import QueryRouter
from gazette.consumer.replica.replicas import Replicas
from gazette.consumer.runtime import Runtime, scratch_directory
from gazette.consumer.setup.deleted_outputs import absent_outputs, resume_outputs
from gazette.consumer.setup.provision import etcd_root, provision, tied_to_record
from gazette.consumer.setup.scheme import ShardScheme
from gazette.consumer.setup.selectors import Selectors
from gazette.consumer.setup.wiring import AnyApplication, wire
from gazette.consumer.tasks import first_cause, running
from gazette.consumer.txn.threads import Turns
from gazette.errors import GazetteError, InvalidInput
from gazette.etcd.client import EtcdClient
from gazette.journal.client import JournalClient
from gazette.message.position import Position
from gazette.protocol.broker_pb2 import ProcessSpec
from gazette.protocol.validation import validate
from gazette.rpc.channels import ChannelPool
from gazette.rpc.security import Security
from gazette.rpc.server import Server
from gazette.status.page import StatusPage

_DRAIN_SECONDS = 1.0


class Consumer:
    def __init__(
        self,
        application: type[AnyApplication],
        config: ConsumerConfig,
        factory: Callable[[], AnyApplication] | None = None,
        *,
        expendable: bool = False,
    ) -> None:
        """`expendable` says that the process does nothing else, so it may be killed if it hangs."""
        check_application(application)
        self._expendable = expendable
        self._application = application
        self._config = config
        self._factory = factory
        self.id = config.process_id()
        validate(self.id)
        self.endpoint = ""
        self.ready = asyncio.Event()
        """Set once this process is a member, and `endpoint` answers."""

    async def run(self, stop: asyncio.Event) -> None:
        """Serve until `stop` is set and the shards have been handed over, or until cancelled."""
        try:
            async with contextlib.AsyncExitStack() as stack:
                server = Server(
                    self._config.listen_host(), self._config.port, security=self._config.security
                )
                stack.push_async_callback(server.stop, _DRAIN_SECONDS)
                self.endpoint = server.endpoint
                await self._serve(stack, server, await self._connect(stack), stop)
        except ExceptionGroup as group:
            raise first_cause(group) from None

    async def _connect(self, stack: contextlib.AsyncExitStack) -> Runtime:
        config = self._config
        directory = stack.enter_context(scratch_directory(config.directory))
        # At the start, a broker that is away is likely a wrong address. Later it is waited for.
        connect = functools.partial(
            JournalClient, config.broker, security=config.broker_security, zone=self.id.zone
        )
        async with connect() as impatient:
            absent = await absent_outputs(impatient, self._application)
            wiring = await wire(impatient, self._application, self._factory)
            etcd = EtcdClient(config.etcd.split(","), config.etcd_security)
            stack.push_async_callback(etcd.close)
            view = ClusterView(etcd, etcd_root(self._application.name), ShardScheme())
            await view.load()
            await stack.enter_async_context(running(view.watch()))
            if view.items:  # It has run before, so they may have been deleted since.
                await resume_outputs(impatient, view, absent)
            if meet_cluster := getattr(self._application, "_meet_cluster", None):  # A source.
                await meet_cluster(impatient)
            await provision(wiring, view, impatient, config.start_from)
        client = connect(patience=None)
        client.placings = impatient.placings
        stack.push_async_callback(client.close)
        wiring = await stack.enter_async_context(tied_to_record(wiring, view))
        return Runtime(wiring, view, client, Turns(), directory, config)

    async def _serve(
        self,
        stack: contextlib.AsyncExitStack,
        server: Server,
        runtime: Runtime,
        stop: asyncio.Event,
    ) -> None:
        process = ProcessSpec(id=self.id, endpoint=server.endpoint)
        if self._expendable:
            (runtime.whereabouts / EXPENDABLE_FILE).touch()
        membership = Membership(
            runtime.view,
            process,
            self._config.limit,
            self._config.lease,
            whereabouts=runtime.whereabouts,
        )
        replicas = Replicas(runtime, membership)
        security, catalog = self._config.security, ShardCatalog(runtime.view, self.id)
        http_peers, grpc_peers = QueryClient(security=security), ChannelPool(security)
        stack.push_async_callback(http_peers.close)
        stack.push_async_callback(grpc_peers.close)
        selectors = Selectors(runtime.wiring, runtime.view, runtime.client)
        neighbours = Neighbours(runtime)
        await neighbours.introduce()
        chain = Chain(runtime, neighbours, grpc_peers)
        router = QueryRouter(runtime, replicas, catalog, http_peers, selectors, chain)
        absence = server.objection = membership.absence
        ConsumerRoutes(runtime, router, catalog, neighbours, absence).add_to(server.http)
        ShardService(runtime, catalog, replicas, grpc_peers, security).add_to(server)
        survey = Survey(catalog, replicas, http_peers, security)
        survey.add_to(server.http)
        site = ConsumerSite(runtime, catalog, survey, neighbours, absence)
        StatusPage(site, security).add_to(server.http)
        await server.start()

        async def announce() -> None:
            await membership.joined()
            server.set_ready()
            self.ready.set()

        async def exit_on_stop() -> None:
            await stop.wait()
            membership.exit()

        discovering = _discover_brokers(runtime.client, runtime.wiring.first_journal)
        async with running(
            discovering,
            neighbours.watch(),
            selectors.run(),
            replicas.run(),
            announce(),
            exit_on_stop(),
        ):
            await membership.run()


A = TypeVar("A", bound=Application[Any, Any])


@contextlib.asynccontextmanager
async def serve(
    application: type[A] | Packaged,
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
    kind = application._application if isinstance(application, Packaged) else application
    consumer = Consumer(kind, config, factory)
    stop = asyncio.Event()
    try:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(consumer.run(stop))
            await consumer.ready.wait()
            yield consumer.endpoint
            stop.set()
    except ExceptionGroup as group:
        raise first_cause(group) from None


_INTERVAL_SECONDS = 60.0


async def _discover_brokers(client: JournalClient, journal: str) -> None:
    """A spare's first shard may come just when its broker's zone is lost.

    Each reply names the journal's brokers, which span zones, and the client remembers them.
    """
    while True:
        with contextlib.suppress(GazetteError):  # The journal's own shard reports these.
            await client.head(journal)
        await asyncio.sleep(_INTERVAL_SECONDS)
