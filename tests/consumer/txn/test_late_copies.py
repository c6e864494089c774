"""The real commit path publishes while attempts go unanswered, whose copies then land anywhere."""

import asyncio
import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gazette
from gazette.consumer.txn.committer import Commit, Committer, repeat_acks
from gazette.consumer.txn.processor import Processor
from gazette.consumer.txn.producers import Producers
from gazette.journal.appender import Appender
from gazette.message.sequencer import Sequencer
from gazette.protocol import broker_pb2 as pb
from gazette.recoverylog.memory import MemoryLog
from gazette.recoverylog.recorder import Recorder
from gazette.recoverylog.writer import LogWriter
from gazette.store import JSONFileStore
from gazette.testing.journals import Journals, wire_in_memory

ticks = gazette.Topic("ticks", dict)
numbers = gazette.Topic("numbers", dict)
SOURCE, OUTPUT = "ticks/part-000", "numbers/part-000"
TICK = b"{}\n"


class Numbering(gazette.Application):
    name, sources, outputs = "numbering", [ticks], [numbers]

    def open_store(self, shard):
        return JSONFileStore(shard, {"n": 0})

    def consume(self, txn, tick):
        txn.store.state["n"] += 1
        txn.publish(numbers, {"n": txn.store.state["n"]})


class Network:
    """A broker that remembers no attempts, as after a move, or as Go's."""

    def __init__(self, unanswered=()):
        self.log = MemoryLog()
        self.landed = []
        self.delayed = []  # The numbers of the appends of which a copy is still on its way.
        self._unanswered = unanswered

    async def append(self, journal, content=b"", *, check_registers=None, writer=None):
        data = content if isinstance(content, bytes) else b"".join(content)
        request = pb.AppendRequest(journal=journal)
        if writer:
            writer.stamp(request)
        await asyncio.sleep(0)
        if journal == self.log.name:
            self.log.append(data)
            return pb.AppendResponse()
        # A repeat comes from another process, so nobody can know of its copies.
        if len(self.landed) in self._unanswered or not writer:
            self.delayed.append(len(self.landed))
            if writer:
                writer.stamp(request)
        self.landed.append(data)
        return pb.AppendResponse()

    def read(self, copies=()):
        """What a reader gets if, for each (i, j), a copy of append i lands just before append j."""
        journals = Journals()
        for place, data in enumerate([*self.landed, b""]):
            journals[OUTPUT] += b"".join(self.landed[i] for i, j in copies if j == place) + data
        return [message["n"] for message in journals.committed(OUTPUT, numbers.framing)]

    def places(self):
        return [(i, j) for i in self.delayed for j in range(i, len(self.landed) + 1)]

    def producers(self):
        sequencer = Sequencer({OUTPUT: numbers.framing})
        sequencer.feed(OUTPUT, 0, b"".join(self.landed))
        while sequencer.next() is not None:
            pass
        return sequencer.checkpoint().sources[OUTPUT].producers


class AtOnce:
    async def run(self, call, frees_memory=False):
        return call()


async def serve(network, directory, transactions):
    """A term in which each transaction publishes both before and after the last ACK is answered.

    It ends with one more transaction published, but not committed.
    """
    appender, won = Appender(network), network.log.claim(directory)
    log = LogWriter(appender, network.log.name, won.author, won.offset)
    committer = Committer(AtOnce(), appender, log)
    shard = gazette.Shard("n", "n", (SOURCE,), directory, Recorder(won.fsm, won.author, log))
    processor = Processor(wire_in_memory(Numbering, None), shard, committer.send, {}, paced=False)
    await repeat_acks(network, processor.restored.ack_intents)

    async def publish():
        processor.give(SOURCE, processor.sequencer.read_offset(SOURCE), TICK)
        processor.consume()
        await asyncio.sleep(0)

    commit = Commit.finished()
    for number in range(transactions + 1):
        await publish()
        await commit.complete
        await publish()
        if number < transactions:
            commit = await committer.commit(processor)
    await asyncio.gather(*appender.outstanding())
    processor.store.close()


def run(directory, terms, unanswered=()):
    network = Network(unanswered)
    for transactions in terms:
        asyncio.run(serve(network, directory / "shard", transactions))
    return network


@pytest.mark.parametrize("unanswered", range(9))
def test_a_late_copy_of_any_append_changes_nothing_wherever_it_lands(tmp_path, unanswered):
    network = run(tmp_path, [5], {unanswered})

    assert network.delayed == [unanswered]
    for copy in network.places():
        assert network.read([copy]) == list(range(1, 11)), copy


def test_an_old_ack_does_not_let_further_copies_repeat_messages(tmp_path):
    network = run(tmp_path, [4], range(100))
    end = len(network.landed)

    for order in itertools.permutations(network.delayed[:6], 3):
        assert network.read([(i, end) for i in order]) == list(range(1, 9)), order


def test_successors_may_repeat_a_checkpoints_acks_at_any_time(tmp_path):
    network = run(tmp_path, [3, 0, 2, 2])

    assert len(network.delayed) == 3
    for copy in network.places():
        assert network.read([copy]) == list(range(1, 15)), copy


@settings(max_examples=40, deadline=None)
@given(st.lists(st.integers(0, 4), min_size=1, max_size=3), st.sets(st.integers(0, 25)), st.data())
def test_any_number_of_late_copies_change_nothing(tmp_path_factory, terms, unanswered, data):
    network = run(tmp_path_factory.mktemp("late"), terms, unanswered | {0})
    copies = data.draw(st.lists(st.sampled_from(network.places()), max_size=20))

    assert network.read(copies) == list(range(1, 2 * sum(terms) + 1))


@pytest.mark.parametrize("fault", ["retries go unnoticed", "producers take no turns"])
def test_either_half_of_the_protection_is_needed(tmp_path, monkeypatch, fault):
    def without_turns(producers, acks, retried):
        for journal in retried:
            producers._pairs.pop(journal)
        return dict(acks)

    if fault == "retries go unnoticed":
        monkeypatch.setattr(Appender, "take_retried", lambda _: set())
    else:
        monkeypatch.setattr(Producers, "end_transaction", without_turns)
    network = run(tmp_path, [5], {2})

    assert any(network.read([copy]) != list(range(1, 11)) for copy in network.places())


def test_readers_keep_two_producers_for_a_shard_and_two_more_after_a_retry(tmp_path):
    assert len(run(tmp_path, [12]).producers()) == 2
    assert len(run(tmp_path, [12], {6}).producers()) == 4


def test_a_successor_rolls_back_what_its_predecessor_left_pending(tmp_path, caplog):
    network = run(tmp_path, [3, 0])
    network.landed = network.landed[: network.delayed[0] + 1]

    assert [producer.state.begin for producer in network.producers()] == [-1, -1]
    assert not caplog.records
