"""Runs applications over an input that is in place on a real broker."""

import contextlib
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any

import msgspec

import gazette
from bench import brokers, harness
from bench.keyed_count.job import BROKER_FLAGS
from bench.nexmark import measured
from bench.nexmark.answers import Input
from bench.nexmark.events import Event
from bench.nexmark.measured import Measured
from bench.results import OURS
from bench.scaling.growth import Outcome, peak_megabytes


class Broker(contextlib.ExitStack):
    def __init__(self, events: list[Event]) -> None:
        super().__init__()
        self._events = events
        self._runs: Counter[str] = Counter()
        self._already_read: Counter[str] = Counter()

    def __enter__(self) -> "Broker":
        with contextlib.ExitStack() as stack:
            site = stack.enter_context(brokers.site())
            broker = stack.enter_context(site.broker(*BROKER_FLAGS))
            stack.callback(broker.process.kill)  # It would persist what nobody will read.
            self._cluster = site.cluster(broker)
            with gazette.Client(broker.address) as client:
                self._end = client.publish(measured.events, self._events)
            self.push(stack.pop_all())
        return self

    def rate(self, application: type[Measured], given: Input, query: str) -> float:
        """Events a second, if the output is right."""
        outcome, records = self.run(application)
        given.answer(query).check(OURS, records)
        return given.count / outcome.seconds

    def run(self, application: type[Measured]) -> tuple[Outcome, list[Any]]:
        """Timed from opening the store until the last commit is durable. Gives the output too."""
        with self._consuming(application) as (client, consumer):
            # Windows may go on closing after the last message has committed.
            before, ended = None, 0.0
            while (progress := self._progress(client)) != before:
                before, ended = progress, time.time()
            outcome = Outcome(ended - progress[0], peak_megabytes(consumer))
            consumer.process.terminate()  # It stops once its last ACK is written.
            consumer.process.wait()
            [topic] = application.outputs
            records = list(client.read(topic))[self._already_read[topic.name] :]
        self._already_read[topic.name] += len(records)
        return outcome, msgspec.to_builtins(records)

    def _progress(self, client: gazette.Client) -> tuple[float, int]:
        [(began, transactions)] = client.query(Measured.progress, after=self._end, _timeout=900)
        return began, transactions

    @contextlib.contextmanager
    def _consuming(
        self, application: type[Measured]
    ) -> Iterator[tuple[gazette.Client, harness.Served]]:
        self._runs[application.name] += 1
        target = f"{application.__module__}:{application.__name__}"
        afresh = f"--name={application.name}-{self._runs[application.name]}"
        with (
            harness.consumer(self._cluster, target, afresh) as consumer,
            gazette.Client(self._cluster.broker, consumer=consumer.address) as client,
        ):
            yield client, consumer
