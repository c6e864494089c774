"""Keeps each journal's manifest in its stores, for readers that have no broker."""

import asyncio
import contextlib
import logging
import time

from gazette.broker.scheme import JournalView
from gazette.broker.spool.storage import Storage
from gazette.broker.tasks import Tasks
from gazette.errors import DataError, GazetteError
from gazette.fragment import manifests
from gazette.fragment.blobs import BlobStore
from gazette.fragment.manifests import Manifest
from gazette.message.record.document import record_in
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.labels import CONTENT_TYPE, RECOVERY_LOG, value_of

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
        spec, created = self._view.items[journal].spec, self._view.items[journal].create_revision
        for url in spec.fragment.stores:
            if (spec.name, url) not in self._busy and self._is_due(spec, created, url):
                self._busy.add((spec.name, url))
                self._tasks.start(self._refresh(spec, created, url))

    async def drain(self) -> None:
        """Waits for the writes that have begun, so that none lands after the broker stops."""
        self._is_draining = True
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_DRAIN_SECONDS):
                await self._tasks.drain()

    def describe(self, store: BlobStore, url: str, spec: pb.JournalSpec, created: int) -> None:
        """Blocks. A failure is only logged, as the journal's bytes matter more."""
        if not self._is_due(spec, created, url):
            return
        wanted = self._manifest(spec, created)
        # A journal may read the files of another cluster's, and must leave its manifest alone.
        writes_here = url == spec.fragment.stores[0] and spec.flags != spec.O_RDONLY
        try:
            found = None
            with contextlib.suppress(DataError):
                found = manifests.read(store, spec.name)
            if found != wanted and (writes_here or not found or found.identity == wanted.identity):
                manifests.write(store, spec.name, wanted)
        except (GazetteError, OSError) as error:
            if self._told.get(url) != (kind := type(error).__name__):
                self._told[url] = kind
                log.warning("readers of the bare store will lack a journal's spec: %s", error)
        else:
            self._told.pop(url, None)
            until = time.monotonic() + RECHECK_SECONDS
            self._checked.setdefault(spec.name, {})[url] = _digest(spec, created), until

    async def _refresh(self, spec: pb.JournalSpec, created: int, url: str) -> None:
        def work(store: BlobStore) -> None:
            item = self._view.items.get(spec.name)  # It may have been deleted while this waited.
            if item and item.spec is spec and not self._is_draining:
                self.describe(store, url, spec, created)

        try:
            with contextlib.suppress(GazetteError, OSError):  # The listing reports such a store.
                await self._storage.call("describe", url, work)
        finally:
            self._busy.discard((spec.name, url))

    def _is_due(self, spec: pb.JournalSpec, created: int, url: str) -> bool:
        if value_of(spec.labels, CONTENT_TYPE) == RECOVERY_LOG:
            return False
        digest, until = self._checked.get(spec.name, {}).get(url, (0, 0.0))
        return digest != _digest(spec, created) or until < time.monotonic()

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
