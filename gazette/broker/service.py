"""A broker, put together: how it starts, and in what order it stops."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AsyncExitStack
from functools import partial

from aiohttp import web
from aiohttp.typedefs import Handler

from gazette.allocator.membership import Membership
from gazette.allocator.view import ClusterView
from gazette.broker import metrics
from gazette.broker.api.grpc_api import GrpcApi
from gazette.broker.api.http_api import HttpApi
from gazette.broker.api.json_api import JsonApi
from gazette.broker.api.status_site import BrokerSite
from gazette.broker.api.topics_route import TopicsRoute
from gazette.broker.config import BrokerConfig
from gazette.broker.epochs import stamps
from gazette.broker.epochs.leftovers import Leftovers
from gazette.broker.epochs.sweeping import keep_sweeping
from gazette.broker.file_root import check_shared
from gazette.broker.hosting import Hosting
from gazette.broker.reading.read import Reader
from gazette.broker.resolver import Resolver
from gazette.broker.scheme import JournalScheme, may_have_spools
from gazette.broker.spool.folder import SpoolFolder
from gazette.broker.spool.leftover import Leftover
from gazette.broker.spool.persister import Persister
from gazette.broker.spool.storage import Storage
from gazette.errors import InvalidInput, Unavailable
from gazette.etcd.client import EtcdClient
from gazette.journal.client import JournalClient
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.validation import validate
from gazette.rpc.server import Server
from gazette.status.page import StatusPage

__all__ = ["Broker", "BrokerConfig"]

log = logging.getLogger(__name__)

COMPANY_SECONDS = 2.0  # Less than appends wait for a journal to be assigned.


class Broker:
    """Binds its port at once. Build it on the loop that will run it."""

    def __init__(self, config: BrokerConfig) -> None:
        self._config = config
        self._storage = Storage(config.file_root, file_only=config.file_only)
        _check(config, self._storage)
        self._server = Server(
            config.host,
            config.port,
            security=config.security,
            max_message_size=config.max_message_size,
        )
        self._servers = [self._server]
        if config.debug_port is not None:
            self._servers.append(Server(config.host, config.debug_port, security=config.security))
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
            lives_in_replicas=may_have_spools,
            company_seconds=COMPANY_SECONDS,
        )
        self._resolver = Resolver(self._view, self._membership, identity, config)
        self._epochs = self._resolver.epochs
        path = config.spool_folder
        self._folder = SpoolFolder(path, is_trusted=config.is_alone) if path else None
        self._persister = Persister(self._view, self._storage, spools_survive=bool(self._folder))
        self._leftovers = Leftovers(self._resolver, self._persister, self._folder)
        self._reader = Reader(self._resolver, self._storage)
        self._own_client = JournalClient(self.endpoint, security=config.security, patience=0)
        absence = self._membership.absence
        site = BrokerSite(config.id, self._view, self._epochs, self._own_client, absence)
        status = StatusPage(site, config.security, site.problem_of)
        for server in self._servers:
            server.objection = absence
            status.add_to(server.http)  # Before the journals, whose route matches any path.
        calls = GrpcApi(self._resolver, self._reader, self._storage)
        calls.register(self._server.grpc)
        calls.register_links(self._server.links)
        self._topics = TopicsRoute(self._resolver, self.endpoint)
        self._topics.register(self._server.http)
        JsonApi(self._resolver, self._reader).register(self._server.http)
        HttpApi(self._resolver, self._reader).register(self._server.http)
        if config.debug_private:
            self._server.http.middlewares.append(_hide_debug)

    async def run(self, stop: asyncio.Event) -> None:
        """Serve until `stop`, then hand over and persist. Cancelling it does neither."""
        async with AsyncExitStack() as stack:
            if self._folder:
                stack.push_async_callback(self._folder.close)
            stack.push_async_callback(self._etcd.close)
            stack.push_async_callback(self._epochs.batches.close)
            stack.push_async_callback(self._resolver.channels.close)
            stack.push_async_callback(self._own_client.close)
            stack.push_async_callback(self._topics.close)
            stack.callback(self._storage.close)
            stack.push_async_callback(self._persister.close)
            stack.push_async_callback(self._leftovers.close)
            stack.callback(self._reader.close)
            for server in self._servers:
                stack.push_async_callback(server.stop, 0)
            found = await asyncio.to_thread(self._folder.open) if self._folder else []
            await self._with_patience(stop, partial(self._load, found))
            metrics.state_sources.add(self._samples)
            stack.callback(metrics.state_sources.discard, self._samples)
            try:
                async with asyncio.TaskGroup() as tasks:
                    hosting = Hosting(self._resolver, self._membership, self._leftovers, tasks)
                    await self._serve(hosting, tasks, stop, found)
            except ExceptionGroup as failures:
                if not (self._folder and self._folder.has_failed):
                    await self._salvage(hosting, failures.exceptions[0])
                raise failures.exceptions[0] from None

    async def _load(self, found: list[Leftover]) -> None:
        await self._view.load()
        if self._folder:
            await stamps.begin_run(self._epochs, self._folder, found)
        else:
            await self._epochs.load()

    async def _take_over(self, stop: asyncio.Event, found: list[Leftover]) -> None:
        """From the folder's earlier runs. Their seals go out while they get time to answer."""

        def adopt() -> None:
            for leftover in found:
                self._leftovers.add(leftover)
            found.clear()  # A file keeps its room on the disk while anything refers to it.

        if self._folder:
            runs = {left.run for left in found if left.can_vouch}
            ending = partial(stamps.end_runs, self._epochs, self._folder, runs, adopt)
            await self._with_patience(stop, ending)
            adopt()

    async def _with_patience(
        self, stop: asyncio.Event, step: Callable[[], Awaitable[None]]
    ) -> None:
        """etcd may be starting beside us, so it gets as long as it would in an outage."""
        deadline = time.monotonic() + self._config.lease
        while True:
            try:
                return await step()
            except Unavailable as error:
                if stop.is_set() or time.monotonic() > deadline:
                    raise
                log.warning("waiting for etcd: %s", error)
                await asyncio.sleep(1)

    async def _serve(
        self, hosting: Hosting, tasks: asyncio.TaskGroup, stop: asyncio.Event, found: list[Leftover]
    ) -> None:
        try:
            background = [tasks.create_task(each.watch()) for each in (self._view, self._epochs)]
            await self._take_over(stop, found)
            for server in self._servers:
                await server.start()
            member = tasks.create_task(self._membership.run())
            member_id = (self._config.zone, self._config.id)
            chores = [self._greet(), keep_sweeping(self._view, self._epochs, member_id)]
            if folder := self._folder:
                seconds = self._config.stamp_seconds
                chores += [folder.watch(), stamps.keep_stamping(self._epochs, folder, seconds)]
            background += [tasks.create_task(chore) for chore in chores]

            await stop.wait()
            for server in self._servers:
                server.set_ready(False)
            self._membership.exit()
            await asyncio.wait([member])
            self._resolver.begin_stopping()
            self._persister.begin_draining()
            self._leftovers.begin_draining()
            await hosting.close()
            await self._server.stop(self._config.drain_seconds)
            await self._leftovers.drain()
            await self._persister.drain()
            for task in background:
                task.cancel()
        finally:
            hosting.abandon()

    async def _salvage(self, hosting: Hosting, failure: Exception) -> None:
        """What fails one broker, such as a refusal by etcd, may fail all replicas together."""
        for server in self._servers:
            server.set_ready(False)
        self._resolver.begin_stopping()
        self._persister.begin_draining()
        self._leftovers.begin_draining()
        hosting.salvage()
        if self._persister.backlog_bytes or self._leftovers.holds_bytes:
            log.error("persisting the spools, and then exiting: %s", failure)
        await self._server.stop(0)
        await self._leftovers.drain()
        await self._persister.drain()

    async def _greet(self) -> None:
        await self._membership.joined()
        for server in self._servers:
            server.set_ready()
        self.ready.set()
        if self._config.file_root and not self._config.is_alone:
            await check_shared(self._etcd, self._config.prefix, self._config.file_root)

    def _samples(self) -> Iterator[metrics.Sample]:
        view, assigned = self._view, self._membership.local_assignments()
        wanted = sum(view.scheme.replication(item.spec) for item in view.items.values())
        yield "gazette_allocator_items", (), len(view.items)
        yield "gazette_allocator_members", (), len(view.members)
        yield "gazette_allocator_desired_replication_slots", (), wanted
        led = [journal for journal, assignment in assigned.items() if not assignment.slot]
        yield "gazette_broker_assignments", ("primary",), len(led)
        yield "gazette_broker_assignments", ("replica",), len(assigned) - len(led)
        oldest = self._persister.oldest_commit_time()
        # Metrics need no token, so with keys they name no journal.
        may_name = not self._config.security.auth_keys
        for journal in led:
            if not (local := self._resolver.local_journals.get(journal)):
                continue
            if may_name:
                yield "gazette_write_head", (journal,), local.replica.write_head
            for broker in local.awaited:
                yield "gazette_journal_awaited_broker", (journal * may_name, broker), 1
            if view.items[journal].spec.fragment.stores:
                oldest = min(oldest, local.replica.first_commit_time or oldest)
        yield "gazette_spool_unstored_age_seconds", (), max(time.time() - oldest, 0)
        yield from self._persister.samples()
        stores = {url for item in view.items.values() for url in item.spec.fragment.stores}
        yield from self._storage.samples(stores)


def _check(config: BrokerConfig, storage: Storage) -> None:
    try:
        # Other brokers would ignore a member with such a name, and it would never join.
        identity = pb.ProcessSpec.ID(zone=config.zone, suffix=config.id)
        validate(pb.BrokerSpec(process_spec=pb.ProcessSpec(id=identity, endpoint="http://any")))
    except InvalidInput as error:
        raise InvalidInput(f"the broker's zone or id (suffix) is not valid: {error}") from None
    for url in config.default_stores:
        validate(pb.FragmentStoreHealthRequest(fragment_store=url))
        storage.open(url)


@web.middleware
async def _hide_debug(request: web.Request, handler: Handler) -> web.StreamResponse:
    if request.path.startswith("/debug/"):
        return web.Response(status=404, text="this broker serves /debug on another port\n")
    return await handler(request)
