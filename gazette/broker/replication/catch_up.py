"""Before replicas synchronise, those that are behind get the bytes that they lack.

A broken stream or a new primary leaves commits that only some replicas hold. To roll the others
past them would stake the journal on those few: if they died before their upload, every reader
would wait at the hole.
"""

import hashlib
import logging
from collections.abc import Container

from gazette.broker import wire
from gazette.broker.replica import JournalReplica
from gazette.broker.replication.peer_stream import PeerStream
from gazette.broker.replication.pipeline import PEER_CHUNK_SIZE, Pipeline, proposing
from gazette.fragment.names import Fragment
from gazette.protocol import broker_pb2 as pb

log = logging.getLogger(__name__)

_State = pb.ReplicateResponse  # A peer's fragment and registers. It ends at 0 if the peer is new.


async def level(
    pipeline: Pipeline, replica: JournalReplica, exiting: Container[tuple[str, str]]
) -> None:
    """Moves no replica's end without the bytes, unless nobody has them in a spool to give."""
    asked = [(peer, pipeline.ask(peer, _probe(replica))) for _, peer in pipeline.peers]
    states = {peer: await pipeline.answer(barrier) for peer, barrier in asked}
    ends = {peer: state.fragment.end for peer, state in states.items() if state.fragment.end}
    seasoned = sorted(ends, key=ends.__getitem__)
    for peer in seasoned:
        if ends[peer] > replica.spool.fragment.end:
            await _fetch(pipeline, replica, peer, states[peer])
    # A broker may be leaving because its disk is full, and it leaves only once we have succeeded.
    staying = [peer for id, peer in pipeline.peers if (id.zone, id.suffix) not in exiting]
    for peer in staying or states:
        # A new replica joins the hindmost: what lies below that is on all the others.
        since = states[seasoned[0] if seasoned and peer not in seasoned else peer]
        if since.fragment.end < replica.spool.fragment.end:
            await _supply(pipeline, replica, peer, since)


async def _fetch(
    pipeline: Pipeline, replica: JournalReplica, peer: PeerStream, ahead: _State
) -> None:
    """Reach a peer's end, with its bytes if it gives them. A Go broker gives none."""
    spool, request = replica.spool, _probe(replica)
    try:
        while (offset := spool.fragment.end + spool.pending) < ahead.fragment.end:
            request.read_from = offset
            content = (await pipeline.answer(pipeline.ask(peer, request))).content
            if not content:
                break
            await replica.add(pipeline, content[: ahead.fragment.end - offset], spool.pending, None)
            pipeline.check_open()
    except OSError as error:
        log.warning("journal %s: cannot spool what a peer holds: %s", replica.journal, error)
    if (reached := spool.extended()).end < ahead.fragment.end:
        reached = spool.empty_at(ahead.fragment.end, ahead.fragment.compression_codec)
    pipeline.apply(reached, ahead.registers)


async def _supply(
    pipeline: Pipeline, replica: JournalReplica, peer: PeerStream, since: _State
) -> None:
    """Commit our bytes from an offset on a peer, as a fragment of their own."""
    ours, begin, digest = replica.spool.fragment, since.fragment.end, hashlib.sha1()
    opened = replica.spool.empty_at(offset := begin, ours.codec)
    while offset < ours.end:
        if not (content := await replica.spooled(offset, PEER_CHUNK_SIZE)):
            return
        if offset == begin:
            await pipeline.answer(pipeline.ask(peer, proposing(opened, since.registers)))
        pipeline.check_open()
        peer.send(wire.replicate_request(offset - begin, content))
        digest.update(content)
        offset += len(content)
        await pipeline.room(peer)
    supplied = opened._replace(end=offset, sum=digest.digest())
    await pipeline.answer(pipeline.ask(peer, proposing(supplied, replica.spool.registers)))


def _probe(replica: JournalReplica) -> pb.ReplicateRequest:
    """A proposal that moves no replica. Any that has moved answers with where it is."""
    return proposing(Fragment(replica.journal, 0, 0), pb.LabelSet())
