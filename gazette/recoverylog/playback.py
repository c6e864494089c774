"""The rules of playback: which bytes to read next, and what they do to the files."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from gazette.errors import DataError
from gazette.fragment.resets import Gap, is_reset_gap, is_within
from gazette.protocol import recoverylog_pb2 as rpb
from gazette.recoverylog.framing import Content, Garbage, Operation, OperationReader
from gazette.recoverylog.fsm import FSM, Verdict

logger = logging.getLogger(__name__)

_REMEDY = (
    "check the journal's blob store and restore its fragments or, if they are gone for good, "
    "remove any that is damaged and run `gazctl shards accept-loss` to go back to an earlier state"
)


@dataclass(slots=True)
class CreateFile:
    fnode: int


@dataclass(slots=True)
class WriteFile:
    fnode: int
    offset: int
    data: memoryview


@dataclass(slots=True)
class DeleteFile:
    fnode: int


Effect = CreateFile | WriteFile | DeleteFile


@dataclass(slots=True)
class _Hole:
    """Bytes that could not be played. Harmless only if the chain carries on behind them."""

    begin: int
    end: int
    may_hide_history: bool


class Playback:
    """Follows hints through one or more logs, and then the last log to its end.

    Read `log` from `offset`, and pass the bytes to `feed`. Both may move at each call. The history
    does not go through the `abandoned` ranges of the last log, so they must not be fed.
    """

    def __init__(self, hints: rpb.FSMHints, abandoned: Sequence[Gap] = ()) -> None:
        self._abandoned = abandoned
        self.fsm = FSM(hints)
        self.log = hints.log
        self.stop_at_author: int | None = None
        """Playback ends right after an accepted operation by this author."""
        self.stopped = False
        self._reader = OperationReader()
        self._write: tuple[int, int] | None = None  # The fnode and offset for coming content.
        self._hole: _Hole | None = None
        self._seek_hinted_segment()

    @property
    def offset(self) -> int:
        return self._reader.offset if self.stopped else self._reader.end

    @property
    def abandoned(self) -> Sequence[Gap]:
        """Those of the current log."""
        return self._abandoned if self.log == self.fsm.log else ()

    def logs(self) -> set[str]:
        """The logs that are still to be read."""
        return {self.fsm.log, *(segment.log for segment in self.fsm.unread_segments)}

    def turn_to(self, log: str, offset: int) -> None:
        """Having stopped at a mark, go on in the log that was forked from there."""
        self.log = self.fsm.log = log
        self._abandoned = ()
        self._reader = OperationReader(offset)
        self.stop_at_author, self.stopped = None, False

    def check_heads(self, heads: Mapping[str, int]) -> None:
        """Fail before reading anything if hints point past the end of a log."""
        for segment in self.fsm.unread_segments:
            head = heads[segment.log]
            if segment.first_offset >= head or segment.last_offset > head:
                raise DataError(
                    f"recovery log {segment.log!r} ends at offset {head}, but its hints need "
                    f"{segment}; {_REMEDY}"
                )

    def feed(self, offset: int, data: bytes) -> Iterator[Effect]:
        """Play bytes of the current log. Exhaust the result before the next call."""
        if self.stopped:
            return
        if offset > self.offset:
            self._jump(offset)
        self._reader.feed(data[self.offset - offset :])
        while not self.stopped and (part := self._reader.next()):
            if isinstance(part, Operation):
                yield from self._on_operation(part)
            elif isinstance(part, Content):
                yield from self._on_content(part.data)
            else:
                self._on_garbage(part)
            self._seek_hinted_segment()

    def reach_head(self, head: int) -> None:
        """Note that the current log has no more to give up to `head`; fail if history is lost.

        Carrying on would fork from an older state, and silently undo committed transactions.
        """
        if self.stopped:
            return
        if self.offset < head:
            self._jump(head)
        if self._hole and (self._hole.may_hide_history or self.fsm.unread_segments):
            raise self._lost(self._hole.begin, self._hole.end)
        if self.fsm.unread_segments or self._reader.content_left:
            problem = "before all that its hints need" if self.fsm.unread_segments else "in a write"
            raise DataError(
                f"recovery log {self.log!r} ends at offset {head}, {problem} "
                f"(near operation {self.fsm.next_seq_no}); {_REMEDY}"
            )

    def _on_operation(self, found: Operation) -> Iterator[Effect]:
        op = found.op
        self._write = None
        verdict = self.fsm.apply(op, found.payload, self.log, found.begin, found.end)
        if verdict is Verdict.REJECTED:
            if self._hole and op.seq_no > self.fsm.next_seq_no:
                self._hole.may_hide_history = True
            return
        self._hole = None
        self.stopped = op.author == self.stop_at_author
        if verdict is Verdict.UNTRACKED:
            return
        if op.HasField("create"):
            yield CreateFile(op.seq_no)
        elif op.HasField("unlink"):
            if op.unlink.fnode not in self.fsm.files:
                yield DeleteFile(op.unlink.fnode)
        elif op.HasField("write") and op.write.fnode in self.fsm.files:
            if not 0 <= op.write.offset < 2**63 - op.write.length:
                raise DataError(
                    f"recovery log {self.log!r} holds, at offset {found.begin}, a write at the "
                    f"impossible position {op.write.offset}; {_REMEDY}"
                )
            self._write = op.write.fnode, op.write.offset

    def _on_content(self, data: memoryview) -> Iterator[Effect]:
        if self._write:
            fnode, offset = self._write
            self._write = fnode, offset + len(data)
            yield WriteFile(fnode, offset, data)

    def _on_garbage(self, garbage: Garbage) -> None:
        if self._hole is None:
            logger.warning("recovery log %s has no operation at %d", self.log, garbage.begin)
        self._widen_hole(garbage.begin, garbage.end, may_hide_history=False)

    def _jump(self, offset: int) -> None:
        begin = self.offset
        unread = self.fsm.unread_segments
        cuts_a_write = self._write and self._reader.content_left
        if cuts_a_write or (unread and 0 < unread[0].last_offset <= offset):
            raise self._lost(begin, offset)
        if not is_within(begin, offset, self.abandoned):
            logger.warning("recovery log %s jumps from offset %d to %d", self.log, begin, offset)
            self._widen_hole(begin, offset, may_hide_history=True)
        self._reader.skip_to(offset)

    def _widen_hole(self, begin: int, end: int, *, may_hide_history: bool) -> None:
        self._hole = self._hole or _Hole(begin, end, may_hide_history)
        self._hole.end = end
        self._hole.may_hide_history |= may_hide_history

    def _seek_hinted_segment(self) -> None:
        # The last operation of a segment may be a write whose content is still to come.
        if not self.fsm.unread_segments or self._reader.content_left:
            return
        segment = self.fsm.unread_segments[0]
        if segment.log != self.log:
            self.log = segment.log
            self._reader = OperationReader(segment.first_offset)
        elif segment.first_offset > self._reader.offset:
            self._reader.skip_to(segment.first_offset)

    def _lost(self, begin: int, end: int) -> DataError:
        if is_reset_gap(begin, end):
            return DataError(
                f"recovery log {self.log!r} no longer holds offsets {begin} to {end}: its head was "
                "reset, and any commits there are lost; to go back to the last one that is left, "
                "run `gazctl shards accept-loss`"
            )
        return DataError(
            f"recovery log {self.log!r} has lost offsets {begin} to {end}, where its history "
            f"continues from operation {self.fsm.next_seq_no}; {_REMEDY}"
        )
