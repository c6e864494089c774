"""What a broker shows on its status page."""

from collections.abc import Callable, Sequence
from typing import Any

from prometheus_client import REGISTRY

from gazette.allocator.view import ClusterView
from gazette.broker.epochs.records import why_waiting
from gazette.broker.epochs.registry import Epochs
from gazette.journal.client import JournalClient
from gazette.protocol import labels
from gazette.rpc.tokens import Claims
from gazette.status.site import Report, Series

_APPENDED = "gazette_broker_appended_bytes_total"
_READ = "gazette_broker_read_bytes_total"
_BACKLOG = "gazette_spool_backlog_bytes"


class BrokerSite:
    """`client` dials this broker itself, which then proxies as for any other caller."""

    def __init__(
        self,
        name: str,
        view: ClusterView[Any, Any],
        epochs: Epochs,
        client: JournalClient,
        absence: Callable[[], str],
    ) -> None:
        self.title = f"Gazette broker {name}"
        self.view = view
        self.client = client
        self.absence = absence
        self._epochs = epochs

    def problem_of(self, journal: str) -> str:
        item = self.view.items.get(journal)
        epoch = item and self._epochs.get(journal, item.create_revision)
        return (
            f"takes no appends: {why_waiting(epoch.brokers)}" if epoch and epoch.is_waiting else ""
        )

    def journal_names(self, claims: Claims) -> list[str]:
        return [name for name in sorted(self.view.items) if self.may_read(name, claims)]

    def may_read(self, journal: str, claims: Claims) -> bool:
        item = self.view.items.get(journal)
        return item is not None and claims.allows(
            labels.with_label(item.spec.labels, "name", journal)
        )

    def shard_ids(self, claims: Claims) -> None:
        return None

    async def report(self, shown: Sequence[str], claims: Claims) -> Report:
        now = {sample.name: sample.value for m in REGISTRY.collect() for sample in m.samples}
        series = [
            Series("Appended here", "counter", "bytes", now[_APPENDED]),
            Series("Read here", "counter", "bytes", now[_READ]),
            Series("Waiting to be persisted", "gauge", "bytes", now.get(_BACKLOG, 0)),
        ]
        return Report([], series)
