"""Kafka, PostgreSQL, the scoring service and `gazette dev`, on free loopback ports."""

import asyncio
import contextlib
import os
import random
import socket
import sys
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

import aiohttp
import msgspec
import psutil
from confluent_kafka import KafkaError, Producer
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from examples.local.kafka import QUICK_START, LocalKafka
from examples.local.postgres import LocalPostgres
from examples.local.servers import PATIENCE_SECONDS, Servers
from examples.local.workspace import Workspace
from gazette.errors import Unavailable

# `gazette dev` gives them the ports after the broker's, in this order.
APPLICATIONS = ("Screen", "Totals", "payments_in", "merchants_in")
KAFKA_PARTITIONS = 3
_OTHERS = ("etcd", "scoring", "kafka", "controller", "postgres")


class Systems(Servers):
    def __init__(self, workspace: Workspace, http: aiohttp.ClientSession) -> None:
        super().__init__(workspace, http, consecutive_ports("gazette", *APPLICATIONS, *_OTHERS))
        # The applications read these, in every process that imports them.
        os.environ.update(
            KAFKA=f"127.0.0.1:{self.ports['kafka']}",
            DATABASE_URL=f"postgresql://tester@127.0.0.1:{self.ports['postgres']}/postgres",
            SCORING_URL=self.url("scoring"),
        )

    async def start_others(self) -> None:
        await asyncio.gather(
            asyncio.to_thread(self._start_kafka),
            asyncio.to_thread(self._start_postgres),
            self.start("scoring", ["examples.fraud.scoring"], {"port": self.ports["scoring"]}),
        )

    async def start_gazette(self) -> None:
        command = ["gazette.cli", "dev", *(f"examples.fraud.app:{each}" for each in APPLICATIONS)]
        options = {
            "dir": self.workspace.folder / "gazette",
            "port": self.ports["gazette"],
            "etcd-port": self.ports["etcd"],
        }
        await self.start("gazette", command, options)
        for application in APPLICATIONS:
            await self.wait_until_ready(application, "gazette")

    def kill_gazette(self) -> None:
        """All its processes are stopped first, so that none sees another die."""
        dev = self.running.pop("gazette")
        processes = [psutil.Process(dev.pid), *psutil.Process(dev.pid).children(recursive=True)]
        for action in (psutil.Process.suspend, psutil.Process.kill):
            for process in processes:
                with contextlib.suppress(psutil.NoSuchProcess):
                    action(process)
        dev.wait()

    async def split(self, application: str, shard: str) -> list[str]:
        """Returns the ids of the application's shards."""
        gazctl = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "gazette.cli.gazctl", "shards", "split", "-l", f"id={shard}"),
            f"--broker.address={self.url('gazette')}",
            f"--consumer.address={self.url(application)}",
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        output, _ = await asyncio.wait_for(gazctl.communicate(), PATIENCE_SECONDS)
        if gazctl.returncode:
            raise Unavailable(f"gazctl could not split {shard}:\n{output.decode()}")
        return [each.id for each in await self.shards(application)]

    def send(self, payments: Iterable[Mapping[str, Any]]) -> None:
        errors: list[KafkaError | None] = []
        for payment in payments:
            at: datetime = payment["at"]
            self._producer.produce(
                "payments",
                msgspec.json.encode(payment),
                key=payment["card"],
                timestamp=round(at.timestamp() * 1000),
                on_delivery=lambda error, _: errors.append(error),
            )
        if self._producer.flush(PATIENCE_SECONDS) or any(errors):
            raise Unavailable(f"Kafka did not take the payments: {set(filter(None, errors))}")

    def set_merchants(self, categories: Mapping[int, str]) -> None:
        with self._postgres.connect() as connection:
            connection.cursor().executemany(
                "INSERT INTO merchants VALUES (%s, %s) "
                "ON CONFLICT (id) DO UPDATE SET category = excluded.category",
                categories.items(),
            )

    def _start_kafka(self) -> None:
        (folder := self.workspace.folder / "kafka").mkdir()
        flags = [*QUICK_START, f"-Djava.io.tmpdir={folder}"]
        kafka = LocalKafka(folder, self.ports["kafka"], self.ports["controller"], "", flags)
        kafka.start()
        settings: dict[str, Any] = {"bootstrap.servers": kafka.address}
        admin = AdminClient(settings)
        admin.create_topics([NewTopic("payments", KAFKA_PARTITIONS)])["payments"].result()
        self._producer = Producer(settings | {"enable.idempotence": True})

    def _start_postgres(self) -> None:
        self.workspace.folder.chmod(0o711)  # Under root, it runs as another user.
        (folder := self.workspace.folder / "postgres").mkdir()
        self._postgres = LocalPostgres(folder, self.ports["postgres"])
        self._postgres.start()
        with self._postgres.connect() as connection:
            connection.execute(
                "CREATE TABLE merchants (id int PRIMARY KEY, category text NOT NULL)"
            )


def consecutive_ports(*names: str) -> dict[str, int]:
    """Below those that the system gives to connections, which could take one before a restart."""
    for _ in range(100):
        ports = dict(zip(names, range(random.randrange(30000, 32700), 32768), strict=False))
        with contextlib.suppress(OSError):
            for port in ports.values():
                socket.create_server(("127.0.0.1", port)).close()
            return ports
    raise Unavailable("found no free ports from 30000 to 32767")
