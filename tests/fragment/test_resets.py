"""The arithmetic of a reset's gap."""

from hypothesis import given
from hypothesis import strategies as st

from gazette.fragment.index import Index
from gazette.fragment.names import Fragment
from gazette.fragment.resets import MOST_UNRECORDED, STRIDE, after_reset, gaps_between, is_reset_gap


@given(st.integers(0, 2**60), st.integers(0, MOST_UNRECORDED))
def test_a_reader_anywhere_in_the_lost_bytes_knows_the_gap(known, lost):
    assert is_reset_gap(known + lost, after_reset(known))


def test_a_journal_that_grows_past_a_round_offset_has_no_reset_there():
    assert not is_reset_gap(STRIDE - (1 << 30), STRIDE)
    assert not is_reset_gap(0, STRIDE + 1)
    assert [after_reset(at) for at in (0, 1536, STRIDE + 1)] == [STRIDE, STRIDE, 2 * STRIDE]


def test_gaps_lie_before_between_and_after_the_fragments():
    assert gaps_between([(2, 4), (3, 6), (8, 9)], 12) == [(0, 2), (6, 8), (9, 12)]
    assert gaps_between([(0, 4), (6, 9)], 5) == [(4, 5)]


def test_a_read_waits_at_a_young_gap_unless_a_reset_left_it():
    index, resumed = Index(), Fragment("a", STRIDE, STRIDE + 5)
    index.replace_persisted(Fragment("a", at, at + 5, store="s3://b/", mod_time=9) for at in (0, 7))
    index.add_local(resumed, None)
    assert index.find(5, now=10) == (5, None)
    assert index.find(12, now=10) == (STRIDE, resumed)
