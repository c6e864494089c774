import dataclasses
import json
import uuid
from typing import TypedDict

import attrs
import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gazette.errors import InvalidInput
from gazette.message.frames import MAX_FRAME_BYTES, Frames
from gazette.message.framing.base import Invalid
from gazette.message.framing.json_lines import JsonLines
from gazette.message.types import Message
from gazette.message.uuids import ACK, CONTINUE, OUTSIDE, TICK, build_uuid, format_stamp
from tests.message.helpers import FRAMING, JOURNAL, Reader, line

BOM = b"\xef\xbb\xbf"
ID = format_stamp(160, 5, OUTSIDE)


class Count(Message):
    n: int


@dataclasses.dataclass
class CountData:
    n: int


@attrs.define
class CountAttrs:
    n: int


class CountDict(TypedDict):
    n: int


def split(content, chunk=None, framing=FRAMING):
    splitter = framing.splitter(JOURNAL, 0)
    chunk = chunk or len(content)
    return Frames.join(
        [splitter.push(content[i : i + chunk]) for i in range(0, len(content), chunk)]
    )


def flatten(decoded):
    return [m for part in decoded for m in ([part] if isinstance(part, Invalid) else part.messages)]


def decode(content, message_type=Count, chunk=None):
    framing = JsonLines(message_type)
    return flatten(framing.decode(split(content, chunk, framing)))


# A few lines take the plain path, and many the one by the array.
few_and_many = pytest.mark.parametrize("times", [1, 40])


@few_and_many
@pytest.mark.parametrize("kind", [Count, CountData, CountAttrs, CountDict, dict, dict[str, int]])
def test_every_kind_of_type_round_trips(kind, times):
    framing = JsonLines(kind)
    messages = [kind(n=n) for n in range(times)]
    data, clock = framing.stamp(framing.encode_all(messages), 1600, 5, CONTINUE)
    assert clock == 1600 + times * TICK
    assert data == b"".join(
        line(5, 1600 + (n + 1) * TICK, CONTINUE, b'"n":%d' % n) for n in range(times)
    )
    assert decode(data, kind) == messages


@few_and_many
def test_an_empty_message_is_stamped_as_sound_json(times):
    data, _ = FRAMING.stamp(FRAMING.encode_all([{}, {"a": '",}\n'}] * times), 0, 5, OUTSIDE)
    assert [len(json.loads(text)) for text in data.splitlines()] == [1, 2] * times
    assert decode(data, dict) == [{}, {"a": '",}\n'}] * times


@few_and_many
@pytest.mark.parametrize(
    "content",
    [
        BOM + b'{"n":1}\n{"n":2}\n',
        b'{"n":1}\r\n{"n":2}\r\n',
        b'\n{"n":1}\n \t\r\n\n{"n":2}\n',
        b'{"n":1,"more":{"x":"}{"}}\n  {"n": 2} \n',
        b'{"n":1}{"n":2}\n',
        b'{"n":1} ' + BOM + b'{"n":2}\n',
        b'{"uuid":"%s","n":1}{"uuid":"%s","n":2}\n' % (ID, ID),
    ],
)
def test_ordinary_input_reads_as_clean_lines(content, times):
    assert decode(content * times) == [Count(1), Count(2)] * times


@few_and_many
@pytest.mark.parametrize(
    "text",
    [
        b'{"uuid":"%s","n":1}' % ID,
        b'{"UUID":"%s","n":1}' % ID.upper(),
        b'{"n": 1, "uuid": "%s"}' % ID,
        b'{"n":1,"UUID":"%s"}\r' % ID,
    ],
)
def test_the_uuid_is_found_anywhere_and_kept_out_of_dicts(text, times):
    (batch,) = FRAMING.decode(split((text + b"\n") * times))
    assert batch.messages == [{"n": 1}] * times
    last = batch.envelopes()[-1]
    assert last.uuid == build_uuid(160, 5, OUTSIDE)
    assert (last.end - last.begin, last.end) == (len(text) + 1, (len(text) + 1) * times)


@few_and_many
@pytest.mark.parametrize(
    "fields",
    [{"uuid": str(uuid.UUID(int=7, version=4))}, {"uuid": 5}, {"a": {"uuid": ID.decode()}}],
)
def test_other_uuids_are_the_writers_data(fields, times):
    (batch,) = FRAMING.decode(split((msgspec.json.encode(fields) + b"\n") * times))
    assert batch.messages == [fields] * times
    assert batch.envelope(0).uuid is None


@pytest.mark.parametrize("before", [b'{"n":1}', b"junk", b'{"n":'])
def test_an_ack_after_a_missing_newline_still_commits(before):
    reader = Reader(line(5, 1, CONTINUE) + before + FRAMING.ack(2, 5)).run()
    assert b"".join(piece.data for piece in reader.pieces) == before + line(5, 1, CONTINUE)


@few_and_many
@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (b'{"n":', "truncated"),
        (b"not json", "malformed"),
        (b'{"n":1,"other":"\xff"}', "not UTF-8"),
        (b'{"n":"one"}', "Expected `int`, got `str`"),
        (b"null", "got `null`"),
        (b'{"n":1,"x":' + b"[" * 5000 + b"]" * 5000 + b"}", "recursion"),
    ],
    ids=range(6),
)
def test_a_bad_line_is_reported_in_its_place(bad, cause, times):
    good = b'{"n":1}\n' * times
    found = decode(good + bad + b"\n" + good)
    invalid = found.pop(times)
    assert found == [Count(1)] * 2 * times
    assert (invalid.journal, invalid.begin, invalid.raw) == (JOURNAL, len(good), bad + b"\n")
    assert f"journal {JOURNAL}, offset {len(good)}" in str(invalid.error)
    assert cause in str(invalid.error)


def test_a_bad_line_that_is_rolled_back_is_never_seen():
    content = line(5, 2, CONTINUE, b'"n":oops') + line(5, 1, ACK) + line(5, 3, OUTSIDE, b'"n":3')
    assert Reader(content).run().numbers == [3]


@pytest.mark.parametrize("chunk", [1 << 20, None])
def test_an_oversized_line_is_invalid_and_its_neighbours_are_not(chunk):
    huge = b"{}" + b" " * MAX_FRAME_BYTES + b"\n"
    found = decode(b"{}\n" * 30 + huge + b"{}\n", dict, chunk)
    invalid = found.pop(30)
    assert found == [{}] * 31
    assert (invalid.begin, invalid.end, len(invalid.raw)) == (90, 90 + len(huge), 1024)
    assert "limit of 16 MiB" in str(invalid.error)


@settings(max_examples=20)
@given(st.integers(0, 5000), st.data())
def test_encoding_many_equals_encoding_each(count, data):
    framing, messages = JsonLines(Count), [Count(n) for n in range(count)]
    assert framing.encode_all(messages) == b"".join(map(framing.encode, messages))
    messages.insert(data.draw(st.integers(0, count)), Count("one"))
    with pytest.raises(InvalidInput, match="not a valid Count"):
        framing.encode_all(messages)


def test_the_longest_line_that_can_be_written_can_be_read():
    overhead = len(line(5, 1, OUTSIDE, b'"n":""'))
    longest = {"n": "x" * (MAX_FRAME_BYTES - overhead)}
    data, _ = FRAMING.stamp(FRAMING.encode_all([longest]), 0, 5, OUTSIDE)
    assert len(data) == MAX_FRAME_BYTES
    assert decode(data, dict) == [longest]
    with pytest.raises(InvalidInput, match="limit of 16 MiB"):
        FRAMING.encode_all([{"n": longest["n"] + "x"}])


@pytest.mark.parametrize("frames", [b"[1]\n", b"{}\n\n", b'{"a":1,"uuid":"x"}\n'])
def test_foreign_frames_that_cannot_be_stamped_are_refused(frames):
    with pytest.raises(InvalidInput):
        FRAMING.adopt(frames)


SCRAPS = [
    *(b"{", b"}", b"[", b"]", b",", b'"', b" ", b"\r", b"\n", b"\n", BOM, b"\xff", b"1", b"null"),
    *(b'{"n":', b'{"n":1}', b'{"n":"}{"}', b'{"n":{}}', b'{"n":2}\n', b'{"n":2}\r\n'),
    *(b'{"uuid":"%s"' % ID, b'{"uuid":"%s","n":3}' % ID, b'{"UUID":"%s"}\n' % ID),
    *(b'{"n":4,"uuid":"%s"}\n' % ID, b'{"uuid":"%s"}\n' % ID.replace(b"a", b"g")),
    b'{"uuid":"%s","UUID":"%s"}\n' % (ID.replace(b"-1", b"-4"), ID),
]


def comparable(found):
    return [(m.begin, m.end, str(m.error)) if isinstance(m, Invalid) else m for m in found]


@settings(max_examples=settings.default.max_examples * 3)
@given(st.lists(st.sampled_from(SCRAPS), max_size=14), st.integers(1, 200))
def test_lines_mean_the_same_in_bulk_as_one_by_one(scraps, chunk):
    content = line(5, 1, OUTSIDE) * 30 + b"".join(scraps) + b"\n"
    bulk, plain = split(content), split(content, chunk)
    assert bulk.data == plain.data
    assert bulk.table.tolist() == plain.table.tolist()

    singly = [m for i in range(len(plain)) for m in flatten(FRAMING.decode(plain[i : i + 1]))]
    assert comparable(flatten(FRAMING.decode(bulk))) == comparable(singly)

    # Only padding lies between frames, and a restart at any frame's start finds the same frames.
    edges = zip([0, *bulk.ends.tolist()], [*bulk.begins.tolist(), len(content)], strict=True)
    assert not any(content[a:b].replace(BOM, b"").strip(b" \r\n") for a, b in edges)
    for index in range(30, len(bulk)):
        begin = int(bulk.begins[index])
        resumed = FRAMING.splitter(JOURNAL, begin).push(content[begin:])
        assert resumed.table.tolist() == bulk[index:].table.tolist()


@given(
    st.lists(
        st.tuples(st.integers(0, 29), st.integers(0, 46), st.sampled_from(b'01aFg"-')), max_size=3
    )
)
def test_a_line_that_differs_from_its_neighbours_in_one_byte_keeps_its_own_stamp(changes):
    lines = [bytearray(b'{"uuid":"%s","n":1}\n' % ID) for _ in range(30)]
    for index, column, octet in changes:
        lines[index][column] = octet
    content = b"".join(lines)

    assert split(content).table.tolist() == split(content, 50).table.tolist()


@pytest.mark.parametrize("ticks_before_carry", [0, 1, 2, 250, 500, 501])
def test_stamps_carry_out_of_the_first_group(ticks_before_carry):
    clock = (7 << 36) - ticks_before_carry * TICK
    data, last = FRAMING.stamp(b'{"n":1}\n{}\n' * 250, clock, 5, CONTINUE)
    stamps = [format_stamp(clock + n * TICK, 5, CONTINUE).decode() for n in range(1, 501)]
    assert [json.loads(each)["uuid"] for each in data.splitlines()] == stamps
    assert last == clock + 500 * TICK


@pytest.mark.parametrize("name", ["uuid", "UUID"])
@pytest.mark.parametrize("place", [0, 2500, 5000])
def test_a_uuid_field_is_found_anywhere_in_a_large_batch(name, place):
    lines = [b'{"Unused":"fluid"}\n'] * 5000
    assert FRAMING.adopt(b"".join(lines))
    lines.insert(place, b'{"%s":1}\n' % name.encode())
    with pytest.raises(InvalidInput, match=f"has a field '{name}'"):
        FRAMING.adopt(b"".join(lines))
