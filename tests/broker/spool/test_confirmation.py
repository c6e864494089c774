from hypothesis import given
from hypothesis import strategies as st

from gazette.broker.spool.confirmation import Confirmations
from gazette.fragment.names import Fragment


@given(st.lists(st.tuples(st.sampled_from(["commit", "roll", "confirm"]), st.integers(1, 9))))
def test_exactly_the_confirmed_bytes_are_persisted(steps):
    confirmations, persisted = Confirmations(0), []
    begin = end = confirmed = 0
    ends = [0]
    for step, number in [*steps, ("roll", 0)]:
        if step == "commit":
            ends.append(end := end + number)
            confirmations.committed(Fragment("some/journal", begin, end))
        elif step == "roll" and begin < end:
            persisted += confirmations.completed(Fragment("some/journal", begin, end), begin)
            begin = end
        elif step == "confirm":
            offset = ends[-number:][0]
            confirmed = max(confirmed, offset)
            persisted += confirmations.confirm(offset)
    persisted += confirmations.give_up()

    assert [o for f, _ in persisted for o in range(f.begin, f.end)] == list(range(confirmed))
    assert all(fragment.begin == spool for fragment, spool in persisted)
    assert confirmations.doubted_bytes == end - confirmed
