"""Builds journals from (producer, clock, flags), and reads them as a shard would."""

from gazette.message.frames import Frames
from gazette.message.json_lines import JsonLines
from gazette.message.sequencer import Replay, Sequencer
from gazette.message.uuids import format_stamp
from gazette.protocol.consumer_pb2 import Checkpoint

JOURNAL = "a/journal"
FRAMING = JsonLines(dict)


def line(producer, clock, flags, body=b'"n":0'):
    if producer is None:
        return b"{%s}\n" % body
    return b'{"uuid":"%s",%s}\n' % (format_stamp(clock, producer, flags), body)


def numbered(events):
    """A line for each event, with its index as `n`."""
    return [line(*event, b'"n":%d' % index) for index, event in enumerate(events)]


class Reader:
    """Drives a sequencer over `content`, restarting it after the steps named in `restarts`."""

    def __init__(self, content, *, ring=1 << 20, chunk=1 << 20, limit=None, restarts=()):
        self.content, self.ring, self.chunk, self.limit = content, ring, chunk, limit
        self.restarts = restarts
        self.sequencer = Sequencer({JOURNAL: FRAMING}, ring_bytes=ring)
        self.pieces = []
        self.replayed = 0
        self.steps = 0

    def restart(self):
        saved = Checkpoint.FromString(self.sequencer.checkpoint().SerializeToString())
        self.sequencer = Sequencer({JOURNAL: FRAMING}, saved, ring_bytes=self.ring)

    def run(self, until=None):
        until = len(self.content) if until is None else until
        while True:
            step = self.sequencer.next(self.limit)
            if isinstance(step, Frames):
                assert 0 < len(step) <= (self.limit or len(step))
                self.pieces.append(step)
            elif isinstance(step, Replay):
                assert step.begin < step.end <= until
                data = self.content[step.begin : min(step.end, step.begin + self.chunk)]
                self.replayed += len(data)
                self.sequencer.feed_replay(step.begin, data)
            elif (offset := self.sequencer.read_offset(JOURNAL)) < until:
                data = self.content[offset : min(until, offset + self.chunk)]
                self.sequencer.feed(JOURNAL, offset, data)
            else:
                return self
            self.steps += 1
            if self.steps in self.restarts:
                self.restart()

    @property
    def begins(self):
        return [begin for piece in self.pieces for begin in piece.begins.tolist()]

    @property
    def numbers(self):
        batches = [batch for piece in self.pieces for batch in FRAMING.decode(piece)]
        return [message["n"] for batch in batches for message in batch.messages]

    @property
    def producers(self):
        entries = self.sequencer.checkpoint().sources[JOURNAL].producers
        return {int.from_bytes(e.id): (e.state.last_ack, e.state.begin) for e in entries}
