"""A write and a backfill through a broker that demands TLS and tokens, with fragments in S3."""

import asyncio

import pyarrow as pa
import pytest
from pyspark.sql.pandas.types import from_arrow_schema

import gazette
from gazette.consumer.backfill.run import (
    BackfillConfig,
    backfill_shard,
    begin_backfill,
    check_ready,
)
from gazette.errors import DataError, Unauthorized
from gazette.journal.client import JournalClient
from gazette.protocol import broker_pb2 as pb
from gazette.spark.source import GazetteDataSource
from tests.support.apps import counter
from tests.support.brokers import BrokerCluster
from tests.support.consumers import assert_each_total_once
from tests.support.tls import KEYS, Certificates
from tests.support.waiting import eventually


async def refuse_to_proxy(*arguments):
    raise DataError("this fragment should have come straight from the store")
    yield


async def test_what_a_transaction_wrote_is_backfilled_from_s3(
    dev, s3_server, tmp_path, monkeypatch
):
    app, certificates = counter("secured"), Certificates(tmp_path / "tls")
    security, journal = certificates.client(auth_keys=KEYS), "secured-clicks/part-000"
    monkeypatch.setenv("THE_KEYS", KEYS)
    cluster = BrokerCluster(
        dev.etcd,
        tmp_path,
        security=certificates.server(auth_keys=KEYS),
        default_replication=1,
        default_stores=[s3_server.store_url()],
    )

    def write(transaction):
        options = {"broker": broker, "topic": "secured-clicks", "transactionid": transaction}
        options |= {"trustedcafile": certificates.ca, "authkeysenv": "THE_KEYS"}
        options |= {"certfile": certificates.cert, "certkeyfile": certificates.key}
        rows = pa.record_batch({"user": ["ann"] * 100})
        writer = GazetteDataSource(options).writer(from_arrow_schema(rows.schema), False)
        writer.commit([writer.write(iter([rows]))])

    async def persisted():
        return (await client.fragments(journal))[0].spec.backing_store

    async with cluster:
        broker = (await cluster.start()).endpoint
        await asyncio.to_thread(write, "first")
        async with JournalClient(broker, security=security) as client:
            spec = (await client.get(journal)).spec
            spec.fragment.length = 1024
            await client.apply([pb.ApplyRequest.Change(upsert=spec, expect_mod_revision=-1)])
            await asyncio.to_thread(write, "second")
            await eventually(persisted, "a fragment to reach S3")

        # Only now: a write reads its commit journal through a broker.
        monkeypatch.setattr("gazette.broker.reading.read.Reader._from_store", refuse_to_proxy)
        config = BackfillConfig(broker, dev.etcd, security, gazette.Security())
        async with begin_backfill(app, config) as run:
            await backfill_shard(app, config, run.tasks[0])

        async with gazette.AsyncClient(broker, security=security) as reader:
            assert_each_total_once([t async for t in reader.read(app.totals)], {"ann": 200})
        tokenless = BackfillConfig(broker, dev.etcd, certificates.client(), gazette.Security())
        with pytest.raises(Unauthorized):
            await check_ready(app, tokenless)
