"""A primary's part in epochs: it records each route, and resumes a journal that no replica knows.

Until a route is recorded its pipeline withholds agreement. Otherwise a member of the epoch before,
which lacks some bytes that were shown, could have the journal resume short of them.
"""

import asyncio
import contextlib
import logging
import time
from functools import partial

import msgspec

from gazette.broker.epochs import notes
from gazette.broker.epochs.namesakes import clear_of, pass_namesake
from gazette.broker.epochs.records import IDLE, Epoch, Seal, Term, idle_end, valid_seals
from gazette.broker.epochs.registry import Tail
from gazette.broker.replica import JournalReplica
from gazette.broker.replication.pipeline import Pipeline
from gazette.broker.resolver import LocalJournal, Resolution, Resolver
from gazette.broker.spool.files import reading
from gazette.errors import GazetteError
from gazette.etcd.operations import ModRevisionIs
from gazette.fragment.resets import MOST_UNRECORDED, is_reset_gap
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.labels import label_set

log = logging.getLogger(__name__)

# Empty registers pass every check, so a writer that was fenced before a loss would pass too.
RESET_REGISTER = "gazette-streams/reset-v1"
LOOK_SECONDS = 0.5
# For which the seal of one disk waits for the others', in case that disk has forgotten something.
SECOND_OPINION_SECONDS = 1.0


async def advance(
    resolver: Resolver, local: LocalJournal, found: Resolution, has_content: bool
) -> bool:
    """Take a step towards a recorded route. False if there is none to take, and nothing waited.

    The journal is then ready, unless `local.awaited` says otherwise. The caller holds the turn.
    """
    pipeline, replica, epochs = local.pipeline, local.replica, resolver.epochs
    assert pipeline is not None
    term = _term(local, found, pipeline, has_content)
    if term == local.term and replica.spool.fragment.end < local.record_again_at:
        pipeline.stop_withholding()
        return False
    local.term = None
    epoch, seen = epochs.get(replica.journal, replica.created), epochs.unchanged(replica.journal)
    if epoch and not epoch.is_continued_by(pipeline.members):
        return await _Resumption(resolver, local, found, pipeline, epoch, seen).step()
    if epoch is None and await pass_namesake(resolver, found, pipeline, replica):
        return True
    await _record(resolver, local, found, pipeline, term, epoch, seen)
    return True


async def go_idle(
    resolver: Resolver, local: LocalJournal, found: Resolution, pipeline: Pipeline
) -> bool:
    """Before a suspension, which ends the epoch but keeps no registers. False if out of date."""
    term, replica, epochs = local.term, local.replica, resolver.epochs
    if term is None or term.open_from == IDLE or not term.members:
        return True
    local.term = local.prepared = None
    epoch, seen = epochs.get(replica.journal, replica.created), epochs.unchanged(replica.journal)
    await _record(resolver, local, found, pipeline, term._replace(open_from=IDLE), epoch, seen)
    return local.term is not None


def _term(local: LocalJournal, found: Resolution, pipeline: Pipeline, has_content: bool) -> Term:
    """An epoch stays idle while it can, as an idle one needs no member to say where it ends."""
    assert found.assignment is not None
    suspend, members = found.spec.suspend, pipeline.members
    is_whole = pipeline.keeps_epochs
    may_append = len(members) >= found.wanted_replicas and not suspend.level
    is_used = (
        has_content
        or local.replica.spool.fragment.end > suspend.offset
        or (local.term is not None and local.term.open_from == suspend.offset)
    )
    open_from = suspend.offset if (may_append and is_used) or not is_whole else IDLE
    return Term(found.assignment.create_revision, members if is_whole else {}, open_from)


async def _record(
    resolver: Resolver,
    local: LocalJournal,
    found: Resolution,
    pipeline: Pipeline,
    term: Term,
    old: Epoch | None,
    seen: ModRevisionIs,
    cut: int | None = None,
) -> None:
    replica, spool = local.replica, local.replica.spool
    # Unless it withholds, appends may be on their way to the others.
    if not (pipeline.is_withholding and pipeline.is_synchronised):
        with pipeline.or_abort():
            await pipeline.synchronise(spool.fragment)
    end = spool.fragment.end
    epoch = Epoch(
        replica.created,
        old.number + 1 if old else 1,
        term.members,
        end,
        term.open_from,
        spool.registers.SerializeToString() if term.open_from == IDLE else b"",
        old.cuts_after(term.members, end if cut is None else cut) if old else {},
    )
    if term.members and not end:
        former_end = old.former_end if old else _former_end(resolver, replica.journal)
        epoch = msgspec.structs.replace(epoch, former_end=former_end)
    if not end and (former := old or resolver.epochs.get(replica.journal)):
        offset = old.clear_offset if old else clear_of(former, found.spec)
        epoch = msgspec.structs.replace(epoch, clear_offset=offset)
    if await _replace(resolver, replica, found, seen, epoch):
        if local.awaited:
            log.warning("journal %s waits no longer, and goes on from %d", replica.journal, end)
        local.term, local.awaited, local.waiting_since = term, (), None
        local.record_again_at = max(end, found.spec.suspend.offset) + MOST_UNRECORDED
        pipeline.stop_withholding()


def _former_end(resolver: Resolver, journal: str) -> int:
    epochs = resolver.epochs
    known = [*epochs.seals(journal).values(), *dict(epochs.own_seals.get(journal, {}).values())]
    seals = valid_seals(former, known, 0, epochs.stamps) if (former := epochs.get(journal)) else []
    return seals[0].end if seals else 0


async def _replace(
    resolver: Resolver,
    replica: JournalReplica,
    found: Resolution,
    seen: ModRevisionIs,
    epoch: Epoch,
) -> bool:
    """Only while the epoch, the spec and the route are as we saw them."""
    epochs, journal = resolver.epochs, replica.journal
    if await epochs.replace(seen, epoch, *(ModRevisionIs(*each) for each in found.revisions)):
        return True
    if seen == epochs.unchanged(journal) and found.revisions == resolver.look_up(journal).revisions:
        await _news(replica)
    return False


async def _news(replica: JournalReplica) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(LOOK_SECONDS):
            await replica.next_change()


class _Resumption:
    """One attempt to go on from an epoch of which no member is in the route."""

    def __init__(
        self,
        resolver: Resolver,
        local: LocalJournal,
        found: Resolution,
        pipeline: Pipeline,
        epoch: Epoch,
        seen: ModRevisionIs,
    ) -> None:
        self._resolver, self._local, self._found, self._pipeline = resolver, local, found, pipeline
        self._epoch, self._seen = epoch, seen
        self._replica, self._epochs = local.replica, resolver.epochs
        if local.waiting_since is None:
            local.waiting_since = time.monotonic()
            local.next_look = local.waiting_since + LOOK_SECONDS
        self._waited = time.monotonic() - local.waiting_since

    async def step(self) -> bool:
        """As advance()."""
        replica, epoch, local = self._replica, self._epoch, self._local
        if not (replica.is_listed or replica.listing_error):
            await replica.first_listing()
            return True
        stored_end, offset = replica.index.fragments.end, self._found.spec.suspend.offset
        if replica.is_listed:
            if sealed := await self._find_seal(max(stored_end, offset)):
                return await self._resume(*sealed)
            if (end := idle_end(epoch, offset, stored_end)) is not None:
                registers = epoch.registers if end == epoch.begin else b""
                is_reset = end != epoch.begin and is_reset_gap(stored_end, end)
                if is_reset:
                    registers = label_set({RESET_REGISTER: str(end)}).SerializeToString()
                cut = stored_end if is_reset else None  # Readers are told that the rest is lost.
                return await self._resume(Seal("", end, end, registers), partial(iter, ()), cut)
        if epoch.open_from == IDLE:
            replica.listing_wanted.set()
        if self._waited < self._resolver.config.seal_patience:
            await _news(replica)
            return True
        end = max(epoch.begin, replica.spool.fragment.end)  # Past 0 after a resumption that broke.
        if (waiting := msgspec.structs.replace(epoch, begin=end, is_waiting=True)) != epoch:
            await _replace(self._resolver, replica, self._found, self._seen, waiting)
            return True
        local.awaited = epoch.brokers
        self._pipeline.stop_withholding()
        return False

    async def _find_seal(self, least_end: int) -> tuple[Seal, Tail] | None:
        journal, local = self._replica.journal, self._local
        own = self._epochs.own_seals.get(journal, {})
        tails = dict(own.values())
        known = [*tails, *self._epochs.seals(journal).values()]
        seals = valid_seals(self._epoch, known, least_end, self._epochs.stamps)
        are_all_in = {seal.token for seal in seals} == self._epoch.members.keys()
        if seals and seals[0].run and not are_all_in and self._waited < SECOND_OPINION_SECONDS:
            return None
        tails |= {s: partial(iter, [s.tail]) for s in seals if s.tail is not None}
        if not any(s in tails and s.end == seals[0].end for s in seals):
            if not seals and time.monotonic() < local.next_look:
                return None
            local.next_look = time.monotonic() + 2 * LOOK_SECONDS
            tails |= await self._read_notes()
        usable = valid_seals(self._epoch, tails, least_end, self._epochs.stamps)
        return (usable[0], tails[usable[0]]) if usable else None

    async def _read_notes(self) -> dict[Seal, Tail]:
        storage, found = self._replica.persister.storage, {}
        for url in self._found.spec.fragment.stores[:1]:
            for token in self._epoch.members:
                try:
                    if note := await storage.call("seal", url, partial(notes.read, token=token)):
                        found[note[0]] = note[1]
                except (GazetteError, OSError) as error:
                    log.info("journal %s: cannot read a seal: %s", self._replica.journal, error)
        return found

    async def _resume(self, seal: Seal, tail: Tail, cut: int | None = None) -> bool:
        pipeline, spool, journal = self._pipeline, self._replica.spool, self._replica.journal
        # The tail of an epoch that is over may be bytes whose offsets have been used again.
        await self._epochs.refresh(journal)
        if self._seen != self._epochs.unchanged(journal):
            return True
        registers = pb.LabelSet.FromString(seal.registers)
        codec = self._found.spec.fragment.compression_codec
        with pipeline.or_abort():
            pipeline.is_withholding = True
            if spool.fragment.end < seal.tail_begin:
                opened = spool.empty_at(seal.tail_begin, codec)
                if not pipeline.is_synchronised and seal.tail_begin < seal.end:
                    pipeline.begin_at(opened, registers)
                else:
                    pipeline.apply(opened, registers)
                    await pipeline.synchronise(opened)
            elif not pipeline.is_synchronised:
                await pipeline.synchronise(spool.empty_at(0, codec))
            if spool.fragment.end < seal.end:
                chunks, skipped = tail(), spool.fragment.end - seal.tail_begin
                while chunk := await reading(seal.end - seal.tail_begin, next, chunks, b""):
                    if skipped < len(chunk):
                        await pipeline.send(chunk[skipped:], None)
                    skipped = max(skipped - len(chunk), 0)
                await pipeline.settled(pipeline.commit(registers))
                pipeline.is_synchronised = True
        term = _term(self._local, self._found, pipeline, has_content=False)
        await _record(
            self._resolver, self._local, self._found, pipeline, term, self._epoch, self._seen, cut
        )
        return True
