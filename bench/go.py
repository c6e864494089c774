"""Go Gazette as a peer: its broker, and the program in `go_driver`, from GO_GAZETTE_BIN.

Whatever starts one of them raises `Absent` where it cannot run.
"""

import asyncio
import contextlib
import functools
import json
import os
import re
import subprocess
import tempfile
import time
import urllib.error
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from bench import brokers, harness
from gazette.journal.client import JournalClient
from gazette.protocol.labels import CONTENT_TYPE, JSON_LINES, RECOVERY_LOG
from tests.support.ports import free_port

NAME = "Go Gazette"
DRIVER = "bench-driver"
SHARD = "count-000"


class Status(msgspec.Struct):
    """Of the shard's primary. Times are those of `time.time()`, and 0 until the event."""

    opened_at: float
    first_commit_at: float
    last_commit_at: float
    committed: int  # Messages whose commit is durable, counted since this process opened the store.


def require(name: str = DRIVER) -> str:
    """The path of a program that can run."""
    if not (folder := os.environ.get("GO_GAZETTE_BIN")):
        raise harness.Absent("GO_GAZETTE_BIN is not set")
    if not (path := Path(folder, name).resolve()).is_file():
        raise harness.Absent(f"GO_GAZETTE_BIN holds no {name}")
    if (version := _etcd_version()) < (3, 5):
        raise harness.Absent(
            "Go Gazette needs etcd 3.5 or later on PATH, not {}.{}".format(*version)
        )
    return str(path)


@contextlib.contextmanager
def broker(site: brokers.Site, *flags: str) -> Iterator[harness.Served]:
    """As `site.broker`, with a cluster of its own in etcd: it never joins our brokers."""
    port = free_port()
    command = [require("gazette"), "serve", "--broker.host=127.0.0.1", f"--broker.port={port}"]
    command += [f"--etcd.address={site.etcd}", "--etcd.prefix=/go/brokers"]
    command += [f"--broker.file-root={site.file_root}", *flags]
    with _server(port, command) as served:
        yield served


@contextlib.contextmanager
def consumer(cluster: harness.Cluster, *flags: str) -> Iterator[harness.Served]:
    """The keyed count. Flags: `--count.store=json|rocksdb`, `--count.output=JOURNAL`, and Go's."""
    if "--count.store=rocksdb" in flags and "rocksdb" not in drive("stores")["stores"]:
        raise harness.Absent(f"{DRIVER} was built without RocksDB")
    port = free_port()
    command = [require(), "serve", "--consumer.host=127.0.0.1", f"--consumer.port={port}"]
    command += [f"--etcd.address={cluster.etcd}", "--etcd.prefix=/go/consumers"]
    command += [f"--broker.address={cluster.broker}", "--broker.cache.size=256"]
    # It reads a recovery log's persisted fragments from the store, never through a broker.
    command += [f"--broker.file-root={cluster.file_root}", *flags]
    with _server(port, command) as served:
        yield served


def create_journals(address: str, *names: str, replication: int = 1) -> None:
    """Journals of JSON lines, and the shard's recovery log. Any broker will do."""
    changes = []
    for name, content_type in {
        **dict.fromkeys(names, JSON_LINES),
        f"go-logs/{SHARD}": RECOVERY_LOG,
    }.items():
        changes.append(brokers.creation(name, replication))
        changes[-1].upsert.labels.labels.add(name=CONTENT_TYPE, value=content_type)

    async def apply() -> None:
        async with JournalClient(address, patience=60) as client:
            await client.apply(changes)

    asyncio.run(apply())


def create_shard(served: harness.Served, source: str, standbys: int = 0) -> None:
    drive("shard", consumer=served.address, id=SHARD, source=source, standbys=standbys)


def committed(served: harness.Served, messages: int, timeout: float = 900) -> Status:
    """Waits until this process is primary, and has committed so many messages itself."""
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        status = msgspec.json.decode(_get(served, f"status?messages={messages}"), type=Status)
        if status.opened_at and status.committed >= messages:
            return status
    raise TimeoutError(f"Go's consumer did not commit {messages} messages: {status}")


def counts(served: harness.Served) -> dict[str, int]:
    """Ask the primary, while no message is on its way."""
    return msgspec.json.decode(_get(served, "counts"), type=dict[str, int])


def drive(subcommand: str, **flags: object) -> dict[str, Any]:
    """The JSON that a subcommand prints. `go_driver/main.go` lists them."""
    command = [require(), subcommand, *(f"--{name}={value}" for name, value in flags.items())]
    with tempfile.TemporaryDirectory(prefix="gazette-bench-") as home:
        done = subprocess.run(command, env=_environment(home), capture_output=True, timeout=900)
    if done.returncode:
        raise RuntimeError(f"{DRIVER} {subcommand} failed: {done.stderr.decode()}")
    return dict(json.loads(done.stdout))


@contextlib.contextmanager
def _server(port: int, command: list[str]) -> Iterator[harness.Served]:
    # No grace: the last member of a Go cluster waits for a successor for good.
    with (
        tempfile.TemporaryDirectory(prefix="gazette-bench-") as home,
        harness.server(port, command, _environment(home), grace=0) as served,
    ):
        yield served


def _get(served: harness.Served, path: str) -> bytes:
    try:
        with harness.DIRECT.open(f"{served.address}/count/{path}", timeout=60) as response:
            return bytes(response.read())
    except urllib.error.HTTPError as error:
        raise RuntimeError(f"Go's consumer: {error.read().decode()}") from error


def _environment(home: str) -> dict[str, str]:
    """Nothing of the developer's own settings or cloud accounts."""
    return {"HOME": home, "TMPDIR": home, "AWS_EC2_METADATA_DISABLED": "true"}


@functools.cache
def _etcd_version() -> tuple[int, ...]:
    text = subprocess.check_output([brokers.etcd_program(), "--version"], text=True)
    return tuple(map(int, re.findall(r"\d+", text)[:2]))
