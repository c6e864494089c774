"""Backfills on real Spark, and the command."""

import asyncio
import contextlib
import signal
from collections import Counter

import pytest
from click.testing import CliRunner
from pyspark import TaskContext

import gazette
import gazette.spark
from gazette.cli.gazette import main
from gazette.consumer.transaction import context_of
from gazette.errors import GazetteError, InvalidInput
from tests.support.apps import Click, counter
from tests.support.consumers import assert_each_total_once, running

CLICKS = [Click(f"user-{n % 7}") for n in range(300)]


class Flaky(counter("flaky-backfill", partitions=2)):
    def consume(self, txn, click):
        super().consume(txn, click)
        if click.user == "trouble" and TaskContext.get().attemptNumber() == 0:
            context_of(txn).outputs.flush()
            raise RuntimeError("the first attempt fails")


class Broken(counter("broken-backfill")):
    def consume(self, txn, click):
        raise KeyError("a bug")


def command(dev, name):
    flags = [f"--broker.address={dev.broker}", f"--etcd.address={dev.etcd}"]
    return CliRunner().invoke(main, ["backfill", f"{__name__}:{name}", *flags])


@pytest.fixture(autouse=True)
def leave_the_process_alone(monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr("gazette.cli.common.configure_logging", lambda *_: None)


@pytest.mark.long
def test_the_command_counts_once_through_a_failed_task(spark, dev, monkeypatch):
    shared = contextlib.nullcontext(spark)
    monkeypatch.setattr("gazette.spark.sessions.local_or_submitted_spark", lambda *_: shared)
    history = [*CLICKS, Click("trouble"), *CLICKS]
    with gazette.Client(dev.broker) as client:
        client.publish(Flaky.clicks, history)

        result = command(dev, "Flaky")

        assert result.exit_code == 0, result.output
        assert_each_total_once(client.read(Flaky.totals), Counter(c.user for c in history))
    assert "Backfill: 100% of" in result.stderr
    assert "2 of 2 shards done" in result.stderr


def test_a_bug_is_reported_with_its_place_and_without_java(spark, dev):
    with gazette.Client(dev.broker) as client:
        client.publish(Broken.clicks, CLICKS)

    with pytest.raises(GazetteError) as failure:
        gazette.spark.backfill(spark, Broken, broker=dev.broker, etcd=dev.etcd)

    assert "KeyError: 'a bug'" in str(failure.value)
    assert "broken-backfill-clicks/part-000 at offset 0" in str(failure.value)
    assert "org.apache" not in str(failure.value)


def test_an_application_that_executors_cannot_import_is_refused(spark, dev):
    with pytest.raises(InvalidInput, match="define it at the top level of a module"):
        gazette.spark.backfill(spark, counter("local"), broker=dev.broker, etcd=dev.etcd)


Busy = counter("busy-backfill")


async def test_the_command_refuses_while_consumers_run(spark, dev):
    async with running(Busy, dev, id="the-consumer"):
        result = await asyncio.to_thread(command, dev, "Busy")

    assert result.exit_code == 1
    assert "cannot backfill busy-backfill while its consumers run (the-consumer)" in result.stderr


def test_speculation_is_refused_as_its_copies_would_fence_each_other(spark, dev, monkeypatch):
    speculating = spark.sparkContext.getConf().set("spark.speculation", "TRUE")
    monkeypatch.setattr(spark.sparkContext, "getConf", lambda: speculating)

    with pytest.raises(InvalidInput, match=r"spark\.speculation=false"):
        gazette.spark.backfill(spark, Broken, broker=dev.broker, etcd=dev.etcd)
