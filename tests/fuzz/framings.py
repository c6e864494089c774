"""The framings. An input is a byte of choices, three of piece sizes, and a journal."""

import zlib
from contextlib import ExitStack
from functools import partial

import msgspec

from gazette.message.frames import FEW, SIZE, Frames
from gazette.message.framing import (
    avro_codec,
    avro_frames,
    csv_splitter,
    fixed_splitter,
    json_splitter,
)
from gazette.message.framing import base as framing
from gazette.message.framing.avro_frames import AvroFrames
from gazette.message.framing.base import Batch
from gazette.message.framing.csv_rows import CsvRows
from gazette.message.framing.fixed_frames import FixedFrames
from gazette.message.framing.json_lines import JsonLines
from gazette.protocol import broker_pb2 as pb
from tests.fuzz.target import Refusal, Target, cut, replaced, words

START, CLOCK, PRODUCER = 1000, 1 << 60, 0x010203040506
SMALL_LIMIT, REPEATED, OTHER_TYPE = 1, 2, 4


class Visit(msgspec.Struct):
    user: str
    count: int = 0
    share: float | None = None
    paid: bool = False
    tags: list[str] = []


class Note(msgspec.Struct):
    text: str | None = None


VISITS = [Visit("ann", 7, 0.5, True, ["a", "}{"]), Visit('é,"\n'), Visit("", -1)]
LABELS = [pb.Label(name="team", value="ads", prefix=True), pb.Label()]


def check(framings, data):
    choices, sizes, journal = int.from_bytes(data[:1]), data[1:4], data[4:]
    chosen = framings[bool(choices & OTHER_TYPE)]
    if choices & REPEATED:  # Enough lines for the code that works by the array.
        journal = journal[:200] * FEW
    with ExitStack() as patches:
        if choices & SMALL_LIMIT:  # No input is long enough for the real one.
            for module in (csv_splitter, fixed_splitter, json_splitter):
                patches.enter_context(replaced(module, MAX_FRAME_BYTES=160, OVERSIZED_HEAD=64))
            patches.enter_context(replaced(framing, MAX_FRAME_BYTES=160))
        frames = split(chosen, [journal])
        in_pieces = split(chosen, cut(journal, sizes))
        assert (frames.data, frames.table.tolist()) == (in_pieces.data, in_pieces.table.tolist())
        check_places(frames, journal)
        messages = decode(chosen, frames)
        few = [m for i in range(0, len(frames), 20) for m in decode(chosen, frames[i : i + 20])]
        assert messages == few and len(messages) == len(frames)
    valid = [message for message in messages if message is not None]
    for message in valid[:3]:
        check_round_trip(chosen, message)
    check_adoption(chosen, journal)
    return bool(valid)


def split(chosen, pieces):
    splitter, parts, end = chosen.splitter("a/journal", START), [], START
    for piece in pieces:
        parts.append(splitter.push(piece))
        end += len(piece)
        assert splitter.offset + splitter.unfinished == end
    parts.append(splitter.finish())
    assert (splitter.offset, splitter.unfinished) == (end, 0)
    return Frames.join(parts)


def check_places(frames, journal):
    previous = START
    kept = []
    for begin, end, size in frames.table[: SIZE + 1].T.tolist():
        assert previous <= begin < begin + size <= end <= START + len(journal)
        kept.append(journal[begin - START : begin - START + size])
        previous = end
    assert b"".join(kept) == frames.data


def decode(chosen, frames):
    """None for each frame that is invalid."""
    parts = chosen.decode(frames)
    return [m for part in parts for m in (part.messages if isinstance(part, Batch) else [None])]


def check_round_trip(chosen, message):
    with Refusal() as refused:
        encoded = chosen.encode(message)
    if not refused:
        frames = split(chosen, [chosen.stamp(encoded, CLOCK, PRODUCER, 0)[0]])
        assert decode(chosen, frames) == [message] and frames.uuid_at(0).node == PRODUCER


def check_adoption(chosen, foreign):
    """Bytes that a publisher takes from elsewhere must not swallow the ACK that follows them."""
    with Refusal() as refused:
        adopted = chosen.adopt(foreign)
    if not refused and adopted:
        stamped, clock = chosen.stamp(adopted, CLOCK, PRODUCER, 1)
        ack = chosen.ack(clock + 16, PRODUCER)
        assert split(chosen, [stamped + ack])[-1:].data == ack


def seeds(chosen, messages, oddities):
    plain = chosen.encode_all(messages)
    stamped = chosen.stamp(plain, CLOCK, PRODUCER, 1)[0]
    ack = chosen.ack(CLOCK + 160, PRODUCER)
    for journal in (plain, stamped + ack, *(odd + ack for odd in oddities), stamped[:-3]):
        for choices in (0, SMALL_LIMIT, REPEATED, REPEATED | OTHER_TYPE):
            yield bytes([choices, 0, 40, 255]) + journal


def target(name, framings, messages, oddities, vocabulary):
    made = partial(seeds, framings[0], messages, oddities)
    return Target(name, partial(check, framings), made, vocabulary, max_length=700)


def check_avro_schema(data):
    """A schema's text, a zero byte and a record. Mutations seldom get through the compression."""
    text, _, record = data.partition(b"\0")
    compressor = zlib.compressobj(wbits=-zlib.MAX_WBITS)
    packed = compressor.compress(text) + compressor.flush()
    try:
        document = avro_codec.read(b"\1" + len(packed).to_bytes(2, "little") + packed + record)
    except (ValueError, msgspec.DecodeError):
        return False
    assert (
        b"\n" not in document
        and msgspec.json.decode(document, type=dict[str, msgspec.Raw]) is not None
    )
    return True


def avro_schema_seeds():
    for message in VISITS:
        content = AvroFrames(Visit).encode(message)[25:]
        size = int.from_bytes(content[:2], "little")
        text = zlib.decompressobj(-zlib.MAX_WBITS, avro_codec.DICTIONARY).decompress(content[2:])
        yield text + b"\0" + content[2 + size :]


UUID, BOM, LONG = "00000001-0000-1000-8000-010203040506", b"\xef\xbb\xbf", b"x" * 200
TARGETS = [
    target(
        "json-lines",
        (JsonLines(Visit), JsonLines(dict)),
        VISITS,
        [BOM + b'{"user":"a"} {"user":"b"}\r\n\n', b"junk", b'{"user":"%s"}\n' % LONG],
        (*words(f'"uuid": "UUID": "{UUID}" {{"uuid":"{UUID}" }}{{ \\u0000 1e999 null'), BOM),
    ),
    target(
        "csv",
        (CsvRows(Visit), CsvRows(Note)),
        VISITS,
        [BOM + b"UUID,user,count,share,paid,tags\r\n,a,1.0,.5,T,\r\n", b',"a\n', b",%s\n" % LONG],
        (*words(f'{UUID}, "{UUID}", "" 1e99 null'), BOM, b"\r\n"),
    ),
    target(
        "fixed-frames",
        (FixedFrames(pb.Label), FixedFrames(pb.AppendRequest, "content")),
        LABELS,
        [b"\n", LONG, fixed_splitter.HEADER.pack(fixed_splitter.MAGIC, 200) + LONG],
        (fixed_splitter.MAGIC, fixed_splitter.uuid_opening(4)),
    ),
    target(
        "avro-frames",
        (AvroFrames(Visit), AvroFrames(dict)),
        VISITS,
        [b"\n", LONG, fixed_splitter.HEADER.pack(avro_frames.MAGIC, 200) + LONG],
        (avro_frames.MAGIC,),
    ),
    Target(
        "avro-schemas",
        check_avro_schema,
        avro_schema_seeds,
        words('"null" "bytes" "Visit" "record" "map" "values": "logicalType": "json" "date" [] {}'),
        max_length=700,
    ),
]
