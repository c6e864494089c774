"""Keeps each journal's manifest in its stores, for readers that have no broker."""

import asyncio
import contextlib
import logging
import time

from gazette.allocator.state import Item
from gazette.broker.scheme import JournalView
from gazette.broker.spool.storage import Storage
from gazette.broker.tasks import Tasks
from gazette.errors import DataError, GazetteError
from gazette.fragment import manifests
from gazette.fragment.blobs import BlobStore
from gazette.fragment.manifests import Manifest
from gazette.message.lifecycle import topic_of
from gazette.message.record.document import FIRST_PARTITION, record_in
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.labels import CONTENT_TYPE, RECOVERY_LOG, is_being_deleted, value_of

log = logging.getLogger(__name__)

# A lifecycle rule may delete a manifest, and a deposed primary may put back an older one.
RECHECK_SECONDS = 600.0
_DRAIN_SECONDS = 10.0


class Describer:
    def __init__(self, view: JournalView, storage: Storage) -> None:
        self._view = view
        self._storage = storage
        self._tasks = Tasks()
        self.close = self._tasks.close
        self._is_draining = False
        self._busy: set[tuple[str, str]] = set()
        # By journal and store: a digest of the spec that it is known to have, and until when.
        self._checked: dict[str, dict[str, tuple[int, float]]] = {}
        self._told: dict[str, str] = {}  # The latest failure that was logged, by store.
        view.observe(self._forget_deleted)

    def refresh(self, journal: str) -> None:
        """In the background, so that a store which hangs holds up nothing else."""
        for name in self._with_record(journal):
            for url in self._view.items[name].spec.fragment.stores:
                if (name, url) not in self._busy and self._due(name, url):
                    self._busy.add((name, url))
                    self._tasks.start(self._refresh(name, url))

    async def drain(self) -> None:
        """Waits for the writes that have begun, so that none lands after the broker stops."""
        self._is_draining = True
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_DRAIN_SECONDS):
                await self._tasks.drain()

    def describe(self, store: BlobStore, url: str, journal: str) -> None:
        """Blocks. A failure is only logged, as the journal's bytes matter more."""
        try:
            for name in self._with_record(journal):
                while item := self._due(name, url):  # Again, if the spec has changed meanwhile.
                    self._write(store, url, item)
                    self._told.pop(url, None)
        except (GazetteError, OSError) as error:
            if self._told.get(url) != (kind := type(error).__name__):
                self._told[url] = kind
                log.warning("readers of the bare store will lack a journal's spec: %s", error)

    def _write(self, store: BlobStore, url: str, item: Item[pb.JournalSpec]) -> None:
        spec, created = item.spec, item.create_revision
        wanted, found = self._manifest(spec, created), None
        # A journal may read the files of another cluster's, and must leave its manifest alone.
        writes_here = url == spec.fragment.stores[0] and spec.flags != spec.O_RDONLY
        with contextlib.suppress(DataError):
            found = manifests.read(store, spec.name)
        if self._view.items.get(spec.name) is not item:
            return
        if found != wanted and (writes_here or not found or found.identity == wanted.identity):
            manifests.write(store, spec.name, wanted)
            now = self._view.items.get(spec.name)
            if now is None or is_being_deleted(now.spec):  # It would pass for an empty journal.
                return manifests.remove(store, spec.name)
        until = time.monotonic() + RECHECK_SECONDS
        self._checked.setdefault(spec.name, {})[url] = _digest(spec, created), until

    async def _refresh(self, journal: str, url: str) -> None:
        def work(store: BlobStore) -> None:
            if not self._is_draining:
                self.describe(store, url, journal)

        before = self._view.items.get(journal)
        try:
            with contextlib.suppress(GazetteError, OSError):  # The listing reports such a store.
                await self._storage.call("describe", url, work)
        finally:
            self._busy.discard((journal, url))
        if self._view.items.get(journal) not in (None, before):  # Its refresh found this one busy.
            self.refresh(journal)

    def _with_record(self, journal: str) -> list[str]:
        """A topic's record is with its first journal, which has no broker while it is suspended."""
        first = self._view.items.get(f"{topic_of(journal) or ''}{FIRST_PARTITION}")
        if first and first.spec.suspend.level == first.spec.suspend.FULL:
            return [first.spec.name, journal]
        return [journal]

    def _due(self, journal: str, url: str) -> Item[pb.JournalSpec] | None:
        """The journal as it is now, if the store may lack that."""
        item = self._view.items.get(journal)
        if item is None or url not in item.spec.fragment.stores or is_being_deleted(item.spec):
            return None
        if value_of(item.spec.labels, CONTENT_TYPE) == RECOVERY_LOG:
            return None
        digest, until = self._checked.get(journal, {}).get(url, (0, 0.0))
        is_due = digest != _digest(item.spec, item.create_revision) or until < time.monotonic()
        return item if is_due else None

    def _manifest(self, spec: pb.JournalSpec, created: int) -> Manifest:
        record = None
        with contextlib.suppress(DataError):  # Whoever uses the topic is told of that.
            record = record_in([spec])
        identity = manifests.identity_of(self._view.etcd_header, created)
        return Manifest.of(spec, identity, record.encode() if record else b"null")

    def _forget_deleted(self, journals: set[str]) -> None:
        for journal in journals:
            if journal not in self._view.items:
                self._checked.pop(journal, None)


def _digest(spec: pb.JournalSpec, created: int) -> int:
    return hash((created, spec.labels.SerializeToString(), spec.fragment.SerializeToString()))
