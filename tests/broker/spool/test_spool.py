import hashlib

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from gazette.broker.spool.spool import Spool
from gazette.errors import InvalidInput
from gazette.fragment.names import EMPTY_SUM, Fragment
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.labels import label_set

registers = st.sampled_from("abc").map(lambda author: label_set({"author": author}))


class Memory:
    def __init__(self):
        self.open, self.completed, self.last_commit = bytearray(), [], None

    def write(self, position, content):
        self.open[position : position + len(content)] = content

    def committed(self, fragment, registers):
        self.last_commit = fragment

    def rolled(self, completed, opened, registers):
        if completed.length:
            self.completed.append((completed.begin, bytes(self.open[: completed.length])))
        self.open = bytearray()


class SpoolAgainstPlainBytes(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.sink = Memory()
        self.spool = Spool("a/bc", self.sink)
        self.begin, self.content, self.pending = 0, b"", b""
        self.registers, self.completed = pb.LabelSet(), []

    def fragment(self, content):
        digest = hashlib.sha1(content).digest() if content else EMPTY_SUM
        return Fragment("a/bc", self.begin, self.begin + len(content), digest)

    def roll_to(self, offset):
        self.completed += [(self.begin, self.content)] if self.content else []
        self.begin, self.content, self.pending = offset, b"", b""

    @rule(content=st.binary(min_size=1, max_size=4))
    def add(self, content):
        with pytest.raises(InvalidInput):
            self.spool.add(content, len(self.pending) + 1)
        self.spool.add(content, len(self.pending))
        self.pending += content

    @precondition(lambda self: self.pending)
    @rule(registers=registers)
    def commit(self, registers):
        proposal = self.fragment(self.content + self.pending)
        assert not self.spool.propose(proposal._replace(sum=b"x" * 20), registers)
        assert self.spool.propose(proposal, registers)
        assert self.sink.last_commit == proposal
        self.content, self.pending, self.registers = self.content + self.pending, b"", registers

    @rule()
    def roll_back(self):
        assert self.spool.propose(self.fragment(self.content), self.registers)
        self.pending = b""

    @rule(registers=registers)
    def roll_in_place_keeps_the_registers(self, registers):
        self.roll_to(self.begin + len(self.content))
        assert self.spool.propose(self.fragment(b""), registers) == (registers == self.registers)

    @rule(registers=registers, gap=st.integers(1, 3), is_empty=st.booleans())
    def catch_up_with_a_later_end(self, registers, gap, is_empty):
        end = self.begin + len(self.content + self.pending) + gap
        proposal = Fragment("a/bc", end if is_empty else 0, end)
        assert self.spool.propose(proposal, registers) == is_empty
        self.roll_to(end)
        self.registers = registers

    @precondition(lambda self: self.begin)
    @rule(registers=registers)
    def never_move_back(self, registers):
        assert not self.spool.propose(Fragment("a/bc", self.begin - 1, self.begin - 1), registers)

    @invariant()
    def agrees(self):
        assert self.spool.fragment == self.fragment(self.content)
        assert self.spool.extended() == self.fragment(self.content + self.pending)
        assert self.spool.registers == self.registers
        assert self.sink.open.startswith(self.content + self.pending)
        assert self.sink.completed == self.completed


TestSpool = SpoolAgainstPlainBytes.TestCase
TestSpool.settings = settings(stateful_step_count=20)
