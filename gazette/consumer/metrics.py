"""A consumer's Prometheus metrics. Names are Go Gazette's where they mean the same."""

import contextlib
import time
from collections.abc import Iterator

from prometheus_client import Counter, Gauge

_SHARD = ["shard"]
_SOURCE = ["shard", "journal"]

UP = Gauge("gazette_shard_up", "1 for each replica held here, by status.", ["shard", "status"])
LOG_OFFSET = Gauge("gazette_shard_recovery_offset", "How far a replica has played its log.", _SHARD)
LOG_LAG = Gauge("gazette_shard_standby_lag_bytes", "Recovery log still to be played.", _SHARD)
READ_HEAD = Gauge("gazette_shard_read_head", "The offset consumed and committed.", _SOURCE)
LAG = Gauge("gazette_shard_lag_bytes", "Known input that is not yet committed.", _SOURCE)
TRANSACTIONS = Counter("gazette_shard_transactions", "Transactions committed.", _SHARD)
MESSAGES = Counter("gazette_shard_read_messages", "Committed messages consumed.", _SHARD)
BYTES = Counter("gazette_shard_read_bytes", "Bytes read from sources.", _SHARD)
_PHASES = Counter(
    "gazette_shard_phase_seconds", "Time in each phase of transactions.", ["shard", "phase", "type"]
)

# Go's names for the phases, each with whether the next transaction runs beside it.
IDLE = ("10-not-running", "sync")
CONSUMING = ("20-consuming", "sync")
STALLED = ("30-stalled", "sync")
PREPARING = ("40-preparing", "sync")
COMMITTING = ("50-committing", "async")
ACKNOWLEDGING = ("60-acknowledging", "async")


def add_phase(shard: str, phase: tuple[str, str], seconds: float) -> None:
    _PHASES.labels(shard, *phase).inc(seconds)


@contextlib.contextmanager
def timing(shard: str, phase: tuple[str, str]) -> Iterator[None]:
    began = time.monotonic()
    try:
        yield
    finally:
        add_phase(shard, phase, time.monotonic() - began)


def forget(shard: str, *gauges: Gauge) -> None:
    """A gauge must not outlive what it measures."""
    for gauge in gauges:
        gauge.remove_by_labels({"shard": shard})
