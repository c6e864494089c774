"""Which messages the guard takes for its suspects."""

from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gazette.allocator.whereabouts import Cause, Place
from gazette.consumer.deaths import guard
from gazette.consumer.deaths.suspects import Suspect
from gazette.message.frames import Frames


@given(st.permutations(range(6)), st.sets(st.integers(0, 7), min_size=1))
def test_only_the_guilty_are_set_aside_in_whatever_order_transactions_commit(order, guilty):
    frames = Frames.from_rows("j", b"x" * 6, [(n, n + 1, 1, 1, 1, 0) for n in order])
    suspects = [
        Suspect(Place("messages", "j", n, n + 1, 1), 2, Cause.CRASH, "", True) for n in guilty
    ]
    consumed, set_aside = [], []

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(guard, "context_of", lambda txn: None)
        guard.Guard(suspects=suspects).deliver(
            SimpleNamespace(),
            frames,
            lambda txn, piece: consumed.extend(piece.begins.tolist()),
            lambda txn, piece, error: set_aside.append(piece.begins.tolist()),
        )

    assert consumed == [n for n in order if n not in guilty]
    assert set_aside == [[n] for n in order if n in guilty]
