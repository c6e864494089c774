"""Before replicas synchronise, those that are behind get the bytes that they lack.

A broken stream or a new primary leaves commits that only some replicas hold. To roll the others
past them would stake the journal on those few: if they died before their upload, every reader
would wait at the hole.

A new replica goes in one step to the furthest offset that is known to be agreed, and takes only
the bytes after it. It counts for nothing until an epoch names it. Where no epoch names anyone, it
goes to the hindmost of the others, so that it is at 0 or past every byte that any reader has seen.
"""

import hashlib
import logging
from collections.abc import Container

from gazette.broker import wire
from gazette.broker.replica import JournalReplica
from gazette.broker.replication.peer_stream import PeerStream
from gazette.broker.replication.pipeline import PEER_CHUNK_SIZE, Pipeline, proposing
from gazette.errors import Unavailable
from gazette.fragment.names import Fragment
from gazette.protocol import broker_pb2 as pb

log = logging.getLogger(__name__)

_State = pb.ReplicateResponse  # A replica's fragment and registers. It ends at 0 if it is new.


async def catch_up(
    pipeline: Pipeline,
    replica: JournalReplica,
    exiting: Container[tuple[str, str]],
    *,
    has_epoch: bool,
) -> None:
    """Give every replica every commit.

    Only two go without: an exiting broker with a full disk, which leaves only once we have
    succeeded, and all those who lack what a Go broker alone holds, as it gives nothing.
    """
    asked = [(peer, pipeline.ask(peer, _probe(replica))) for _, peer in pipeline.peers]
    states = {peer: await pipeline.answer(barrier) for peer, barrier in asked}
    spool = replica.spool
    ours = _State(fragment=spool.fragment.to_proto(), registers=spool.registers)
    started = [state for state in (ours, *states.values()) if state.fragment.end]
    if not started:
        return
    furthest, start = max(started, key=_end), _State()
    # Until something is agreed, a replica at 0 is not new: it has missed the first append.
    shown = [replica.agreed_end, *(peer.shown_end(_end(state)) for peer, state in states.items())]
    if any(shown):
        start.CopyFrom(min(started, key=_end))
        if has_epoch:  # A member of it that is not here may lack the rest.
            start.fragment.end = min(_end(start), max(shown))
        # Before a new replica goes there, so that the others persist what it will lack.
        pipeline.agree(_end(start))
        if not spool.fragment.end:
            _roll(pipeline, replica, start)

    source = _Source(pipeline, replica, states)
    try:
        await _fetch(source, furthest)
    except OSError as error:
        if (pipeline.member.zone, pipeline.member.suffix) not in exiting:
            raise Unavailable(
                f"journal {replica.journal}: its primary {pipeline.member.suffix} cannot spool "
                f"what another replica holds, and needs room or must be stopped: {error}"
            ) from error
        log.warning("journal %s: leaving without what a peer holds: %s", replica.journal, error)
    for member, peer in pipeline.peers:
        since = max(states[peer], start, key=_end)
        is_excused = (member.zone, member.suffix) in exiting and peer.may_be_full
        if _end(since) < _end(furthest) and not is_excused:
            await _supply(source, peer, since, furthest)
    if spool.fragment.end < _end(furthest):
        _roll(pipeline, replica, furthest)


class _Source:
    """Committed bytes, from our spools or else from a peer's."""

    def __init__(
        self, pipeline: Pipeline, replica: JournalReplica, states: dict[PeerStream, _State]
    ) -> None:
        self.pipeline = pipeline
        self.replica = replica
        self._states = states

    async def read(self, offset: int, end: int) -> bytes:
        """Empty if nobody gives any."""
        content = await self.replica.spooled(offset, PEER_CHUNK_SIZE)
        request = _probe(self.replica)
        request.read_from = offset
        for peer, state in self._states.items():
            if not content and offset < _end(state):
                content = (await self.pipeline.answer(self.pipeline.ask(peer, request))).content
        self.pipeline.check_open()
        return content[: end - offset]


async def _fetch(source: _Source, furthest: _State) -> None:
    """Commit on our own spool what lies between its end and the furthest, if we can get it all."""
    pipeline, replica, spool = source.pipeline, source.replica, source.replica.spool
    while (offset := spool.fragment.end + spool.pending) < _end(furthest):
        if not (content := await source.read(offset, _end(furthest))):
            return
        await replica.add(pipeline, content, spool.pending, None)
        pipeline.check_open()
    if spool.pending:
        pipeline.apply(spool.extended(), furthest.registers)


async def _supply(source: _Source, peer: PeerStream, since: _State, furthest: _State) -> None:
    """Commit the bytes between two ends on a peer, as a fragment of their own."""
    pipeline, begin, digest = source.pipeline, _end(since), hashlib.sha1()
    opened = source.replica.spool.empty_at(offset := begin, furthest.fragment.compression_codec)
    while offset < _end(furthest):
        if not (content := await source.read(offset, _end(furthest))):
            return
        if offset == begin:
            await pipeline.answer(pipeline.ask(peer, proposing(opened, since.registers)))
        pipeline.check_open()
        peer.send(wire.replicate_request(offset - begin, content))
        digest.update(content)
        offset += len(content)
        await pipeline.room(peer)
    supplied = opened._replace(end=offset, sum=digest.digest())
    await pipeline.answer(pipeline.ask(peer, proposing(supplied, furthest.registers)))


def _roll(pipeline: Pipeline, replica: JournalReplica, to: _State) -> None:
    replica.spool.roll_back()
    pipeline.apply(replica.spool.empty_at(_end(to), to.fragment.compression_codec), to.registers)


def _end(state: _State) -> int:
    return state.fragment.end


def _probe(replica: JournalReplica) -> pb.ReplicateRequest:
    """A proposal that moves no replica. Any that has moved answers with where it is."""
    return proposing(Fragment(replica.journal, 0, 0), pb.LabelSet())
