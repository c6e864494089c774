"""Runs the real commit path while attempts go unanswered, and lands their copies anywhere."""

import asyncio

import gazette
from gazette.consumer.txn.committer import Commit, Committer, repeat_acks
from gazette.consumer.txn.processor import Processor
from gazette.journal.appender import Appender
from gazette.message.sequencing.sequencer import Sequencer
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
        txn.publish(numbers, {"key": "all", "n": txn.store.state["n"]})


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

    def content(self, copies):
        """The journal if, for each (i, j), a copy of append i lands just before append j."""
        return b"".join(
            b"".join(self.landed[i] for i, j in copies if j == place) + data
            for place, data in enumerate([*self.landed, b""])
        )

    def read(self, copies):
        journals = Journals()
        journals[OUTPUT] += self.content(copies)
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
