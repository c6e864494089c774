"""Lets a second log carry on from the history of the first, without copying any file.

A *mark* is a no-op at which a player that knows its author stops. The other log goes on from there
with an empty write to every file, so that its hints always end in its own log.
"""

import copy
from dataclasses import dataclass

from gazette.errors import InvariantError
from gazette.journal.client import JournalClient
from gazette.protocol import recoverylog_pb2 as rpb
from gazette.recoverylog.fence import held_by
from gazette.recoverylog.framing import frame
from gazette.recoverylog.fsm import FSM, Verdict
from gazette.recoverylog.handoff import Recovered


@dataclass(frozen=True)
class Fork:
    parent: Recovered
    """The first log, past the mark."""
    hints: rpb.FSMHints
    """Of the second."""
    offset: int
    """Where the second log takes the history up."""


async def fork(client: JournalClient, parent: Recovered, mark: int, log: str) -> Fork:
    """Nothing reads what this leaves in `log` unless the hints are stored."""
    fsm = parent.fsm
    no_op = rpb.RecordedOp(author=mark)
    marked = await client.append(
        fsm.log, _apply(fsm, no_op), check_registers=held_by(parent.author)
    )
    child = copy.deepcopy(fsm)
    child.log = log
    ops = [rpb.RecordedOp(author=mark, write=rpb.RecordedOp.Write(fnode=n)) for n in child.files]
    commit = (await client.append(log, b"".join(_apply(child, op) for op in ops))).commit
    for file in child.files.values():
        file.segments[-1].first_offset, file.segments[-1].last_offset = commit.begin, commit.end
    return Fork(Recovered(fsm, parent.author, marked.commit.end), child.hints(), commit.begin)


def _apply(fsm: FSM, op: rpb.RecordedOp) -> bytes:
    op.seq_no, op.checksum = fsm.next_seq_no, fsm.next_checksum
    payload = op.SerializeToString()
    if fsm.apply(op, payload, fsm.log, 0, 0) is not Verdict.APPLIED:
        raise InvariantError(f"a fork into {fsm.log!r} refused its own {op}")
    return frame(payload)
