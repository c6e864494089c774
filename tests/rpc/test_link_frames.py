import itertools

from hypothesis import given
from hypothesis import strategies as st

from gazette.rpc.link.frames import HEAD, MAX_CONTROL_BYTES, MESSAGE, Decoder

LIMIT = 40_000
sizes = st.integers(0, 40) | st.sampled_from(
    [MAX_CONTROL_BYTES, MAX_CONTROL_BYTES + 1, LIMIT, LIMIT + 1]
)
shapes = st.tuples(st.just(MESSAGE) | st.integers(0, 255), st.integers(0, 2**64 - 1), sizes)
steps = st.lists(st.integers(1, 30) | st.integers(15_000, 60_000), min_size=1, max_size=6)


@given(st.lists(shapes, max_size=6), steps, st.randoms(use_true_random=True))
def test_frames_do_not_depend_on_how_their_bytes_arrive(shapes, steps, random):
    sent = [(kind, call, random.randbytes(size)) for kind, call, size in shapes]
    data = b"".join(HEAD.pack(kind, call, len(payload)) + payload for kind, call, payload in sent)
    decoder, found, at = Decoder(LIMIT), [], 0
    for step in itertools.chain(steps * 20, [len(data)]):
        found += decoder.feed(data[at : at + step])
        at += step

    def unless_too_large(kind, payload):
        return None if len(payload) > (LIMIT if kind == MESSAGE else MAX_CONTROL_BYTES) else payload

    assert found == [(kind, call, unless_too_large(kind, payload)) for kind, call, payload in sent]
