"""The rules by which a player becomes the recorder of a log.

A player claims the log by appending a no-op that continues the chain and moves the fence to its
author. It has won only when it reads that no-op back and the chain accepts it: the old primary
may have written first, in which case it is now fenced, and the next claim will hold.

The fence must never return to an author that has lost it, or the broker would acknowledge
commits that the chain rejects. A claim that is retried after a lost reply could do just that,
if a rival's claim came in between. So each claim has a new author, and replaces only the fence
that its player last saw.
"""

from dataclasses import dataclass

from gazette.errors import InvariantError
from gazette.protocol import broker_pb2 as pb
from gazette.protocol import recoverylog_pb2 as rpb
from gazette.recoverylog.fence import fence_of, new_author, unchanged_from
from gazette.recoverylog.framing import frame
from gazette.recoverylog.fsm import FSM
from gazette.recoverylog.playback import Playback


@dataclass(frozen=True)
class Claim:
    """An append to make."""

    content: bytes
    check_registers: pb.LabelSelector
    union_registers: pb.LabelSet


@dataclass(frozen=True)
class Recovered:
    """What a recorder inherits. `offset` is the end of the author's no-op."""

    fsm: FSM
    author: int
    offset: int


class HandOff:
    """Until `won` gives a result: learn the head and registers, play to it, and `claim`."""

    def __init__(self, playback: Playback) -> None:
        self._playback = playback

    def claim(self, registers: pb.LabelSet) -> Claim:
        """Bid for the log, having played it to the head at which it had these registers."""
        fsm = self._playback.fsm
        if fsm.unread_segments or self._playback.stopped:
            raise InvariantError(f"claim on {fsm.log!r} out of turn, at {self._playback.offset}")
        author = self._playback.stop_at_author = new_author()
        no_op = rpb.RecordedOp(seq_no=fsm.next_seq_no, checksum=fsm.next_checksum, author=author)
        return Claim(frame(no_op.SerializeToString()), unchanged_from(registers), fence_of(author))

    def won(self) -> Recovered | None:
        playback = self._playback
        if playback.stopped and playback.stop_at_author is not None:
            return Recovered(playback.fsm, playback.stop_at_author, playback.offset)
        return None
