"""Each system is running and idle when its input is committed, and is timed from outside."""

import asyncio
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from confluent_kafka import ConsumerGroupTopicPartitions, IsolationLevel

import gazette
from bench import brokers, harness, report
from bench.kafka_connectors.trial import Samples, Trial
from bench.keyed_count import gazette_app, kafka, workload
from bench.keyed_count.job import BROKER_FLAGS, Job
from bench.report import OURS, at_least, ratio
from gazette.journal.client import JournalClient

BARE, UNDECODED, QUIX = "A bare consumer", "A bare consumer that decodes nothing", "Quix Streams"

_COUNTED = 150_000
_APPS = f"{__package__}.apps"
# No system leaves this long between two commits once it has written all but a few totals.
_QUIET_SECONDS = 1.5


def main(repeats: int) -> None:
    events = workload.events()
    counted = events[: harness.scaled(_COUNTED)]
    with (
        tempfile.TemporaryDirectory(prefix="gazette-bench-") as folder,
        kafka.broker(Path(folder)) as address,
    ):

        def on(events: list[workload.Event], system: Callable[[Trial], float]) -> float:
            return system(Trial(address, events))

        on(counted, bare)  # Warms the JVM.
        readers = {
            OURS: partial(on, events, ours_in),
            BARE: partial(on, events, partial(bare, flag="decode")),
            UNDECODED: partial(on, events, bare),
        }
        report.record(
            "Kafka in",
            "messages/s",
            report.in_turn(repeats, readers),
            at_least(0.5, of=BARE),
            ratio(of=UNDECODED),
            note=f"{len(events):,} records",
        )
        counters = {OURS: partial(on, counted, ours_through), QUIX: partial(on, counted, quix)}
        report.record(
            "Keyed count, Kafka to Kafka",
            "messages/s",
            report.in_turn(repeats, counters),
            at_least(2, of=QUIX),
            note=f"{len(counted):,} records",
        )


def bare(trial: Trial, flag: str = "") -> float:
    arguments = [trial.kafka, trial.topic, str(len(trial.events) - 1), flag]
    with _running(sys.executable, "-m", f"{__package__}.bare", *arguments) as consumer:
        assert consumer.stdout is not None
        consumer.stdout.readline()
        began = trial.release()
        return trial.rate(began, float(consumer.stdout.readline()))


def ours_in(trial: Trial) -> float:
    """Until the journal has the ACK that commits the last message."""
    [journal] = gazette_app.topic.journal_names()

    def is_mirrored(_: int) -> bool:
        group = ConsumerGroupTopicPartitions(f"gazette.{trial.topic}-in")
        [answer] = trial.admin.list_consumer_group_offsets([group]).values()
        return any(each.offset > len(trial.events) for each in answer.result().topic_partitions)

    with _gazette(trial, f"{_APPS}:source") as address, _heads(address) as head_of:
        heads = Samples(partial(head_of, journal))
        heads.take_until(bool)
        began = trial.release()
        # Seldom at first, as each look costs the broker time.
        heads.take_until(lambda head: head > trial.size * 1.4, pause=0.15)
        heads.take_until(_still_for(_QUIET_SECONDS))
        heads.take_until(is_mirrored)
        ended = heads.reached(heads.take_until(bool))
        with gazette.Client(address) as client:
            if list(client.read(gazette_app.topic)) != trial.events:
                raise harness.WrongResult("the topic does not hold Kafka's records, in their order")
    return trial.rate(began, ended)


def ours_through(trial: Trial) -> float:
    count = f"{gazette_app.__name__}:PublishingCount"
    with _gazette(trial, f"{_APPS}:source", count, f"{_APPS}:sink"):
        return _count(trial, OURS)


def quix(trial: Trial) -> float:
    program = [str(kafka.quix_python()), "-I", str(Path(__file__).with_name("quix_app.py"))]
    with (
        tempfile.TemporaryDirectory(prefix="gazette-bench-") as folder,
        _running(*program, trial.kafka, trial.topic, str(len(trial.events)), folder),
    ):
        return _count(trial, QUIX)


def _count(trial: Trial, system: str) -> float:
    """Until a read-committed consumer may see the last total."""
    Samples(partial(trial.end_of_totals, IsolationLevel.READ_UNCOMMITTED)).take_until(bool)
    ends, is_still = Samples(trial.end_of_totals), _still_for(_QUIET_SECONDS)
    began = trial.release()
    ends.take_until(lambda end: is_still(end) and end >= len(trial.events))
    totals, end = trial.read_totals()
    expected = Counter(event.key for event in trial.events)
    Job(Path(), len(trial.events), dict(expected)).check_outputs(system, totals)
    return trial.rate(began, ends.reached(end))


def _still_for(seconds: float) -> Callable[[int], bool]:
    since: dict[int, float] = {}
    return lambda offset: time.time() - since.setdefault(offset, time.time()) >= seconds


@contextlib.contextmanager
def _gazette(trial: Trial, *applications: str) -> Iterator[str]:
    """A broker, whose address it yields, and a process for each application."""
    os.environ.update(BENCH_KAFKA=trial.kafka, BENCH_KAFKA_TOPIC=trial.topic)
    with contextlib.ExitStack() as stack:
        site = stack.enter_context(brokers.site())
        broker = stack.enter_context(site.broker(*BROKER_FLAGS))
        for application in applications:
            stack.enter_context(harness.consumer(site.cluster(broker), application))
        yield broker.address


@contextlib.contextmanager
def _heads(address: str) -> Iterator[Callable[[str], int]]:
    with asyncio.Runner() as runner:
        client = JournalClient(address, patience=60)
        try:
            yield lambda journal: runner.run(client.head(journal))
        finally:
            runner.run(client.close())


@contextlib.contextmanager
def _running(*command: str) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(command, cwd=harness.ROOT, stdout=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()
