"""A consumer's Prometheus metrics. Names are Go Gazette's where they mean the same."""

import asyncio
import time
from typing import Any

from prometheus_client import Counter, Gauge

_SHARD = ["shard"]
_SOURCE = ["shard", "journal"]

UP = Gauge("gazette_shard_up", "1 for each replica held here, by status.", ["shard", "status"])
LOG_OFFSET = Gauge("gazette_shard_recovery_offset", "How far a replica has played its log.", _SHARD)
LOG_LAG = Gauge("gazette_shard_standby_lag_bytes", "Recovery log still to be played.", _SHARD)
READ_HEAD = Gauge("gazette_shard_read_head", "The offset consumed and committed.", _SOURCE)
LAG = Gauge("gazette_shard_lag_bytes", "Known input that is not yet committed.", _SOURCE)
LAG_SECONDS = Gauge("gazette_shard_lag_seconds", "The wait of the oldest such input.", _SHARD)
DEAD_LETTERS = Gauge("gazette_shard_dead_letters", "Dead letters that wait, up to 1,000.", _SHARD)
TRANSACTIONS = Counter("gazette_shard_transactions", "Transactions committed.", _SHARD)
MESSAGES = Counter("gazette_shard_read_messages", "Committed messages consumed.", _SHARD)
DUPLICATES = Counter("gazette_shard_duplicate_messages", "Messages dropped by their UUID.", _SHARD)
BYTES = Counter("gazette_shard_read_bytes", "Bytes read from sources.", _SHARD)
LEFT_OUT = Counter(
    "gazette_shard_left_out_messages",
    "Messages that windows or a join left out, as late or as too far ahead.",
    ["shard", "layer", "reason"],
)
_PHASES = Counter(
    "gazette_shard_phase_seconds", "Time in each phase of transactions.", ["shard", "phase", "type"]
)


class Phase:
    """The seconds that a shard spends in one phase. As a context it times its block."""

    def __init__(self, shard: str, name: str, kind: str) -> None:
        self.add = _PHASES.labels(shard, name, kind).inc
        self._began = 0.0

    def __enter__(self) -> None:
        self._began = time.monotonic()

    def __exit__(self, *exc_info: object) -> None:
        self.add(time.monotonic() - self._began)


class Meters:
    """A primary's counters, looked up once and not at every step of a transaction."""

    def __init__(self, shard: str) -> None:
        self.transactions = TRANSACTIONS.labels(shard)
        self.messages = MESSAGES.labels(shard)
        self.duplicates = DUPLICATES.labels(shard)
        self.bytes = BYTES.labels(shard)
        # Go's names for the phases, each with whether the next transaction runs beside it.
        self.idle = Phase(shard, "10-not-running", "sync")
        self.consuming = Phase(shard, "20-consuming", "sync")
        self.stalled = Phase(shard, "30-stalled", "sync")
        self.preparing = Phase(shard, "40-preparing", "sync")
        self.committing = Phase(shard, "50-committing", "async")
        self.acknowledging = Phase(shard, "60-acknowledging", "async")

    def follow_commit(self, durable: asyncio.Future[Any], complete: asyncio.Future[Any]) -> None:
        """Count a commit that has just begun, and time the phases that it has still to go."""
        since = time.monotonic()

        def end(phase: Phase) -> None:
            nonlocal since
            began, since = since, time.monotonic()
            phase.add(since - began)

        self.transactions.inc()
        durable.add_done_callback(lambda _: end(self.committing))
        complete.add_done_callback(lambda _: end(self.acknowledging))


def forget(shard: str, *gauges: Gauge) -> None:
    """A gauge must not outlive what it measures."""
    for gauge in gauges:
        gauge.remove_by_labels({"shard": shard})
