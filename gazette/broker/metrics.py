"""Prometheus metrics. Those that mean the same as Go Gazette's have its names."""

import functools
from collections import Counter as Tally
from collections.abc import Callable, Iterable, Iterator
from urllib.parse import urlsplit

from prometheus_client import REGISTRY, Counter, Gauge
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from gazette.protocol import broker_pb2 as pb

# These two only ever rise. As counters, the library would add "_total" to their names.
_STARTED = Gauge("gazette_journal_server_started_totals", "Calls begun.", ["operation"])
_COMPLETED = Gauge(
    "gazette_journal_server_completed_totals", "Calls ended.", ["operation", "status"]
)
READ_BYTES = Counter("gazette_broker_read_bytes", "Content sent to readers.")
APPENDED_BYTES = Counter("gazette_broker_appended_bytes", "Content acknowledged as primary.")
COMMITS = Counter("gazette_spool_commits", "Commits to spools.")
COMMIT_BYTES = Counter("gazette_spool_commit_bytes", "Bytes committed to spools.")
SPOOLS_COMPLETED = Counter("gazette_spool_completed", "Spools ready to be persisted.")
SPOOLS_PERSISTED = Counter("gazette_spool_persisted", "Spools known to be in their store.")
HEALTH_CHECKS = Counter("gazette_store_health_check", "Checks of stores.", ["store", "status"])

_STATUS_NAMES = {status: name for name, status in pb.Status.items()}
_STATE = {
    "gazette_allocator_items": ("Journals in the cluster.", []),
    "gazette_allocator_members": ("Brokers in the cluster.", []),
    "gazette_allocator_desired_replication_slots": ("Replicas that journals want.", []),
    "gazette_broker_assignments": ("Journals assigned to this broker.", ["role"]),
    "gazette_write_head": ("The next offset of each journal that this broker leads.", ["journal"]),
    "gazette_spool_backlog": ("Completed spools that are not yet in their store.", []),
    "gazette_spool_backlog_bytes": ("The bytes of those spools.", []),
    "gazette_spool_unstored_age_seconds": ("The age of the oldest byte yet to be uploaded.", []),
    "gazette_journal_awaited_broker": (
        "1 while a journal that this broker leads waits for a broker of its last route.",
        ["journal", "broker"],
    ),
    "gazette_store_failing": ("1 while listing or writing a store fails.", ["store"]),
}

Sample = tuple[str, tuple[str, ...], float]  # A name of _STATE, its labels' values, and a value.
state_sources: set[Callable[[], Iterable[Sample]]] = set()  # One for each running broker.


class Call:
    """Counts one call, by gRPC or HTTP. Set `status` to the name of a refusal."""

    def __init__(self, operation: str) -> None:
        self._operation = operation
        self.status = "OK"

    def __enter__(self) -> "Call":
        _series(_STARTED, self._operation).inc()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        has_failed = kind is not None and issubclass(kind, Exception)  # Not if the caller left.
        status = "<error>" if has_failed else "ok" if self.status == "OK" else self.status
        _series(_COMPLETED, self._operation, status).inc()


@functools.lru_cache(maxsize=256)
def _series(gauge: Gauge, *labels: str) -> Gauge:
    return gauge.labels(*labels)


def status_name(status: pb.Status.ValueType) -> str:
    """A newer peer may have given a status that we do not know."""
    return _STATUS_NAMES.get(status) or str(status)


def store_label(url: str) -> str:
    """Without its options, which anyone who can see the metrics need not know."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc}{parts.path}"


class _StateCollector(Collector):
    def collect(self) -> Iterator[GaugeMetricFamily]:
        values: Tally[tuple[str, tuple[str, ...]]] = Tally()
        for source in list(state_sources):
            for name, labels, value in source():
                values[name, labels] += int(value)
        families = {
            n: GaugeMetricFamily(n, text, labels=keys) for n, (text, keys) in _STATE.items()
        }
        for (name, labels), total in values.items():
            families[name].add_metric(labels, total)
        return (family for family in families.values() if family.samples)


REGISTRY.register(_StateCollector())
