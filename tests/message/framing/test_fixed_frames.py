import pytest
from hypothesis import given
from hypothesis import strategies as st

from gazette.errors import InvalidInput
from gazette.message.frames import MAX_FRAME_BYTES
from gazette.message.framing.fixed_frames import FixedFrames
from gazette.message.framing.raw import raw_framing
from gazette.message.uuids import CONTINUE, TICK, UNSTAMPED, build_uuid, pack_stamp, unpack_stamp
from tests.message.helpers import decoded, protobuf_class, split, stamped

MAGIC = bytes.fromhex("66339336")
First = protobuf_class("First", uuid=(1, "bytes"), body=(2, "bytes"))
Last = protobuf_class("Last", body=(1, "bytes"), UUID=(300, "bytes"))
Without = protobuf_class("Without", body=(2, "bytes"))
FRAMING = FixedFrames(First)
GOOD = stamped(FRAMING, [First(body=b"x")])

cuts = st.lists(st.integers(0, 3000), max_size=4)


def frame(payload):
    return MAGIC + len(payload).to_bytes(4, "little") + payload


@given(
    st.integers(0, 2**64 - 1), st.integers(0, 2**48 - 1), st.integers(0, 2) | st.integers(0, 1023)
)
def test_the_binary_uuid_agrees_with_the_text(clock, producer, flags):
    octets = build_uuid(clock, producer, flags).bytes

    assert pack_stamp(clock, producer, flags) == octets
    assert unpack_stamp(octets) == ((clock, producer, flags) if flags <= 2 else UNSTAMPED)


def test_a_frame_is_what_protobuf_writes_with_the_uuid_set():
    uuid = build_uuid(1600 + TICK, 7, CONTINUE).bytes

    data, _ = FRAMING.stamp(FRAMING.encode(First(body=b"x")), 1600, 7, CONTINUE)

    assert data == frame(First(uuid=uuid, body=b"x").SerializeToString())


@given(st.sampled_from([First, Last, Without]), st.lists(st.binary() | st.just(MAGIC)), cuts)
def test_any_message_reads_back_without_its_uuid(kind, bodies, cuts):
    framing, messages = FixedFrames(kind), [kind(body=body) for body in bodies]

    assert decoded(framing, stamped(framing, messages), cuts) == messages


def test_the_uuid_is_found_after_other_fields_or_is_absent():
    uuid, framing = build_uuid(1600, 7, CONTINUE), FixedFrames(Last)
    data = frame(Last(body=b"x", UUID=uuid.bytes).SerializeToString()) + frame(b"") + b"\n"

    frames = split(framing, data)

    assert [frames.uuid_at(0), frames.uuid_at(1)] == [uuid, None]
    assert decoded(framing, data) == [Last(body=b"x"), Last()]


@given(st.lists(st.sampled_from([GOOD, MAGIC[:3], GOOD[:9], b"\n", b"j" * 1100])), cuts)
def test_any_bytes_split_alike_whatever_the_chunks(pieces, cuts):
    data = b"".join(pieces)
    expected, frames = split(FRAMING, data), split(FRAMING, data, cuts)

    assert (frames.data, frames.table.tolist()) == (expected.data, expected.table.tolist())


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        pytest.param(b"junk" * 1000, "does not begin with the bytes 66 33 93 36", id="junk"),
        pytest.param(frame(b"\xff\xff"), "not a valid First", id="unparsable"),
        pytest.param(frame(MAGIC * (MAX_FRAME_BYTES // 4)), "over the limit", id="oversized"),
    ],
)
def test_a_bad_frame_is_named_and_spares_its_neighbours(bad, cause):
    before, error, after = decoded(FRAMING, GOOD + bad + GOOD, [len(GOOD + bad) - 1])

    assert before == after == First(body=b"x")
    assert f"offset {len(GOOD)}:" in error
    assert cause in error


@pytest.mark.parametrize("size", [4, 8, len(GOOD) - 1])
def test_a_journal_that_ends_inside_a_frame_is_an_error(size):
    assert "cut short" in decoded(FRAMING, GOOD[:size])[0]


def test_the_uuid_field_is_not_the_publishers_to_set():
    with pytest.raises(InvalidInput, match=r"First\.uuid is where"):
        FRAMING.encode(First(uuid=b"mine"))


@pytest.mark.parametrize("kind", [First, Without])
def test_a_reader_without_the_class_finds_the_uuid(kind):
    data = stamped(FixedFrames(kind), [kind(body=b"x")])

    assert split(raw_framing(FRAMING.content_type), data).clocks.tolist() == [(1 << 60) + TICK]
