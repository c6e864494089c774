"""Runs the count on Gazette and on Go Gazette, each time on a new broker of its own kind."""

import asyncio
import time

import gazette
from bench import brokers, go, harness
from bench.keyed_count import gazette_app
from bench.keyed_count.gazette_app import KeyedCount, topic, totals
from bench.keyed_count.job import BROKER_FLAGS, Job
from gazette.journal.client import JournalClient

[_EVENTS], [_TOTALS] = topic.journal_names(), totals.journal_names()


def ours(job: Job, application: str, disks: bool = False) -> float:
    """Timed from opening the store until the last message's commit is durable."""
    with brokers.site() as site, site.broker(*BROKER_FLAGS, *[site.disk()] * disks) as broker:
        with gazette.Client(broker.address) as client:
            client.publish(topic, [])  # Creates the journal, with the default spec.
        position = asyncio.run(_append(job, broker.address))
        with (
            harness.consumer(site.cluster(broker), f"{gazette_app.__name__}:{application}") as app,
            gazette.Client(broker.address, consumer=app.address) as client,
        ):
            [began] = client.query(KeyedCount.started, after=position, _timeout=900)
            seconds = time.time() - began
            [counts] = client.query(KeyedCount.counts)
            if getattr(gazette_app, application).outputs:
                _check_outputs(job, application, client)
    return job.rate(application, seconds, counts)


def theirs(job: Job, store: str, publishing: bool = False) -> float:
    """Timed as ours is."""
    go.require()
    flags = [f"--count.store={store}", *([f"--count.output={_TOTALS}"] if publishing else [])]
    with (
        brokers.site() as site,
        go.broker(site) as broker,
        go.consumer(site.cluster(broker), *flags) as consumer,
    ):
        go.create_journals(broker.address, _EVENTS, _TOTALS)
        asyncio.run(_append(job, broker.address))
        go.create_shard(consumer, _EVENTS)
        status = go.committed(consumer, job.messages)
        counts = go.counts(consumer)
        if publishing:
            with gazette.Client(broker.address) as client:
                _check_outputs(job, go.NAME, client)
    return job.rate(go.NAME, status.last_commit_at - status.opened_at, counts)


async def _append(job: Job, address: str) -> gazette.Position:
    async with JournalClient(address, patience=60) as client:
        with job.lines.open("rb") as lines:
            while chunk := lines.read(1 << 20) + lines.readline():
                end = (await client.append(_EVENTS, chunk)).commit.end
    return gazette.Position({_EVENTS: end})


def _check_outputs(job: Job, system: str, client: gazette.Client) -> None:
    """The last ACK follows the last commit, and may still be on its way."""
    deadline = time.monotonic() + 30
    while len(outputs := list(client.read(totals))) < job.messages and time.monotonic() < deadline:
        time.sleep(0.1)
    job.check_outputs(system, outputs)
