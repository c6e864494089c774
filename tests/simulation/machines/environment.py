"""Replaces all that the product takes from its machine. For good: each run has its own process."""

import asyncio
import concurrent.futures
import functools
import io
import itertools
import os
import random
import tempfile
import time
from collections import Counter
from types import SimpleNamespace

import grpc

from gazette.allocator.lease import Lease
from gazette.broker import service as broker_service
from gazette.consumer import service as consumer_service
from gazette.consumer.deaths import record
from gazette.consumer.txn import threads
from gazette.consumer.txn.processor import Processor
from gazette.errors import NotFound, Unavailable
from gazette.fragment.blobs import Blob
from gazette.fragment.stores import Stores
from gazette.journal.peer import Peer
from gazette.rpc.link.connection import Connection, Stream
from tests.chaos.adaptations import decode_in_pieces
from tests.simulation.machines import transport
from tests.simulation.machines.sockets import connect
from tests.simulation.machines.world import Lane, Numbered, Process

EPOCH = 1_800_000_000


class BlobStore:
    url = "file:///"

    def __init__(self, world, history):
        self.blobs = {}
        self.outages = 0
        self.rotting = Counter()  # Blobs under these prefixes have one bit flipped.
        self._world, self._history = world, history

    def _reach(self):
        if self.outages:
            raise Unavailable("the blob store is down")
        return self.blobs

    def list(self, folder):
        prefix = f"{folder}/"
        found = [path for path in sorted(self._reach()) if path.startswith(prefix)]
        return [Blob(path.removeprefix(prefix), self.blobs[path][1]) for path in found]

    def exists(self, path):
        return path in self._reach()

    def open(self, path):
        if path not in self._reach():
            raise NotFound(f"the blob store has no {path}")
        content = bytearray(self.blobs[path][0])
        if path.startswith(tuple(+self.rotting)):
            bit = random.Random(path).randrange(8 * len(content))
            content[bit // 8] ^= 1 << bit % 8
            self._history.excuses.add(path)
        return io.BytesIO(content)

    def put(self, path, chunks, content_encoding=""):
        self._reach()[path] = (b"".join(chunks), int(EPOCH + self._world.now))

    def remove(self, path):
        self._reach().pop(path, None)

    def signed_url(self, path, seconds):
        return self.url + path


def install(world, network, blob_store, folder):
    _clocks(world)
    _chance(world)
    _threads(world)
    decode_in_pieces()
    tempfile.tempdir = folder
    os.fsync = os.fdatasync = lambda descriptor: None
    grpc.aio.insecure_channel = functools.partial(transport.Channel, network)
    broker_service.Server = consumer_service.Server = functools.partial(transport.Server, network)
    Stores._open = lambda self, url: blob_store
    Lease._tend_keeper = lambda *_: asyncio.sleep(0)  # The loop renews the lease as well.
    Process.create_connection = lambda _, make, host, port, **__: connect(network, make, host)
    Peer.__hash__ = Connection.__hash__ = Stream.__hash__ = Numbered.__hash__


def _clocks(world):
    def monotonic():
        world.now += 1e-6  # Code that waits for the clock to move must not spin for ever.
        return world.now

    time.monotonic = monotonic
    time.process_time = time.thread_time = lambda: 0.0
    time.time = lambda: EPOCH + world.now + (world.current.skew if world.current else 0)
    time.time_ns = lambda: int(time.time() * 1e9)
    Processor.__init__.__kwdefaults__["clock"] = time.time  # It was bound to the real one.


def _chance(world):
    random.seed(world.random.random())
    os.urandom = random._urandom = random.Random(world.random.random()).randbytes


def _threads(world):
    def submit(pool, work, *arguments, **keywords):
        future, lane = concurrent.futures.Future(), Lane(world.current)
        if pool._max_workers == 1:
            lane = vars(pool).setdefault("lane", lane)
        lane.add(lambda: threads._settle(future, lambda: work(*arguments, **keywords)))
        return future

    def shard_queue():
        lane = Lane(world.current)
        return SimpleNamespace(put=lambda call: call and lane.add(lambda: threads._settle(*call)))

    def send_without_waiting(coroutine, loop):
        loop.create_task(coroutine)
        return SimpleNamespace(result=lambda: 1)

    idents = itertools.count(1)
    concurrent.futures.ThreadPoolExecutor.submit = submit
    threads.queue = SimpleNamespace(SimpleQueue=shard_queue)
    threads.threading = SimpleNamespace(
        Thread=lambda **_: SimpleNamespace(start=lambda: None, ident=next(idents), native_id=0)
    )
    record.asyncio = SimpleNamespace(
        **vars(asyncio) | {"run_coroutine_threadsafe": send_without_waiting}
    )
