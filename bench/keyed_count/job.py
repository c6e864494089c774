"""The lines that every system counts, and the check of its answer."""

import contextlib
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import gazette
from bench import brokers, harness
from bench.keyed_count import workload
from bench.keyed_count.gazette_app import Total, topic

BROKER_FLAGS = "--broker.default-store=file:///", "--broker.default-replication=1"

_PUBLISH_BATCH = 1000


@dataclass(frozen=True)
class Job:
    lines: Path  # In a folder that the systems may work in.
    messages: int
    expected: Mapping[str, int]

    def rate(self, system: str, seconds: float, counts: Mapping[str, int]) -> float:
        """Messages a second, if the counts are right."""
        if counts != self.expected:
            keys = {*counts, *self.expected}
            wrong = sorted(key for key in keys if counts.get(key) != self.expected.get(key))
            raise harness.WrongResult(f"{system} miscounted {len(wrong)} keys, first {wrong[0]}")
        return self.messages / seconds

    def check_outputs(self, system: str, outputs: Iterable[Total]) -> None:
        """Each key's totals count up from 1 to its count, with none lost or repeated."""
        latest: dict[str, int] = {}
        for output in outputs:
            if output.total != latest.get(output.key, 0) + 1:
                raise harness.WrongResult(f"{system} published {output} out of turn")
            latest[output.key] = output.total
        if latest != self.expected:
            raise harness.WrongResult(f"{system} published too few totals, or too many")


def prepare(folder: Path, events: list[workload.Event] | None = None) -> Job:
    """Publishes the workload from several producers, and keeps the journal's bytes."""
    events, lines = events or workload.events(), folder / "events.jsonl"
    with (
        brokers.site() as site,
        site.broker(*BROKER_FLAGS) as broker,
        contextlib.ExitStack() as stack,
    ):
        clients = [
            stack.enter_context(gazette.Client(broker.address)) for _ in range(workload.PRODUCERS)
        ]
        for turn, start in enumerate(range(0, len(events), _PUBLISH_BATCH)):
            clients[turn % len(clients)].publish(topic, events[start : start + _PUBLISH_BATCH])
        with harness.DIRECT.open(f"{broker.address}/{topic.journal_names()[0]}") as journal:
            lines.write_bytes(journal.read())
    return Job(lines, len(events), dict(Counter(event.key for event in events)))
