"""Executors in their own processes, fragments in S3, and brokers that demand TLS and a token."""

import asyncio
import json
import os
import pickle
import re
import sys
from pathlib import Path

import pyspark
import pytest

import gazette
from gazette.errors import DataError, InvalidInput, Unauthorized
from gazette.journal.client import JournalClient
from gazette.message.catalog import resolve_topic
from gazette.rpc.tokens import Capability
from gazette.spark.source import GazetteDataSource
from tests.spark.journals import N, rows_of
from tests.spark.read.test_ranges import TANGLED
from tests.support.brokers import BrokerCluster
from tests.support.dev import in_process_dev
from tests.support.tls import KEYS, Certificates

ROOT = Path(__file__).parents[2]


async def refuse_to_proxy(*arguments):
    raise DataError("this fragment should have come straight from the store")
    yield


@pytest.fixture
def certificates(tmp_path):
    return Certificates(tmp_path / "tls")


@pytest.fixture
async def options(tmp_path, s3_server, certificates, monkeypatch):
    """Of a secured broker, whose topic `input` lies in S3 and cannot be had through the broker."""
    topic = gazette.Topic("input", dict, replication=1, stores=[s3_server.store_url()])
    async with (
        in_process_dev(tmp_path / "writer") as dev,
        JournalClient(dev.broker_endpoint) as client,
    ):
        [journal] = (await resolve_topic(client, topic)).journals
        for content in TANGLED:
            await client.append(journal, content)
    monkeypatch.setattr("gazette.broker.reading.read.Reader._from_store", refuse_to_proxy)

    security = certificates.server(auth_keys=KEYS)
    async with (
        in_process_dev(tmp_path) as etcd_host,
        BrokerCluster(
            etcd_host.etcd_endpoint, tmp_path, security=security, default_replication=1
        ) as cluster,
    ):
        broker = (await cluster.start()).endpoint
        async with JournalClient(broker, security=certificates.client(auth_keys=KEYS)) as client:
            await resolve_topic(client, topic)
        yield {
            "broker": broker,
            "trustedcafile": certificates.ca,
            "certfile": certificates.cert,
            "certkeyfile": certificates.key,
        }


@pytest.mark.long
async def test_executors_read_s3_and_reach_brokers_with_a_token_that_no_log_shows(
    options, certificates, tmp_path
):
    security = certificates.client(auth_keys=KEYS)
    token = security.sign(Capability.LIST | Capability.APPLY | Capability.READ | Capability.APPEND)
    home = tmp_path / "spark"  # Executors keep their logs below it.
    home.mkdir()
    (home / "RELEASE").touch()
    for name in ("bin", "jars", "python"):
        (home / name).symlink_to(Path(pyspark.__file__).parent / name)
    environment = {name: value for name, value in os.environ.items() if "ACCESS_KEY" not in name}
    environment |= {
        "SPARK_HOME": str(home),
        "SPARK_SCALA_VERSION": "2.13",
        "SPARK_LOCAL_DIRS": str(home),
        "PYSPARK_PYTHON": sys.executable,
        "PYTHONPATH": os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", str(ROOT))]),
        "GAZETTE_PASS": token,  # Spark itself would redact a variable with "token" in its name.
    }
    arguments = json.dumps(options | {"authTokenEnv": "GAZETTE_PASS"})

    with (home / "driver.log").open("wb") as log:
        job = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "tests.spark.cluster_job", arguments),
            cwd=home,
            env=environment,
            stdout=log,
            stderr=log,
        )
        try:
            assert await job.wait() == 0, (home / "driver.log").read_text()[-8000:]
        finally:
            if job.returncode is None:
                job.kill()

    async with gazette.AsyncClient(options["broker"], security=security) as client:
        written = [row["n"] async for row in client.read(gazette.Topic("output", dict))]
    assert sorted(written) == [2, 4, 20, 22, 40]
    files = [Path(folder, name) for folder, _, names in os.walk(home) for name in names]
    logs = b"".join(file.read_bytes() for file in files)
    assert len(set(re.findall(rb'"SparkListenerTaskEnd".*?"Executor ID":"(\d+)"', logs))) == 2
    assert b"Physical Plan" in logs
    assert token.encode() not in logs
    assert b"Signature=" not in logs


async def test_secrets_are_read_at_each_connection_and_never_pickled(options, tmp_path):
    keys = tmp_path / "keys"
    keys.write_text(f"\ufeff{KEYS}\r\n")
    reader = GazetteDataSource(options | {"topic": "input", "authkeysfile": str(keys)}).reader(N)

    tasks = await asyncio.to_thread(reader.partitions)

    assert len(await asyncio.to_thread(rows_of, reader, tasks)) == 5
    assert KEYS.encode() not in pickle.dumps((reader, tasks))
    keys.write_text("A" * len(KEYS))
    with pytest.raises(Unauthorized):
        await asyncio.to_thread(rows_of, reader, tasks)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"authtokenenv": "NO_SUCH_VARIABLE"}, "NO_SUCH_VARIABLE is not set"),
        ({"authtokenenv": "ey.secret"}, "variable that it names is not set"),
        ({"authtokenfile": "ey.secret"}, "cannot read the file that the option 'authTokenFile'"),
        ({"authtokenfile": os.devnull}, "is empty"),
        ({"authtoken": "ey.secret"}, "unknown option 'authtoken'.*authTokenFile"),
        ({"authtokenenv": "A", "authkeysenv": "B"}, "give only one of"),
    ],
)
def test_a_secret_that_cannot_be_had_is_explained_and_not_repeated(topic, given, message):
    with pytest.raises(InvalidInput, match=message) as caught:
        topic.source(**given).schema()

    assert "ey.secret" not in str(caught.value)
