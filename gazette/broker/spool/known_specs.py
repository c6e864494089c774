"""The spec by which a spool is persisted. It tells a deleted journal from one that etcd lost."""

from gazette.allocator.state import Item
from gazette.broker.scheme import JournalView
from gazette.protocol import broker_pb2 as pb


class KnownSpecs:
    """Build it before the view is loaded."""

    def __init__(self, view: JournalView) -> None:
        self._view = view
        self._seen_at = view.etcd_header
        self._seen: dict[str, Item[pb.JournalSpec]] = {}
        self._lost: dict[tuple[str, int], pb.JournalSpec] = {}
        view.observe(self._on_change)

    def get(self, journal: str, created: int) -> pb.JournalSpec | None:
        """None if it was deleted. A namesake created since may be reusing its offsets."""
        item = self._view.items.get(journal)
        if item and item.create_revision == created:
            return item.spec
        return self._lost.get((journal, created))

    def first_store(self, journal: str, created: int) -> str:
        spec = self.get(journal, created)
        return spec.fragment.stores[0] if spec and spec.fragment.stores else ""

    def _on_change(self, journals: set[str]) -> None:
        before, now = self._seen_at, self._view.etcd_header
        is_replaced = now.cluster_id != before.cluster_id or now.revision < before.revision
        self._seen_at = now
        for journal in journals:
            old, new = self._seen.pop(journal, None), self._view.items.get(journal)
            if new:
                self._seen[journal] = new
            if is_replaced and old and not (new and new.create_revision == old.create_revision):
                self._lost[journal, old.create_revision] = old.spec
