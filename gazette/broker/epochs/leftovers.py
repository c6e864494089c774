"""Sees each leftover through: its agreed bytes go to the store, its seal to whoever needs it, and
its other bytes to the store once a new epoch has taken them over.
"""

import asyncio
import contextlib
import logging
import time
from dataclasses import replace

from gazette.broker.epochs.records import CUTS_REMEMBERED, IDLE
from gazette.broker.epochs.sealing import Sealer
from gazette.broker.nesting import is_nested
from gazette.broker.resolver import Resolver
from gazette.broker.spool.files import on_disk_thread, reading
from gazette.broker.spool.folder import FIRST_FORMAT_RUN, TRUST_FILE, SpoolFolder
from gazette.broker.spool.leftover import Leftover
from gazette.broker.spool.persister import Persister
from gazette.broker.tasks import Tasks
from gazette.errors import GazetteError
from gazette.fragment.cover import CoverSet
from gazette.fragment.names import Fragment
from gazette.fragment.stores import list_fragments

log = logging.getLogger(__name__)

# In an ordinary hand-over the next epoch comes sooner than this, and nobody needs the seal.
SEAL_DELAY_SECONDS = 0.3
RETRY_SECONDS = 0.5


class Leftovers:
    def __init__(
        self, resolver: Resolver, persister: Persister, folder: SpoolFolder | None
    ) -> None:
        self.resolver = resolver
        self.persister = persister
        self.folder = folder
        self.exit_deadline: float | None = None  # Once the broker is stopping.
        self._cases: dict[str, list[_Case]] = {}
        self._tasks = Tasks()
        self.drain, self.close = self._tasks.drain, self._tasks.close
        resolver.epochs.observe(self._wake)

    @property
    def holds_bytes(self) -> bool:
        return any(case.leftover.spools for cases in self._cases.values() for case in cases)

    def add(self, leftover: Leftover) -> None:
        self._cases.setdefault(leftover.journal, []).append(case := _Case(self, leftover))
        self._tasks.start(self._see_through(case))

    def begin_draining(self) -> None:
        self.exit_deadline = time.monotonic() + self.resolver.config.lease
        for journal in self._cases:
            self._wake(journal)

    def _wake(self, journal: str) -> None:
        for case in self._cases.get(journal, ()):
            case.news.set()

    async def _see_through(self, case: "_Case") -> None:
        journal = case.leftover.journal
        try:
            await case.run()
        except (GazetteError, OSError) as error:
            log.error("cannot deal with an old spool of journal %s: %s", journal, error)
        finally:
            self._cases[journal].remove(case)
            if not self._cases[journal]:
                del self._cases[journal]


class _Case:
    def __init__(self, owner: Leftovers, leftover: Leftover) -> None:
        self.leftover = leftover
        self.news = asyncio.Event()
        self._owner = owner
        self._journal = leftover.journal
        self._resolver, self._epochs = owner.resolver, owner.resolver.epochs
        self._storage = owner.persister.storage
        self._stored = CoverSet()
        # Its last file outlives the earlier ones, as it alone may say that their bytes are agreed.
        self._uploads = list(leftover.uploads)
        self._sealer = Sealer(leftover, self._epochs, owner.persister)

    async def run(self) -> None:
        left = self.leftover
        if left.run and not await self._is_of_use():
            return
        cut = self._cut() if left.run else None
        await self._pass_on(left.agreed_end if cut is None else min(cut, left.agreed_end))
        is_settled = await self._stand_by()
        if is_settled:
            await self._pass_on_tail(self._cut() or 0)
        are_stored = await asyncio.gather(*map(asyncio.shield, self._uploads))
        if is_settled and all(are_stored):
            if left.syncing:
                await asyncio.shield(left.syncing)
            await self._clear_away()
        if is_settled and not self._is_member():
            await self._sealer.remove_note()

    async def _is_of_use(self) -> bool:
        """Whether what was found on disk belongs to a journal of this cluster."""
        left, folder = self.leftover, self._owner.folder
        assert folder is not None
        item = self._resolver.view.items.get(self._journal)
        is_known = left.run in self._epochs.stamps or left.run == FIRST_FORMAT_RUN
        if not is_known and item and folder.is_trusted:
            left.created, left.can_vouch = item.create_revision, False
            left.spools = [replace(spool, created=left.created) for spool in left.spools]
        elif not is_known and left.spools:
            log.error(
                "this etcd knows nothing of the spools %s-*, of journal %s, so they are left "
                "alone; if they do belong to it, create the file %s and start again",
                *(folder.path / left.token, self._journal, folder.path / TRUST_FILE),
            )
            return False
        elif not is_known:
            return False
        elif self._is_deleted():
            if left.spools:
                log.warning("dropping the spools of journal %s, which was deleted", self._journal)
            await on_disk_thread(left.discard)
            return False
        if not await self._list_store():
            return False
        if await self._is_contradicted():
            log.error(
                "the store has other bytes at the offsets of the spools %s-*, of journal %s, so "
                "they are set aside",
                *(folder.path / left.token, self._journal),
            )
            await on_disk_thread(folder.set_aside, left)
            return False
        return True

    async def _list_store(self) -> bool:
        """False if the broker stops first."""
        left, specs = self.leftover, self._owner.persister.specs
        while left.spools and (url := specs.first_store(self._journal, left.created)):
            try:
                listed = await self._storage.call(
                    "list", url, lambda store: list(list_fragments(store, self._journal))
                )
            except (GazetteError, OSError):
                if self._owner.exit_deadline:
                    return False
                await self._pause(4 * RETRY_SECONDS)
                continue
            journals = self._resolver.view.items
            self._stored = CoverSet(each for each in listed if not is_nested(each, journals))
            break
        return True

    async def _is_contradicted(self) -> bool:
        """As after a reset by a broker that keeps no epochs, and uses offsets again."""
        left = self.leftover
        within = self._stored_within()
        size = sum(each.length for each in within)
        if differing := await reading(size, self._ends_that_differ, within):
            await self._epochs.refresh(self._journal)
        # Past its cut, the journal has every right to other bytes.
        claimed = left.end if self._is_member() else self._cut()
        return any(end <= (left.agreed_end if claimed is None else claimed) for end in differing)

    def _stored_within(self) -> list[Fragment]:
        """The stored fragments that lie within a spool."""
        return [
            stored
            for held in (spool.fragment for spool in self.leftover.spools)
            for stored in self._stored.overlapping(held.begin, held.end)
            if held.begin <= stored.begin and stored.end <= held.end
        ]

    def _ends_that_differ(self, stored: list[Fragment]) -> list[int]:
        """Blocks."""
        return [f.end for f in stored if f.sum != self.leftover.sum_of(f.begin, f.end)]

    async def _pass_on(self, offset: int) -> None:
        for spool in await self.leftover.take_up_to(offset):
            if not self._stored.covers(spool.fragment.begin, spool.fragment.end):
                self._uploads.append(self._owner.persister.add(spool))
                local = self._resolver.local_journals.get(self._journal)
                if local and local.replica.created == spool.created:
                    local.replica.index.add_local(spool.fragment, spool.file)
                    local.replica.notify()

    async def _pass_on_tail(self, cut: int) -> None:
        """But for what our new replica has taken into its spool, which it stores with the rest."""
        local = self._resolver.local_journals.get(self._journal)
        epoch = self._epochs.get(self._journal, self.leftover.created)
        # An idle epoch counts on the store to reach its end.
        if local and epoch and epoch.open_from != IDLE and epoch.has(local.replica.files.token):
            held = local.replica.spool.fragment
            if held.begin < cut <= min(local.replica.files.synced_end, epoch.begin):
                await self._pass_on(held.begin)
                self.leftover.passed_on = max(self.leftover.passed_on, cut)
        await self._pass_on(cut)

    async def _stand_by(self) -> bool:
        """Vouch until the epoch is over. False if the broker stops while its files are needed."""
        left = self.leftover
        if self._cut() is not None:
            return True
        offers = self._epochs.own_seals
        if left.can_vouch:
            offers.setdefault(self._journal, {})[left.token] = self._sealer.seal, self._sealer.tail
            self._epochs.announce(self._journal)
        try:
            return await self._await_cut()
        finally:
            offers.get(self._journal, {}).pop(left.token, None)
            if not offers.get(self._journal):
                offers.pop(self._journal, None)

    async def _await_cut(self) -> bool:
        left, owner = self.leftover, self._owner
        due = time.monotonic() + (0 if left.run else SEAL_DELAY_SECONDS)
        while self._cut() is None and not owner.exit_deadline and time.monotonic() < due:
            await self._pause(due - time.monotonic())
        is_said = False  # Whether etcd has confirmed our membership, and has what we can tell.
        while self._cut() is None:
            if not is_said:
                try:
                    await self._epochs.refresh(self._journal)
                    if self._is_member() and left.can_vouch:
                        await self._sealer.publish()
                    is_said = True
                except (GazetteError, OSError) as error:
                    if owner.exit_deadline and await self._leave_note(error):
                        return False
                    await asyncio.sleep(RETRY_SECONDS)
            elif not self._is_member() or self._is_deleted():
                break
            elif left.can_vouch and not left.has_doubts:
                break  # The seal says all that it knows.
            elif owner.exit_deadline:
                return False
            else:
                await self._pause(None)
        return True

    async def _leave_note(self, cause: Exception) -> bool:
        """In place of the seal in etcd. False if the exit should wait for another try."""
        epoch = self._epochs.get(self._journal, self.leftover.created)
        is_unused = not self.leftover.end and (epoch is None or epoch.open_from == IDLE)
        if is_unused or not self.leftover.can_vouch or (epoch and not epoch.members):
            return True
        try:
            await self._sealer.write_note()
        except (GazetteError, OSError) as error:
            if not self._owner.folder:
                if time.monotonic() < (self._owner.exit_deadline or 0):
                    return False
                log.error(
                    "cannot record that journal %s ends at %d, so it may need "
                    "gazctl journals reset-head: %s; %s",
                    *(self._journal, self.leftover.end, cause, error),
                )
        return True

    async def _clear_away(self) -> None:
        left, folder = self.leftover, self._owner.folder
        dropped = sum(
            spool.fragment.end - max(spool.fragment.begin, left.passed_on)
            for spool in left.spools
            if spool.fragment.end > left.passed_on
        )
        if dropped and folder and left.passed_on < left.agreed_end:
            log.error(
                "journal %s went on without its acknowledged bytes from offset %d to %d, after a "
                "reset of its head or from an image of a disk; the spools %s-* are set aside",
                *(self._journal, left.passed_on, left.agreed_end, folder.path / left.token),
            )
            return await on_disk_thread(folder.set_aside, left)
        if dropped and folder and self._may_fill_a_gap():
            log.error(
                "the store lacks offset %d of journal %s, whose epoch no longer tells whether the "
                "spools %s-* hold the right bytes for it, so they are set aside",
                *(left.passed_on, self._journal, folder.path / left.token),
            )
            return await on_disk_thread(folder.set_aside, left)
        if dropped and not self._is_deleted():
            log.warning(
                "journal %s: not persisting %d bytes from offset %d, as it went on without them",
                *(self._journal, dropped, left.passed_on),
            )
        await on_disk_thread(left.discard)

    def _may_fill_a_gap(self) -> bool:
        """Whether its cut may have been forgotten, and the store has skipped its tail."""
        epoch = self._epochs.get(self._journal, self.leftover.created)
        is_forgotten = self._cut() is None and epoch and len(epoch.cuts) >= CUTS_REMEMBERED
        offset = self.leftover.tail_begin
        following = self._stored.at_or_after(offset)
        return bool(is_forgotten and following and offset < following.begin)

    def _is_member(self) -> bool:
        epoch = self._epochs.get(self._journal, self.leftover.created)
        return epoch is not None and epoch.has(self.leftover.token)

    def _is_deleted(self) -> bool:
        item = self._resolver.view.items.get(self._journal)
        return item is None or item.create_revision != self.leftover.created

    def _cut(self) -> int | None:
        epoch = self._epochs.get(self._journal, self.leftover.created)
        return epoch.cuts.get(self.leftover.token) if epoch else None

    async def _pause(self, seconds: float | None) -> None:
        self.news.clear()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.news.wait()
