"""Deletes journals together with their fragments, so that their names are free again.

A spec is first marked: it becomes read-only, and its stores move into a label. Brokers then upload
nothing more, nobody can create a namesake, and a second run still knows where the fragments are.
The spec itself goes last.
"""

import asyncio
import contextlib
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote, unquote

from gazette.errors import Conflict, GazetteError, InvalidInput
from gazette.fragment import manifests
from gazette.fragment.blobs import StoreRefused
from gazette.fragment.names import Fragment, parse_path
from gazette.fragment.stores import Stores
from gazette.journal.client import JournalClient
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.durations import from_seconds
from gazette.protocol.labels import DELETING, is_being_deleted, label_set, union, values_of

_MAX_CHANGES = 128
_MAX_CONFLICTS = 10
_AT_ONCE = 16
# An upload that began before the mark gets this long to land, and more for its size.
SETTLE_SECONDS = 1.0
_UPLOAD_BYTES_A_SECOND = 4 << 20

_Item = TypeVar("_Item")
_Change = pb.ApplyRequest.Change
_Listed = pb.ListResponse.Journal


@dataclass
class Doomed:
    name: str
    stores: list[str]
    listed: _Listed | None = None
    """None if only its files are left."""
    fragments: list[Fragment] = field(default_factory=list)
    unstored_bytes: int = 0

    @property
    def size(self) -> int:
        return self.unstored_bytes + sum(fragment.length for fragment in self.fragments)


class Deleter:
    """It uses this process's own credentials for the stores."""

    def __init__(self, client: JournalClient, file_root: Path | None) -> None:
        self.client = client
        self._file_root = file_root
        self._stores = Stores(file_root)
        self._used: set[str] = set()

    async def find(self, folder: str, pattern: str, *, is_likely: bool = True) -> list[Doomed]:
        """The journals `<folder>/<pattern>`, and those of which only files are left.

        Without any spec, it looks in the cluster's default stores. Unless the journals are
        likely to have existed, it leaves out the stores that no earlier call has needed.
        """
        wanted = re.compile(f"{re.escape(folder)}/(?:{pattern})")
        found = {
            name: Doomed(name, _stores_of(listed.spec), listed)
            for name, listed in (await self._below(folder)).items()
            if wanted.fullmatch(name)
        }
        urls = {url for each in found.values() for url in each.stores}
        if not found:
            urls = {
                u for u in (await self.client.defaults()).stores if is_likely or u in self._used
            }
        self._used |= urls
        for name, fragments in (await self._stored(folder, urls)).items():
            if wanted.fullmatch(name):
                stores = sorted({fragment.store for fragment in fragments})
                doomed = found.setdefault(name, Doomed(name, stores))
                doomed.fragments = [each for each in fragments if each.store in doomed.stores]
        for url in sorted(urls):
            for name in filter(
                wanted.fullmatch, await asyncio.to_thread(self._described, folder, url)
            ):
                found.setdefault(name, Doomed(name, [url]))
        turns = asyncio.Semaphore(_AT_ONCE)
        await asyncio.gather(*(self._ask_brokers(each, turns) for each in found.values()))
        return [found[name] for name in sorted(found)]

    async def delete(
        self,
        journals: Sequence[Doomed],
        advance: Callable[[int], None] = lambda fragments: None,
        *,
        made_anew: Collection[str] = (),
    ) -> None:
        """Those that are `made_anew` are then created again, empty and with the same settings."""
        if not journals:
            return
        doomed = {each.name: each for each in journals}
        await self._apply(doomed, lambda name, now: _marking(doomed[name], now))
        uploading = max(each.unstored_bytes for each in journals)
        await asyncio.sleep(SETTLE_SECONDS + uploading / _UPLOAD_BYTES_A_SECOND)

        # Had another run finished meanwhile, the fragments could be those of a new journal.
        specs = {name: listed.spec for name, listed in (await self._look_up(doomed)).items()}
        stores = {name: _stores_of(spec) for name, spec in specs.items() if is_being_deleted(spec)}
        for folder, names in _by_folder(stores).items():
            stored = await self._stored(folder, {url for name in names for url in stores[name]})
            fragments = [f for name in names for f in stored[name] if f.store in stores[name]]
            # A reader of the bare store must not take what is left meanwhile for the whole.
            marks = [(specs[name], url) for name, url in {(f.journal, f.store) for f in fragments}]
            await asyncio.to_thread(self._each, self._mark, marks)
            await asyncio.to_thread(self._each, self._remove, fragments, advance)
            places = [(name, url) for name in names for url in stores[name]]
            await asyncio.to_thread(self._each, self._remove_manifest, places)
        await self._apply(stores, _deleting)

        anew = {j.name: j.listed.spec for j in journals if j.listed and j.name in made_anew}
        await self._apply(anew, lambda name, now: None if now else _creating(anew[name]))

    async def _below(self, folder: str) -> dict[str, _Listed]:
        selector = pb.LabelSelector(include=label_set({"prefix": f"{folder}/"}))
        return {listed.spec.name: listed for listed in await self.client.list(selector)}

    async def _look_up(self, names: Collection[str]) -> dict[str, _Listed]:
        found = [await self._below(folder) for folder in _by_folder(names)]
        return {name: listed for each in found for name, listed in each.items() if name in names}

    async def _stored(self, folder: str, urls: Iterable[str]) -> dict[str, list[Fragment]]:
        """By journal, for those that lie directly in the folder. Deeper ones keep their files."""
        depth = folder.count("/") + 1
        nested = tuple(f"{name}/" for name in await self._below(folder) if name.count("/") > depth)
        found = defaultdict(list)
        for url in sorted(urls):
            if url.lower().startswith("file:") and self._file_root is None:
                raise InvalidInput(f"{folder} has a file:/// store; add --file-root")
            for blob in await asyncio.to_thread(list, self._stores.get(url).list(folder)):
                name, _, path = blob.path.partition("/")
                if not f"{folder}/{blob.path}".startswith(nested):
                    with contextlib.suppress(InvalidInput):  # Somebody else's file.
                        fragment = parse_path(f"{folder}/{name}", path)
                        found[fragment.journal].append(fragment._replace(store=url))
        return found

    async def _ask_brokers(self, doomed: Doomed, turns: asyncio.Semaphore) -> None:
        """A journal that no broker can serve is deleted all the same."""
        indexed: list[Fragment] = []
        if doomed.listed and doomed.listed.route.members:
            async with turns:
                with contextlib.suppress(GazetteError):
                    listed = await self.client.fragments(doomed.name, may_end_short=True)
                    indexed = [Fragment.from_proto(each.spec) for each in listed]
        seen = {fragment.name for fragment in doomed.fragments}
        doomed.unstored_bytes = sum(f.length for f in indexed if not f.store and f.name not in seen)
        in_files = {f.name for f in indexed if f.store.lower().startswith("file:")}
        if doomed.listed and is_being_deleted(doomed.listed.spec):
            return
        if in_files and seen.isdisjoint(in_files):
            raise InvalidInput(
                f"{self._file_root} has none of the fragments of {doomed.name}; give --file-root "
                "the brokers' folder or, if they have just been pruned, try again in a minute"
            )

    def _described(self, folder: str, url: str) -> list[str]:
        with contextlib.suppress(StoreRefused):
            return list(manifests.journals_in(self._stores.get(url), folder))
        return []

    def _mark(self, place: tuple[pb.JournalSpec, str]) -> None:
        """It keeps its labels, so that a selector still meets it."""
        spec, url = place
        labels = union(label_set({DELETING: ""}), spec.labels)
        marked = manifests.Manifest.of(pb.JournalSpec(labels=labels), "")
        with contextlib.suppress(StoreRefused):  # These credentials may only be able to delete.
            manifests.write(self._stores.get(url), spec.name, marked)

    def _remove(self, fragment: Fragment) -> None:
        self._stores.get(fragment.store).remove(fragment.path)

    def _remove_manifest(self, place: tuple[str, str]) -> None:
        journal, url = place
        with contextlib.suppress(StoreRefused):  # Or only reach the journals' own folders.
            manifests.remove(self._stores.get(url), journal)

    def _each(
        self,
        work: Callable[[_Item], None],
        items: Iterable[_Item],
        advance: Callable[[int], None] = lambda count: None,
    ) -> None:
        pool = ThreadPoolExecutor(_AT_ONCE)
        try:
            for _ in pool.map(work, items):
                advance(1)
        finally:
            pool.shutdown(cancel_futures=True)

    async def _apply(
        self, names: Collection[str], change: Callable[[str, _Listed | None], _Change | None]
    ) -> None:
        """`change` is asked again, with the journal as it is then, after a conflict."""
        for _ in range(_MAX_CONFLICTS):
            now = await self._look_up(names)
            changes = [each for name in names if (each := change(name, now.get(name)))]
            with contextlib.suppress(Conflict):
                for start in range(0, len(changes), _MAX_CHANGES):
                    await self.client.apply(changes[start : start + _MAX_CHANGES])
                return
        raise Conflict(f"the spec of {min(names)}, or of a journal beside it, keeps changing")


def _by_folder(names: Iterable[str]) -> dict[str, list[str]]:
    folders = defaultdict(list)
    for name in names:
        folders[name.rpartition("/")[0]].append(name)
    return folders


def _stores_of(spec: pb.JournalSpec) -> list[str]:
    return [*spec.fragment.stores, *(unquote(v) for v in values_of(spec.labels, DELETING) if v)]


def _marking(doomed: Doomed, now: _Listed | None) -> _Change | None:
    if now and is_being_deleted(now.spec) and not now.spec.fragment.stores:
        return None
    if now and now.create_revision != (doomed.listed.create_revision if doomed.listed else 0):
        raise Conflict(f"journal {doomed.name} has just been created; stop its writers first")
    change = _Change(upsert=now.spec if now else _placeholder(doomed.name))
    change.expect_mod_revision, spec = now.mod_revision if now else 0, change.upsert
    urls = [quote(url).replace("~", "%7E") for url in doomed.stores] or [""]
    spec.labels.CopyFrom(union(label_set({DELETING: urls}), spec.labels))
    spec.flags = spec.O_RDONLY
    spec.fragment.ClearField("stores")
    return change


def _placeholder(name: str) -> pb.JournalSpec:
    """It holds the name, and being suspended, needs no broker."""
    fragment = pb.JournalSpec.Fragment(
        length=1 << 20, compression_codec=pb.NONE, refresh_interval=from_seconds(60)
    )
    suspend = pb.JournalSpec.Suspend(level=pb.JournalSpec.Suspend.FULL)
    return pb.JournalSpec(name=name, replication=1, fragment=fragment, suspend=suspend)


def _deleting(name: str, listed: _Listed | None) -> _Change | None:
    if listed is None or not is_being_deleted(listed.spec):
        return None
    return _Change(delete=name, expect_mod_revision=listed.mod_revision)


def _creating(old: pb.JournalSpec) -> _Change:
    change = _Change(upsert=old)
    spec = change.upsert
    spec.ClearField("suspend")
    if is_being_deleted(old):
        spec.ClearField("flags")
        spec.fragment.stores[:] = _stores_of(old)
        spec.labels.CopyFrom(
            pb.LabelSet(labels=[x for x in old.labels.labels if x.name != DELETING])
        )
    return change
