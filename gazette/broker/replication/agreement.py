"""Tells the followers how far every replica has come, which is how far their readers may see."""

import asyncio

from gazette.broker.replication.peer_stream import PeerStream
from gazette.protocol import broker_pb2 as pb

# For a follower without readers, the next proposal gets this long to carry the news for free.
NOTICE_SECONDS = 0.005


class Agreement:
    """Only followers that hold bytes back are told: Go's take no message of this kind."""

    def __init__(self) -> None:
        self.end = 0
        self._told: dict[PeerStream, int] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._is_closed = False

    def stamp(self, request: pb.ReplicateRequest, peer: PeerStream, end: int = 0) -> bytes:
        """Encode a proposal, with the news. `end` is one that only this peer has yet to reach."""
        request.agreed = self._told[peer] = max(self.end, end, self._told.get(peer, 0))
        return request.SerializeToString()

    def reach(self, end: int) -> None:
        self.end = max(self.end, end)
        for peer in self._uninformed():
            if peer.has_readers:
                self._tell(peer)
            elif not self._timer:
                self._timer = asyncio.get_running_loop().call_later(NOTICE_SECONDS, self.tell_all)

    def tell_all(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        for peer in self._uninformed():
            self._tell(peer)

    def close(self) -> None:
        """The streams take no more. What is agreed later waits for the next synchronisation."""
        self.tell_all()
        self._is_closed = True

    def _uninformed(self) -> list[PeerStream]:
        told = () if self._is_closed else self._told.items()
        return [peer for peer, end in told if end < self.end and peer.holds_back]

    def _tell(self, peer: PeerStream) -> None:
        peer.send(self.stamp(pb.ReplicateRequest(), peer))
