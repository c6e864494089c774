from hypothesis import given
from hypothesis import strategies as st

from gazette.fragment.cover import CoverSet
from gazette.fragment.names import Fragment

ranges = st.tuples(st.integers(0, 20), st.integers(0, 8)).map(lambda r: (r[0], r[0] + r[1]))


@given(st.lists(ranges, max_size=12), ranges)
def test_a_cover_set_agrees_with_comparing_every_pair(spans, probe):
    added = [Fragment("a/bc", begin, end, mod_time=i) for i, (begin, end) in enumerate(spans)]
    latest = {(f.begin, f.end): f for f in added if f.length}
    expected = sorted(
        f
        for f in latest.values()
        if not any(g != f and g.begin <= f.begin and f.end <= g.end for g in latest.values())
    )
    cover = CoverSet()
    for fragment in added:
        cover.add(fragment)

    assert list(cover) == list(CoverSet(added)) == expected
    offset = probe[0]
    holding = [f for f in expected if f.begin <= offset < f.end]
    later = [f for f in expected if f.begin > offset]
    assert cover.at_or_after(offset) == (holding[::-1] or later or [None])[0]
    covered = {byte for f in added for byte in range(f.begin, f.end)}
    assert cover.covers(*probe) == covered.issuperset(range(*probe))
