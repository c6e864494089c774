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


def test_one_stall_does_not_end_the_search_for_a_message(monkeypatch):
    frames = Frames.from_rows("j", b"x" * 3, [(n, n + 1, 1, 1, 1, 0) for n in range(3)])
    pieces = []
    monkeypatch.setattr(guard, "context_of", lambda txn: None)
    clock = SimpleNamespace(monotonic=lambda: 10.0 if pieces else 0.0, thread_time=lambda: 0.0)
    monkeypatch.setattr(guard, "time", clock)

    guard.Guard(suspects=[Suspect(Place("messages", "j", 0, 3, 3), 1)]).deliver(
        SimpleNamespace(), frames, lambda txn, piece: pieces.append(piece.begins.tolist()), None
    )

    assert pieces == [[0], [1], [2]]
