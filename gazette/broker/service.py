"""A broker, put together: how it starts, and in what order it stops."""

import asyncio
from contextlib import AsyncExitStack

from gazette.allocator.membership import Membership
from gazette.allocator.view import ClusterView
from gazette.broker.config import BrokerConfig
from gazette.broker.grpc_api import GrpcApi
from gazette.broker.hosting import Hosting
from gazette.broker.http_api import HttpApi
from gazette.broker.persister import Persister
from gazette.broker.read import Reader
from gazette.broker.resolver import Resolver
from gazette.broker.scheme import JournalScheme
from gazette.broker.spool_folder import SpoolFolder
from gazette.errors import InvalidInput
from gazette.etcd.client import EtcdClient
from gazette.fragment.stores import Stores
from gazette.protocol import broker_pb2 as pb
from gazette.rpc.channels import ChannelPool
from gazette.rpc.server import Server

__all__ = ["Broker", "BrokerConfig"]


class Broker:
    """Binds its port at once. Build it on the loop that will run it."""

    def __init__(self, config: BrokerConfig) -> None:
        if config.spool_folder and config.max_replication != 1:
            raise InvalidInput("only a broker that caps replication at 1 may keep a spool folder")
        self._config = config
        self._server = Server(config.host, config.port, security=config.security)
        self.endpoint = self._server.endpoint
        self.port = self._server.port
        self.ready = asyncio.Event()

        self._etcd = EtcdClient(config.etcd, security=config.etcd_security)
        self._view = ClusterView(self._etcd, config.prefix, JournalScheme(config.max_replication))
        identity = pb.ProcessSpec.ID(zone=config.zone, suffix=config.id)
        self._membership = Membership(
            self._view,
            pb.ProcessSpec(id=identity, endpoint=self.endpoint),
            config.limit,
            config.lease,
            keeper_process=config.keeper_process,
        )
        channels = ChannelPool(config.security)
        self._resolver = Resolver(self._view, self._membership, identity, channels)
        self._stores = Stores(config.file_root)
        self._folder = SpoolFolder(config.spool_folder) if config.spool_folder else None
        self._persister = Persister(self._view, self._stores, spools_survive=bool(self._folder))
        self._reader = Reader(self._resolver, self._stores)
        GrpcApi(self._resolver, self._reader, self._stores, config).register(self._server.grpc)
        HttpApi(self._resolver, self._reader, config.append_patience).register(self._server.http)

    async def run(self, stop: asyncio.Event) -> None:
        """Serve until `stop`, then hand over and persist. Cancelling it does neither."""
        async with AsyncExitStack() as stack:
            if self._folder:
                stack.push_async_callback(self._folder.close)
            stack.push_async_callback(self._etcd.close)
            stack.push_async_callback(self._resolver.channels.close)
            stack.push_async_callback(self._persister.close)
            stack.callback(self._reader.close)
            stack.push_async_callback(self._server.stop, 0)
            await self._view.load()
            try:
                async with asyncio.TaskGroup() as tasks:
                    await self._serve(tasks, stop)
            except ExceptionGroup as failures:
                raise failures.exceptions[0] from None

    async def _serve(self, tasks: asyncio.TaskGroup, stop: asyncio.Event) -> None:
        hosting = Hosting(
            self._resolver, self._membership, self._stores, self._persister, self._folder, tasks
        )
        try:
            await hosting.resume()
            await self._server.start()
            member = tasks.create_task(self._membership.run())
            background = [tasks.create_task(self._view.watch()), tasks.create_task(self._greet())]
            if self._folder:
                background.append(tasks.create_task(self._folder.watch()))

            await stop.wait()
            self._server.set_ready(False)
            self._membership.exit()
            await asyncio.wait([member])
            await hosting.close()
            await self._server.stop(self._config.drain_seconds)
            await self._persister.drain()
            for task in background:
                task.cancel()
        finally:
            hosting.abandon()

    async def _greet(self) -> None:
        await self._membership.joined()
        self._server.set_ready()
        self.ready.set()
