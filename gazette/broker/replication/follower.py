"""A peer's end of the Replicate stream: it does to its spool whatever the primary says."""

import asyncio
from collections.abc import Awaitable, Callable

from gazette.broker import wire
from gazette.broker.epochs.sweeping import foreign_primary, void
from gazette.broker.replica import JournalReplica
from gazette.broker.replication.answers import Answers
from gazette.broker.replication.pipeline import PEER_CHUNK_SIZE
from gazette.broker.resolver import Resolution, Resolver
from gazette.broker.spool.spool import Content
from gazette.errors import InvalidInput, Unavailable
from gazette.fragment.names import Fragment
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.routes import routes_equivalent
from gazette.protocol.validation import validate
from gazette.rpc.tokens import Claims

# The primary uploads at once, which normally spares its peers the work.
PEER_PERSIST_DELAY_SECONDS = 120.0


async def follow(
    resolver: Resolver,
    claims: Claims,
    receive: Callable[[], Awaitable[bytes | None]],
    send: Callable[[bytes], Awaitable[None]],
) -> None:
    """Requests and responses are encoded."""
    if (raw := await receive()) is None:
        return
    validate(request := pb.ReplicateRequest.FromString(raw))
    if not (request.HasField("header") and request.HasField("proposal")):
        raise InvalidInput("a Replicate stream must open with a header and a proposal")
    await resolver.accept(request.header)
    await _give_up_epoch(resolver, resolver.look_up(request.proposal.journal, claims))
    found = resolver.look_up(request.proposal.journal, claims)
    if found.local is None:
        status = found.status or pb.NOT_JOURNAL_BROKER
        return await send(_refusal(status, found))
    if found.is_primary or not routes_equivalent(request.header.route, found.header.route):
        return await send(_refusal(pb.WRONG_ROUTE, found))

    replica, stream, answers = found.local.replica, object(), Answers(send)
    # Twice a primary's, which refuses first and more clearly unless the store fails us alone.
    max_backlog = 2 * resolver.config.max_backlog_bytes

    async def spool(delta: int, content: Content) -> None:
        if not delta and (cause := replica.persister.overflow(found.spec, max_backlog)):
            replica.is_full = True
            raise Unavailable(cause)
        await replica.add(stream, content, delta, None)

    try:
        replica.claim(stream)
        while raw is not None:
            if not replica.is_held_by(stream):
                raise Unavailable(f"journal {replica.journal} has changed its route")
            if isinstance(step := wire.replicated(raw), tuple):
                await spool(*step)
            elif step.content and not step.HasField("proposal"):
                await spool(step.content_delta, step.content)
            elif not step.HasField("proposal"):
                replica.reveal(step.agreed)
            elif response := _apply(replica, step):
                if step.HasField("header"):
                    response.header.CopyFrom(found.header)
                    response.token = replica.files.token
                    response.agreed, response.is_full = replica.agreed_end, replica.is_full
                    if (unstored := replica.index.unstored_from) is not None:
                        response.unstored_from = unstored
                else:  # The opening only asks where we are, and need not wait for the disk.
                    replica.note_existence()
                response.has_readers = replica.waiting_readers > 0
                if step.HasField("read_from"):
                    response.content = await replica.spooled(step.read_from, PEER_CHUNK_SIZE)
                await answers.send(response.SerializeToString(), _must_wait(replica))
            raw = await receive()
        await answers.flush()
    except OSError as error:
        raise Unavailable(f"journal {replica.journal}: cannot spool: {error}") from error
    finally:
        answers.abandon()
        replica.release(stream)


async def _give_up_epoch(resolver: Resolver, found: Resolution) -> None:
    """Before following a primary that will not record its routes."""
    local, primary = found.local, foreign_primary(resolver.view, found.spec.name)
    if local and primary and local.foreign_primary != primary.create_revision:
        await void(resolver.epochs, found.spec.name, primary)
        local.foreign_primary = primary.create_revision


def _must_wait(replica: JournalReplica) -> asyncio.Future[None] | None:
    """The primary takes a response to mean that this replica would outlive a power cut."""
    return replica.files.syncing()


def _refusal(status: pb.Status.ValueType, found: Resolution) -> bytes:
    return pb.ReplicateResponse(status=status, header=found.header).SerializeToString()


def _apply(replica: JournalReplica, request: pb.ReplicateRequest) -> pb.ReplicateResponse | None:
    spool = replica.spool
    proposal = Fragment.from_proto(request.proposal)
    # An acknowledged roll is a synchronisation, and then the primary may lack our bytes.
    replica.persist_delay = 0 if request.acknowledge else PEER_PERSIST_DELAY_SECONDS
    if request.HasField("unstored_from") and not replica.agreed_end:
        replica.index.expect(request.unstored_from, proposal.end)
    matches = spool.propose(proposal, request.registers)
    # A primary that never says what all replicas have, such as Go's, leaves us only its own word.
    replica.reveal(request.agreed if request.HasField("agreed") else proposal.end)
    if matches:
        return pb.ReplicateResponse() if request.acknowledge else None
    if not request.acknowledge:
        raise Unavailable(f"this replica holds {spool.fragment}, which is not {proposal}")
    return pb.ReplicateResponse(
        status=pb.PROPOSAL_MISMATCH, fragment=spool.fragment.to_proto(), registers=spool.registers
    )
