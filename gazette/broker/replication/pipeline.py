"""The primary's means of applying content and proposals to every replica, its own included."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from gazette.broker import wire
from gazette.broker.access import peer_metadata
from gazette.broker.config import BrokerConfig
from gazette.broker.replica import JournalReplica
from gazette.broker.replication.agreement import Agreement
from gazette.broker.replication.barriers import Barrier, Barriers
from gazette.broker.replication.peer_stream import PeerStream
from gazette.broker.spool.spool import Content
from gazette.errors import InvariantError, Unavailable
from gazette.fragment.names import Fragment
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.routes import routes_equivalent
from gazette.rpc.channels import ChannelPool
from gazette.rpc.tokens import Capability

FINISH_SECONDS = 2.0
PEER_CHUNK_SIZE = 1 << 20  # Well inside any broker's limit on a message.


class StaleRoute(Exception):
    """A peer knows a later route. Start again once the view has reached `revision`."""

    def __init__(self, revision: int) -> None:
        self.revision = revision


class Pipeline:
    """One append at a time sends; any number may be waiting for their acknowledgements."""

    def __init__(
        self,
        replica: JournalReplica,
        header: pb.Header,
        channels: ChannelPool,
        config: BrokerConfig,
    ) -> None:
        replica.claim(self)
        replica.persist_delay = 0
        self.route, self.member = header.route, header.process_id
        self.revision = header.etcd.revision  # Its peers are the replicas of that time.
        self._replica = replica
        self._spool = replica.spool
        self._header = header
        self._patience = config.peer_patience
        token = peer_metadata(config.security, Capability.REPLICATE, replica.journal)
        self.peers = [
            (member, PeerStream(channels, endpoint, member.suffix, token))
            for member, endpoint in zip(self.route.members, self.route.endpoints, strict=True)
            if member != header.process_id
        ]
        self._loop = asyncio.get_running_loop()
        # Readers see a commit only once all agree: until then, a fail-over could reuse its offsets.
        patience = self._patience if self.peers else None
        self._agreement = Agreement()
        # Nor until the route is recorded. See epochs/succession.py.
        self.is_withholding, self._withheld = True, 0
        self.is_synchronised = False  # Whether all replicas have ever confirmed the same proposal.
        self._barriers = Barriers(patience, self._on_agreed, self._give_up)
        self._unopened = {peer: member for member, peer in self.peers}
        self._peers_have_pending = False
        self._error = Unavailable(f"journal {replica.journal} changed its route during the append")
        self._streams = [asyncio.create_task(self._run(peer)) for _, peer in self.peers]

    @property
    def is_open(self) -> bool:
        return self._replica.is_held_by(self)

    @property
    def members(self) -> dict[str, str]:
        """Once synchronised: each replica's token and its broker, if that keeps epochs."""
        peers = {peer.token: member.suffix for member, peer in self.peers if peer.token}
        return {self._replica.files.token: self.member.suffix} | peers

    @property
    def keeps_epochs(self) -> bool:
        """Once all have answered: whether every replica has a token."""
        return all(peer.token for _, peer in self.peers)

    def stop_withholding(self) -> None:
        if self.is_withholding:
            self.is_withholding = False
            self.agree(self._withheld)

    @contextmanager
    def or_abort(self) -> Iterator[None]:
        """For steps that must not be left half done."""
        try:
            yield
        except BaseException:
            self.abort(Unavailable(f"journal {self._replica.journal}: its replicas may differ"))
            raise

    async def synchronise(self, proposal: Fragment) -> None:
        """Bring every replica to the same fragment and registers. No peer may be past its end."""
        # Replicas whose open fragments differ agree once each has completed its own.
        self.check_open()
        self._replica.note_existence()
        for attempt in (proposal, self._spool.empty_at(proposal.end, proposal.codec)):
            mismatches: list[pb.ReplicateResponse] = []
            await self.settled(self._propose(attempt, self._spool.registers, mismatches))
            if not mismatches:
                self.is_synchronised = True
                return self._agreement.tell_all()
        raise Unavailable(f"journal {proposal.journal}: its replicas differ at {proposal.end}")

    def agree(self, end: int) -> None:
        """Every replica that is not new is known to have reached this offset."""
        self._replica.reveal(end)
        self._agreement.reach(end)
        self._agreement.tell_all()

    def ask(self, peer: PeerStream, request: pb.ReplicateRequest) -> Barrier:
        """Propose to one peer alone, which confirms and reveals nothing."""
        self.check_open()
        barrier = self._barriers.add(0, 1, [])
        self._request_answer(peer, request, barrier)
        return barrier

    async def answer(self, barrier: Barrier) -> pb.ReplicateResponse:
        """To ask(). It is empty if the peer matched."""
        await self.settled(barrier)
        return barrier.mismatches[0] if barrier.mismatches else pb.ReplicateResponse()

    def roll(self, proposal: Fragment) -> None:
        """Needs no answer: a peer that differs ends its stream."""
        self.apply(proposal, self._spool.registers)
        request = proposing(proposal, self._spool.registers, acknowledge=False)
        for _, peer in self.peers:
            peer.send(self._agreement.stamp(request, peer))

    def begin_at(self, opened: Fragment, registers: pb.LabelSet) -> None:
        """Move replicas that are all new. It shares the answer and the sync of the next commit."""
        self.apply(opened, registers)
        request = proposing(opened, registers, acknowledge=False)
        if (unstored := self._replica.index.unstored_from) is not None:
            request.unstored_from = unstored
        for _, peer in self.peers:
            peer.send(self._agreement.stamp(request, peer))

    async def send(self, content: Content, also: Callable[[Content], None] | None) -> None:
        """The peers get it first, so that all replicas spool it at the same time."""
        self.check_open()
        delta, self._peers_have_pending = self._spool.pending, True
        for start in range(0, len(content) if self.peers else 0, PEER_CHUNK_SIZE):
            piece = memoryview(content)[start : start + PEER_CHUNK_SIZE]
            request = wire.replicate_request(delta + start, piece)
            for _, peer in self.peers:
                peer.send(request)
        await self._replica.add(self, content, delta, also)
        self.check_open()
        for _, peer in self.peers:
            if not peer.has_room:
                await self.room(peer)

    async def room(self, peer: PeerStream) -> None:
        watchdog = self._loop.call_later(self._patience, self._give_up)
        try:
            await peer.room()
        finally:
            watchdog.cancel()

    def commit(self, registers: pb.LabelSet) -> Barrier:
        return self._propose(self._spool.extended(), registers)

    def roll_back(self) -> None:
        if self._peers_have_pending and self.is_open:
            self.roll(self._spool.fragment)

    async def settled(self, barrier: Barrier) -> None:
        """Wait until every replica holds the proposal."""
        if not barrier.is_answered:
            barrier.waiter = self._loop.create_future()
            await barrier.waiter
        if barrier.error:
            raise barrier.error

    def apply(self, proposal: Fragment, registers: pb.LabelSet) -> None:
        """To our own spool alone."""
        self.check_open()
        if not self._spool.propose(proposal, registers):
            raise InvariantError(f"the primary's {self._spool.fragment} refused {proposal}")
        self._peers_have_pending = False

    def check_open(self) -> None:
        if not self.is_open:
            raise self._error

    def finish(self) -> None:
        """Send no more, but collect the acknowledgements that are on their way."""
        self._replica.release(self)
        self._agreement.close()
        for _, peer in self.peers:
            peer.finish()

    async def close(self) -> None:
        self.finish()
        if self._streams:
            try:
                await asyncio.wait(self._streams, timeout=FINISH_SECONDS)
            finally:
                self.abort(self._error)

    def abort(self, error: Exception) -> None:
        if self.is_open:
            self._replica.release(self)
            self._replica.pulse_wanted.set()  # Replicas may differ now, even if nobody appends.
            if isinstance(error, Unavailable):
                self._error = error
        self._agreement.close()
        for stream in self._streams:
            stream.cancel()
        self._barriers.fail(error)

    def _propose(
        self,
        proposal: Fragment,
        registers: pb.LabelSet,
        mismatches: list[pb.ReplicateResponse] | None = None,
    ) -> Barrier:
        self.apply(proposal, registers)
        barrier = self._barriers.add(proposal.end, len(self.peers) + 1, mismatches)
        syncing = self._replica.files.syncing()
        if self.peers:
            request = proposing(proposal, registers)
            # An only follower is the last to get a commit, and need not be told that all have it.
            is_last = len(self.peers) == 1 and not (syncing or self.is_withholding)
            for _, peer in self.peers:
                self._request_answer(peer, request, barrier, proposal.end if is_last else 0)
        if syncing:
            syncing.add_done_callback(lambda _: self._barriers.count(barrier))
        else:
            self._barriers.count(barrier)
        return barrier

    def _on_agreed(self, end: int) -> None:
        if self.is_withholding:
            self._withheld = max(self._withheld, end)
            return
        self._replica.reveal(end)
        self._agreement.reach(end)

    def _request_answer(
        self, peer: PeerStream, request: pb.ReplicateRequest, barrier: Barrier, agreed: int = 0
    ) -> None:
        if member := self._unopened.pop(peer, None):
            opening = pb.ReplicateRequest(deprecated_journal=self._replica.journal)
            opening.header.CopyFrom(self._header)
            opening.header.process_id.CopyFrom(member)
            opening.MergeFrom(request)
            request = opening
        elif barrier.mismatches is not None and self._replica.index.unstored_from is not None:
            request.unstored_from = self._replica.index.unstored_from  # For a newcomer.
        encoded = self._agreement.stamp(request, peer, agreed)
        peer.send(encoded, partial(self._on_response, barrier, peer))

    def _on_response(
        self, barrier: Barrier, peer: PeerStream, response: pb.ReplicateResponse
    ) -> None:
        if response.HasField("unstored_from") and not self._replica.agreed_end:
            end = max(response.fragment.end, self._spool.fragment.end)
            self._replica.index.expect(response.unstored_from, end)
        if response.status == pb.PROPOSAL_MISMATCH and barrier.mismatches is not None:
            barrier.mismatches.append(response)
        elif response.status != pb.OK:
            theirs = response.header
            if (
                barrier.mismatches is not None
                and theirs.etcd.revision > self._header.etcd.revision
                and not routes_equivalent(theirs.route, self.route)
            ):
                self.abort(StaleRoute(theirs.etcd.revision))
            raise Unavailable(f"broker {peer.name} answered {pb.Status.Name(response.status)}")
        self._barriers.count(barrier)

    async def _run(self, peer: PeerStream) -> None:
        try:
            await peer.run()
        except Unavailable as error:
            self.abort(Unavailable(f"cannot replicate journal {self._replica.journal}: {error}"))

    def _give_up(self) -> None:
        names = " or ".join(peer.name for _, peer in self.peers)
        self.abort(Unavailable(f"journal {self._replica.journal}: broker {names} is stalled"))


def proposing(
    proposal: Fragment, registers: pb.LabelSet, *, acknowledge: bool = True
) -> pb.ReplicateRequest:
    request = pb.ReplicateRequest(acknowledge=acknowledge)
    request.registers.CopyFrom(registers)
    proposal.fill(request.proposal)
    return request
