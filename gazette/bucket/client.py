"""A JournalClient that only reads, and only from the blob store."""

import asyncio
import builtins
import logging
import math
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection
from functools import partial
from typing import TypeVar

from gazette.bucket.listing import Listing
from gazette.bucket.stores import Bucket
from gazette.errors import Conflict, DataError, InvalidInput, NotFound, Unavailable
from gazette.fragment.blobs import StoreRefused
from gazette.fragment.manifests import Labels, Manifest
from gazette.fragment.names import Fragment
from gazette.fragment.verifying import HELD_IN_MEMORY
from gazette.journal.client import JournalClient
from gazette.journal.direct import Pieces
from gazette.journal.gaps import UnfilledGap
from gazette.journal.listing import list_request
from gazette.journal.peer import Peer
from gazette.journal.reading import Chunk
from gazette.journal.retries import Setback, Stalls
from gazette.message.catalog import PARTITIONS_LABEL, TOPIC_LABEL, resolve_topic
from gazette.message.lifecycle import topic_of
from gazette.message.partitions import Partitions
from gazette.message.topic import MAX_PARTITIONS, Topic
from gazette.message.types import M
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.labels import CONTENT_TYPE, DELETING, label_set, with_label
from gazette.protocol.selectors import matches, rewrite_prefix

_log = logging.getLogger(__name__)

T = TypeVar("T")

POLL_SECONDS = 1.0
MANIFEST_SECONDS = 60.0  # A journal that has moved to another store shows that only there.
# A long journal takes many requests to list, so it is listed less often.
_PAUSE_PER_LISTING_SECOND = 5
_BRIEF_SECONDS = 10.0
_OF_TOPIC = (CONTENT_TYPE, PARTITIONS_LABEL, TOPIC_LABEL)


class BucketClient(JournalClient):
    """A journal ends with its last fragment. One client serves one read, however long it is.

    It raises DataError if a journal that it has listed, or was told to `expect`, turns into a
    namesake. `assumed` are a topic's journals, for a store that does not say how many it has.
    Each fragment that is being read may take `memory` bytes until it has been checked.
    """

    def __init__(
        self,
        bucket: Bucket,
        *,
        patience: float | None = 10.0,
        assumed: Collection[str] = (),
        memory: int = HELD_IN_MEMORY,
    ) -> None:
        self.address = bucket.title
        self.stalls = Stalls()
        self.pause = POLL_SECONDS
        """How long to wait before listing again."""
        self._patience = patience
        self._bucket = bucket
        self._assumed = assumed
        self._memory = memory
        self._listings: dict[str, Listing] = {}
        self._marks: dict[str, str] = {}
        self._gaps_met: dict[tuple[str, int], float] = {}  # When, by the journal and the gap's end.

    async def close(self) -> None:
        self._listings.clear()

    def expect(self, journal: str, mark: str) -> None:
        """Take a mark from an earlier client, before the journal is first listed."""
        if mark:
            self._marks.setdefault(journal, mark)

    def mark(self, journal: str) -> str:
        """Empty until the journal is known to have had bytes."""
        return self._marks.get(journal, "")

    async def snapshot(self, selector: pb.LabelSelector | str) -> pb.ListResponse:
        wanted = rewrite_prefix(list_request(selector).selector)
        terms = [each for each in wanted.include.labels if each.name == "name"]
        folders = {each.value.rpartition("/")[0] for each in terms}
        folder = folders.pop() if len(folders) == 1 else ""
        is_by_name = bool(terms) and all(each.value and not each.prefix for each in terms)
        names = [each.value for each in terms]
        if not is_by_name:
            names = sorted(await self._call(partial(self._bucket.described, folder)))
        described = self._bucket.manifest
        found = await asyncio.gather(*(self._call(partial(described, name)) for name in names))
        labels = {name: each.labels for name, each in zip(names, found, strict=True) if each}
        if folder and not (is_by_name and len(labels) == len(names)):
            labels = await self._partitions(folder, labels) | labels
        response = pb.ListResponse()
        for name in sorted(labels):
            spec = pb.JournalSpec(name=name, labels=label_set(labels[name]))
            if matches(wanted, with_label(spec.labels, "name", name)):
                response.journals.add(spec=spec)
        return response

    async def fragments(
        self,
        journal: str,
        *,
        signed_for: float = 0,
        begin_mod_time: int = 0,
        end_mod_time: int = 0,
        may_end_short: bool = False,
    ) -> builtins.list[pb.FragmentsResponse._Fragment]:
        return [
            pb.FragmentsResponse._Fragment(spec=fragment.to_proto())
            for fragment in (await self.listing(journal)).cover
            if begin_mod_time <= fragment.mod_time < (end_mod_time or math.inf)
        ]

    async def head(self, journal: str, *, expected: int = 0, whole: bool = False) -> int:
        return (await self._list(journal)).cover.end

    async def listing(self, journal: str) -> Listing:
        """The latest, which head() renews."""
        return self._listings.get(journal) or await self._list(journal)

    async def landed(self, journal: str, offset: int, room: float = math.inf) -> int:
        """How far a follower can get from an offset, before a gap that an upload may yet fill.

        It stops sooner with the fragment that fills the `room`.
        """
        listing, enough = await self.listing(journal), offset + room
        while offset < enough and (fragment := listing.cover.at_or_after(offset)):
            if fragment.begin > offset and listing.may_fill(offset, fragment, time.time()):
                break
            offset = fragment.end
        return min(offset, listing.cover.end)

    async def read(
        self,
        journal: str,
        offset: int = 0,
        *,
        block: bool = False,
        end_offset: int = 0,
        begin_mod_time: int = 0,
    ) -> AsyncGenerator[Chunk, None]:
        listing = await self.listing(journal)
        offset = listing.cover.end if offset == -1 else offset
        end = end_offset or (2**63 if block else listing.cover.end)
        retries = self._retries(self._failure(f"read {journal}"), journal)
        while offset < end:
            fragment = listing.cover.at_or_after(offset)
            if fragment is None and not block:
                return
            if fragment is None or self._awaits(listing, offset, fragment, block):
                await asyncio.sleep(self.pause)
                listing = await self._list(journal)
                continue
            stop, head = min(end, fragment.end), listing.cover.end
            offset = stop if fragment.mod_time < begin_mod_time else max(offset, fragment.begin)
            if offset >= end:
                yield Chunk(end, b"", head, end)
                return
            pieces = Pieces(listing.content(fragment, offset, stop, self._memory))
            try:
                while (piece := await asyncio.to_thread(pieces.take)) is not None:
                    retries.made_progress()
                    yield Chunk(offset, piece, head, fragment.end)
                    offset += len(piece)
            except StoreRefused:
                raise
            except Unavailable as error:
                await retries.wait_after(Setback(str(error)))
            except DataError as error:
                if not isinstance(error.__cause__, NotFound):
                    raise
                if fragment in (listing := await self._list(journal)).listed:
                    raise
                if listing.cover.end < stop:  # All was pruned, so nothing shows the gap's end.
                    raise
            finally:
                pieces.abandon()

    def _awaits(self, listing: Listing, offset: int, following: Fragment, block: bool) -> bool:
        """Whether to wait for an upload. A read that has an end waits only briefly."""
        now, gap = time.time(), (listing.journal, following.begin)
        if following.begin <= offset or not listing.may_fill(offset, following, now):
            return False
        text = (
            f"{self.address} lacks offsets {offset} to {following.begin} of journal "
            f"{listing.journal}; their fragment is still being uploaded, or was deleted or lost"
        )
        waited = time.monotonic() - self._gaps_met.get(gap, math.inf)
        if gap not in self._gaps_met:
            self._gaps_met[gap] = time.monotonic()
            if block:
                _log.warning("%s. Waiting for up to %.0f s", text, listing.late_seconds)
        if block or self._patience is None:
            return waited < listing.late_seconds
        if offset:
            if waited < self._patience:
                return True
            error = UnfilledGap(f"{text}. Try again later, or allow gaps")
            error.end = following.begin
            raise error
        if max(waited, now - following.mod_time) < min(self._patience, _BRIEF_SECONDS):
            return True
        _log.warning("%s", text)
        return False

    async def _partitions(self, topic: str, labels: dict[str, Labels]) -> dict[str, Labels]:
        """Also those without a manifest: their broker writes none, or has yet to."""
        own = [labels[name] for name in labels if topic_of(name) == topic]
        counts = [int(n) for each in own for n in each.get(PARTITIONS_LABEL, ()) if n.isdecimal()]
        if counts:
            names = {f"{topic}/part-{n:03}" for n in range(min(max(counts), MAX_PARTITIONS))}
        else:
            names = await self._call(partial(self._bucket.partitions_with_files, topic))
            if names or own:
                names |= {name for name in self._assumed if topic_of(name) == topic}
        shared = {name: each[name] for each in own for name in _OF_TOPIC if name in each}
        return dict.fromkeys(names, shared)

    async def _list(self, journal: str) -> Listing:
        before, mark = self._listings.get(journal), self.mark(journal)

        def survey() -> Listing:
            listed = self._bucket.fragments(journal)
            is_same = before and before.listed and before.listed == frozenset(listed)
            if before and is_same and time.monotonic() - before.made < MANIFEST_SECONDS:
                return before
            # After the fragments, so that a deletion which thinned them out is seen.
            listing = Listing(self._bucket, journal, listed, self._manifest(journal))
            if mark:
                listing.check_follows(mark)
            elif before and before.identity and listing.identity not in ("", before.identity):
                raise listing.made_anew()
            return listing

        began = time.monotonic()
        listing = self._listings[journal] = await self._call(survey, journal)
        self._marks[journal] = listing.mark or mark
        self.pause = min(
            60, max(POLL_SECONDS, _PAUSE_PER_LISTING_SECOND * (time.monotonic() - began))
        )
        return listing

    def _manifest(self, journal: str) -> Manifest | None:
        manifest = self._bucket.manifest(journal)
        if manifest and DELETING in manifest.labels:
            raise Conflict(
                f"journal {journal} in {self.address} is being deleted; if that was cut short, "
                "run the command that deletes it again"
            )
        return manifest

    async def _call(self, work: Callable[[], T], journal: str = "") -> T:
        retries = self._retries(self._failure("list"), journal)
        while True:
            try:
                result = await asyncio.to_thread(work)
            except StoreRefused:
                raise
            except Unavailable as error:
                await retries.wait_after(Setback(str(error)))
            else:
                retries.made_progress()
                return result

    def _failure(self, action: str) -> str:
        return f"cannot {action} from {self.address}"

    async def _persist(
        self,
        action: str,
        attempt: Callable[[Peer, str], Awaitable[T]],
        journal: str = "",
        *,
        writing: bool = False,
    ) -> T:
        raise InvalidInput(f"cannot {action} with only a path; that takes a broker")


async def open_topic(
    bucket: Bucket, topic: Topic[M], patience: float | None
) -> tuple[BucketClient, Partitions[M]]:
    """For one read. The topic is checked against its record, as it would be by a broker's."""
    client = BucketClient(bucket, patience=patience, assumed=topic.journal_names())
    try:
        return client, await resolve_topic(client, topic, create=False, use="read")
    except NotFound:
        raise NotFound(
            f"{bucket.title} has no topic {topic.name!r}; "
            "the path is that of the store, above the topic's folder"
        ) from None
