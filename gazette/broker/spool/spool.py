"""One replica's open fragment, and the rules by which it grows, rolls back and rolls over."""

import hashlib
from typing import TYPE_CHECKING, Protocol

from gazette.errors import InvalidInput
from gazette.fragment.names import Fragment
from gazette.protocol import broker_pb2 as pb

if TYPE_CHECKING:
    from hashlib import _Hash

Content = bytes | memoryview


class SpoolSink(Protocol):
    """Keeps the bytes. If `write` raises, the spool is as it was before."""

    def write(self, position: int, content: Content) -> None:
        """Store bytes at a distance from the open fragment's beginning."""

    def committed(self, fragment: Fragment, registers: pb.LabelSet) -> None:
        """The open fragment has grown."""

    def rolled(self, completed: Fragment, opened: Fragment, registers: pb.LabelSet) -> None:
        """One fragment, perhaps empty, will never grow again, and an empty one follows it."""


class Spool:
    """Every replica applies the same content and proposals, and so holds the same fragment.

    The end never moves back, and `registers` is replaced but never altered.
    """

    def __init__(
        self, journal: str, sink: SpoolSink, end: int = 0, registers: pb.LabelSet | None = None
    ) -> None:
        self.fragment = Fragment(journal, end, end)
        self.registers = pb.LabelSet() if registers is None else registers
        self.pending = 0  # Bytes taken past the committed end.
        self._sink = sink
        self._committed_hash = hashlib.sha1()
        self._hash = self._committed_hash.copy()

    def add(self, content: Content, delta: int) -> None:
        position, digest = self.reserve(delta)
        self._sink.write(position, content)
        digest.update(content)
        self.added(len(content), digest)

    def reserve(self, delta: int) -> tuple[int, "_Hash"]:
        """Where the next content goes, and a hash to update with it. Changes nothing."""
        if delta != self.pending:
            raise InvalidInput(
                f"journal {self.fragment.journal}: content belongs {delta} bytes past the "
                f"committed end, but {self.pending} are pending"
            )
        return self.fragment.length + delta, self._hash.copy()

    def added(self, size: int, digest: "_Hash") -> None:
        """Take content that was written as reserve() said, with no other change since."""
        self._hash = digest
        self.pending += size

    def extended(self) -> Fragment:
        """The proposal that commits the pending bytes."""
        old = self.fragment
        if not self.pending:
            return old
        return Fragment(
            old.journal, old.begin, old.end + self.pending, self._hash.digest(), old.codec
        )

    def empty_at(self, offset: int, codec: pb.CompressionCodec.ValueType) -> Fragment:
        """The proposal that rolls to an offset."""
        return Fragment(self.fragment.journal, offset, offset, codec=codec)

    def propose(self, proposal: Fragment, registers: pb.LabelSet) -> bool:
        """Commit, roll back or roll over. False means that this replica differs."""
        end = self.fragment.end
        if proposal.end > end + self.pending or proposal.begin == proposal.end == end:
            self._roll(proposal, registers)
        if proposal == self.fragment and registers == self.registers:
            self.roll_back()
            return True
        if self.pending and proposal == self.extended():
            self.fragment, self.registers, self.pending = proposal, registers, 0
            self._committed_hash = self._hash.copy()
            self._sink.committed(proposal, registers)
            return True
        return False

    def roll_back(self) -> None:
        if self.pending:
            self.pending = 0
            self._hash = self._committed_hash.copy()

    def complete(self) -> None:
        self._roll(self.fragment, self.registers)

    def _roll(self, to: Fragment, registers: pb.LabelSet) -> None:
        completed, opened = self.fragment, self.empty_at(to.end, to.codec)
        if opened.end == completed.end:
            registers = self.registers
        if opened.begin != completed.begin:
            self._sink.rolled(completed, opened, registers)
        self.fragment, self.registers, self.pending = opened, registers, 0
        self._committed_hash = hashlib.sha1()
        self._hash = self._committed_hash.copy()
