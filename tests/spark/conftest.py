import asyncio
import itertools

import pytest
from pyspark.sql.datasource import CaseInsensitiveDict

import gazette
from gazette.journal.client import JournalClient
from gazette.message.catalog import resolve_topic
from gazette.spark.source import GazetteDataSource
from tests.support.dev import DevProcess
from tests.support.outside.s3 import s3_server
from tests.support.outside.spark import spark

__all__ = ["s3_server", "spark"]

NUMBERS = itertools.count()


class Scratch:
    """A topic name that no other test uses, and ways to reach it without Spark."""

    def __init__(self, broker, name=None):
        self.broker = broker
        self.name = name or f"rows-{next(NUMBERS)}"
        self.options = {"broker": broker, "topic": self.name}
        self.journal = f"{self.name}/part-000"

    def call(self, action):
        async def connected():
            async with JournalClient(self.broker) as client:
                return await action(client)

        return asyncio.run(connected())

    def create(self, partitions=1):
        topic = gazette.Topic(self.name, dict, partitions=partitions)
        return self.call(lambda client: resolve_topic(client, topic))

    def append(self, content, journal=None, **options):
        self.call(lambda client: client.append(journal or self.journal, content, **options))

    def raw(self, journal=None):
        async def read(client):
            return b"".join([chunk.data async for chunk in client.read(journal or self.journal)])

        return self.call(read)

    def source(self, **options):
        """The data source as a worker builds it. Calling it directly spares the JVM's time."""
        return GazetteDataSource(CaseInsensitiveDict(self.options | options))

    def read(self, schema):
        reader = self.source().reader(schema)
        batches = (batch for part in reader.partitions() for batch in reader.read(part))
        return [row for batch in batches for row in batch.to_pylist()]


@pytest.fixture(scope="session")
def dev(tmp_path_factory):
    with DevProcess(tmp_path_factory.mktemp("dev")) as process:
        yield process


@pytest.fixture(scope="session")
def broker(dev):
    return dev.broker


@pytest.fixture
def topic(broker):
    return Scratch(broker)


@pytest.fixture(scope="session")
def root(dev):
    """The broker's file root."""
    return dev.directory / "fragments"
