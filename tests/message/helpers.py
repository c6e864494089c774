"""Builds journals from (producer, clock, flags), and reads them as a shard would."""

import itertools

from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.message_factory import GetMessages

from gazette.message.frames import Frames
from gazette.message.framing.base import Invalid
from gazette.message.framing.json_lines import JsonLines
from gazette.message.sequencing.sequencer import Replay, Sequencer
from gazette.message.uuids import OUTSIDE, format_stamp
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

    def __init__(
        self, content, *, ring=1 << 20, chunk=1 << 20, limit=None, restarts=(), framing=FRAMING
    ):
        self.content, self.ring, self.chunk, self.limit = content, ring, chunk, limit
        self.restarts, self.framing = restarts, framing
        self.sequencer = Sequencer({JOURNAL: self.framing}, ring_bytes=ring)
        self.pieces = []
        self.replayed = 0
        self.steps = 0

    def restart(self):
        saved = Checkpoint.FromString(self.sequencer.checkpoint().SerializeToString())
        self.sequencer = Sequencer({JOURNAL: self.framing}, saved, ring_bytes=self.ring)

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


def split(framing, data, cuts=()):
    """The frames of `data`, pushed in the chunks that `cuts` makes."""
    splitter = framing.splitter(JOURNAL, 0)
    edges = [0, *sorted(min(cut, len(data)) for cut in cuts), len(data)]
    parts = [splitter.push(data[start:stop]) for start, stop in itertools.pairwise(edges)]
    assert splitter.offset + splitter.unfinished == len(data)
    frames = Frames.join([*parts, splitter.finish()])
    assert (splitter.offset, splitter.unfinished) == (len(data), 0)
    return frames


def decoded(framing, data, cuts=()):
    """Each message of `data`, with the text of the error in place of an invalid one."""
    found = []
    for part in framing.decode(split(framing, data, cuts)):
        found += [str(part.error)] if isinstance(part, Invalid) else part.messages
    return found


def stamped(framing, messages):
    return framing.stamp(framing.encode_all(messages), 1 << 60, 7, OUTSIDE)[0]


def protobuf_class(name, **fields):
    """A proto3 class. Each field is given as (number, type)."""
    file = FileDescriptorProto(name=f"{name}.proto", syntax="proto3")
    message = file.message_type.add(name=name)
    for field, (number, kind) in fields.items():
        message.field.add(name=field, number=number, type=f"TYPE_{kind.upper()}")
    return GetMessages([file])[name]
