"""One consumer process: a member of its application's cluster."""

import asyncio
import contextlib
import functools
from collections.abc import Callable

from gazette.allocator.membership import Membership
from gazette.allocator.view import ClusterView
from gazette.consumer.acquaintance import keep_acquainted
from gazette.consumer.application import check_application
from gazette.consumer.config import ConsumerConfig
from gazette.consumer.deleted_outputs import absent_outputs, resume_outputs
from gazette.consumer.http import ConsumerRoutes
from gazette.consumer.provision import etcd_root, provision
from gazette.consumer.query_client import QueryClient
from gazette.consumer.query_router import QueryRouter
from gazette.consumer.replicas import Replicas
from gazette.consumer.runtime import Runtime
from gazette.consumer.scheme import ShardScheme
from gazette.consumer.scratch import scratch_directory
from gazette.consumer.shard_catalog import ShardCatalog
from gazette.consumer.shard_service import ShardService
from gazette.consumer.status_site import ConsumerSite
from gazette.consumer.tasks import first_cause, running
from gazette.consumer.threads import Turns
from gazette.consumer.wiring import AnyApplication, wire
from gazette.etcd.client import EtcdClient
from gazette.journal.client import JournalClient
from gazette.protocol.broker_pb2 import ProcessSpec
from gazette.protocol.validation import validate
from gazette.rpc.channels import ChannelPool
from gazette.rpc.server import Server
from gazette.status.page import StatusPage

_DRAIN_SECONDS = 1.0


class Consumer:
    def __init__(
        self,
        application: type[AnyApplication],
        config: ConsumerConfig,
        factory: Callable[[], AnyApplication] | None = None,
    ) -> None:
        check_application(application)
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
                await resume_outputs(impatient, absent)
            await provision(wiring, view, impatient, config.start_from)
        client = connect(patience=None)
        stack.push_async_callback(client.close)
        return Runtime(wiring, view, client, Turns(), directory, config)

    async def _serve(
        self,
        stack: contextlib.AsyncExitStack,
        server: Server,
        runtime: Runtime,
        stop: asyncio.Event,
    ) -> None:
        process = ProcessSpec(id=self.id, endpoint=server.endpoint)
        membership = Membership(runtime.view, process, self._config.limit, self._config.lease)
        replicas = Replicas(runtime, membership)
        security, catalog = self._config.security, ShardCatalog(runtime.view, self.id)
        http_peers, grpc_peers = QueryClient(security=security), ChannelPool(security)
        stack.push_async_callback(http_peers.close)
        stack.push_async_callback(grpc_peers.close)
        router = QueryRouter(runtime, replicas, catalog, http_peers)
        ConsumerRoutes(runtime, router, catalog).add_to(server.http)
        shards = ShardService(catalog, replicas, grpc_peers, security)
        shards.add_to(server)
        StatusPage(ConsumerSite(runtime, catalog, shards), security).add_to(server.http)
        await server.start()

        async def announce() -> None:
            await membership.joined()
            server.set_ready()
            self.ready.set()

        async def exit_on_stop() -> None:
            await stop.wait()
            membership.exit()

        acquainting = keep_acquainted(runtime.client, runtime.wiring.sources[0].journals[0])
        async with running(acquainting, replicas.run(), announce(), exit_on_stop()):
            await membership.run()
