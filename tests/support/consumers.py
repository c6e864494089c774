"""Consumers for tests: in this process, and as `gazette run`."""

import asyncio
import contextlib
import json
import signal
import subprocess
import sys
import urllib.request
from collections import defaultdict
from pathlib import Path

import gazette
from gazette.consumer.config import ConsumerConfig
from gazette.consumer.service import Consumer
from tests.support.freezing import freeze
from tests.support.ports import free_port
from tests.support.waiting import eventually, wait_until

ROOT = Path(__file__).resolve().parents[2]

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def http_get(url):
    """The status and body, also of a refusal."""
    try:
        with _DIRECT.open(url, timeout=90) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read().decode()


def shards_at(address):
    return json.loads(http_get(f"{address}/debug/shards")[1])


@contextlib.asynccontextmanager
async def running(application, dev, **settings):
    """An in-process consumer on a DevProcess. Yields a client that can query it."""
    config = ConsumerConfig(dev.broker, dev.etcd, host="127.0.0.1", port=0, **settings)
    consumer = Consumer(application, config)
    task = asyncio.create_task(consumer.run(asyncio.Event()))
    try:
        await eventually(lambda: consumer.ready.is_set() or task.done(), "the consumer to start")
        if task.done():
            task.result()
        async with gazette.AsyncClient(dev.broker, consumer=consumer.endpoint) as client:
            client.endpoint = consumer.endpoint
            yield client
    finally:
        if not task.done():
            task.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await task


async def failure_of(client):
    """The error of the first shard to fail."""

    async def errors():
        shards = await asyncio.to_thread(shards_at, client.endpoint)
        return [error for shard in shards for error in shard["errors"]]

    return (await eventually(errors, "a shard to fail"))[0]


async def notes_of(client):
    shards = await asyncio.to_thread(shards_at, client.endpoint)
    return [note for shard in shards for note in shard["notes"]]


def is_settled(shards, replicas):
    """Whether every shard has a primary and replicas - 1 hot standbys."""
    wanted = ["PRIMARY"] + ["STANDBY"] * (replicas - 1)
    return bool(shards) and all(sorted(shard["replicas"].values()) == wanted for shard in shards)


async def settled(client, replicas=1):
    async def check():
        return is_settled(await asyncio.to_thread(shards_at, client.endpoint), replicas)

    await eventually(check, f"{replicas} replicas of every shard")


def assert_each_total_once(totals, expected):
    """With clicks of 1, a user's outputs must be exactly 1, 2, ... up to the count."""
    seen = defaultdict(list)
    for total in totals:
        seen[total.user].append(total.total)
    assert seen == {user: list(range(1, count + 1)) for user, count in expected.items()}


class ConsumerProcess:
    def __init__(
        self, reference, broker, etcd, directory, name, *flags, port=None, cwd=ROOT, under=()
    ):
        self.name = name
        port = port or free_port()
        self.address = f"http://127.0.0.1:{port}"
        self._log_path = Path(directory) / f"{name}.log"
        command = [*under, sys.executable, "-m", "gazette.cli", "run", reference]
        command += ["--log.level=info"]
        command += [f"--broker.address={broker}", f"--etcd.address={etcd}"]
        command += ["--consumer.host=127.0.0.1", f"--consumer.port={port}"]
        command += [f"--consumer.id={name}", f"--consumer.zone={name}"]
        command += [f"--consumer.dir={directory}", *flags]
        with self._log_path.open("ab") as log:
            self.process = subprocess.Popen(command, cwd=cwd, stdout=log, stderr=log)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        print(f"--- {self.name}\n{self.log()}")

    def log(self):
        return self._log_path.read_text()

    def wait_ready(self):
        def ready():
            assert self.process.poll() is None, self.log()
            with contextlib.suppress(OSError):
                return http_get(f"{self.address}/debug/ready")[0] == 200

        wait_until(ready, f"{self.name} to be ready")
        return self

    def shards(self):
        return shards_at(self.address)

    def wait_settled(self, replicas):
        def settled():
            shards = self.shards()
            return is_settled(shards, replicas) and shards

        return wait_until(settled, f"{replicas} replicas of every shard")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def freeze(self):
        freeze(self.process)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)
