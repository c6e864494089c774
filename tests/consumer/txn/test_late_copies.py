"""Late copies of a shard's appends change nothing for readers, with no help from a broker."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gazette.consumer.txn.producers import Producers
from gazette.journal.appender import Appender
from tests.consumer.txn.late_copies import run


@pytest.mark.parametrize("unanswered", range(9))
def test_a_late_copy_of_any_append_changes_nothing_wherever_it_lands(tmp_path, unanswered):
    network = run(tmp_path, [5], {unanswered})

    assert network.delayed == [unanswered]
    for copy in network.places():
        assert network.read([copy]) == list(range(1, 11)), copy


def test_an_old_ack_does_not_let_further_copies_repeat_messages(tmp_path):
    network = run(tmp_path, [4], range(100))
    end = len(network.landed)

    for order in itertools.permutations(network.delayed[:6], 3):
        assert network.read([(i, end) for i in order]) == list(range(1, 9)), order


def test_successors_may_repeat_a_checkpoints_acks_at_any_time(tmp_path):
    network = run(tmp_path, [3, 0, 2, 2])

    assert len(network.delayed) == 3
    for copy in network.places():
        assert network.read([copy]) == list(range(1, 15)), copy


@settings(max_examples=40, deadline=None)
@given(st.lists(st.integers(0, 4), min_size=1, max_size=3), st.sets(st.integers(0, 25)), st.data())
def test_any_number_of_late_copies_change_nothing(tmp_path_factory, terms, unanswered, data):
    network = run(tmp_path_factory.mktemp("late"), terms, unanswered | {0})
    copies = data.draw(st.lists(st.sampled_from(network.places()), max_size=20))

    assert network.read(copies) == list(range(1, 2 * sum(terms) + 1))


@pytest.mark.parametrize("fault", ["retries go unnoticed", "producers take no turns"])
def test_either_half_of_the_protection_is_needed(tmp_path, monkeypatch, fault):
    def without_turns(producers, acks, retried):
        for journal in retried:
            producers._pairs.pop(journal)
        return dict(acks)

    if fault == "retries go unnoticed":
        monkeypatch.setattr(Appender, "take_retried", lambda _: set())
    else:
        monkeypatch.setattr(Producers, "end_transaction", without_turns)
    network = run(tmp_path, [5], {2})

    assert any(network.read([copy]) != list(range(1, 11)) for copy in network.places())


def test_readers_keep_two_producers_for_a_shard_and_two_more_after_a_retry(tmp_path):
    assert len(run(tmp_path, [12]).producers()) == 2
    assert len(run(tmp_path, [12], {6}).producers()) == 4


def test_a_successor_rolls_back_what_its_predecessor_left_pending(tmp_path, caplog):
    network = run(tmp_path, [3, 0])
    network.landed = network.landed[: network.delayed[0] + 1]

    assert [producer.state.begin for producer in network.producers()] == [-1, -1]
    assert not caplog.records
