from hypothesis import given
from hypothesis import strategies as st

from gazette.consumer.txn.phases import OpenTransaction, Step

seconds = st.sampled_from([0.0, 0.5, 1.0, 2.0])
transactions = st.builds(OpenTransaction, age=seconds, min_duration=seconds, max_duration=seconds)


def describe(**changes):
    quiet = {"input_ready": False, "input_coming": False, "query_waiting": False}
    times = {"age": 0.5, "min_duration": 0.0, "max_duration": 1.0, "previous_complete": True}
    return OpenTransaction(**(quiet | times | changes))


@given(transactions)
def test_no_commit_overlaps_the_one_before_or_precedes_the_minimum(txn):
    if txn.step is Step.COMMIT:
        assert txn.previous_complete and txn.age >= txn.min_duration


@given(transactions)
def test_every_wait_has_an_end(txn):
    if txn.step is Step.WAIT:
        assert not txn.previous_complete or txn.next_deadline > 0


def test_commits_as_soon_as_input_stops():
    assert describe().step is Step.COMMIT
    assert describe(input_ready=True).step is Step.CONSUME
    assert describe(input_coming=True).step is Step.WAIT


def test_the_maximum_or_a_query_ends_a_busy_transaction():
    assert describe(input_ready=True, age=1.0).step is Step.COMMIT
    assert describe(input_ready=True, query_waiting=True).step is Step.COMMIT


def test_input_gets_as_long_as_the_queries_before_it_took():
    polled = {"query_waiting": True, "queries_took": 0.8}
    assert describe(**polled, input_ready=True).step is Step.CONSUME
    assert describe(**polled, input_ready=True, age=0.8).step is Step.COMMIT
    assert describe(**polled, input_coming=True).step is Step.COMMIT


def test_consumes_during_the_previous_commit_but_not_past_the_maximum():
    busy = {"input_ready": True, "query_waiting": True, "previous_complete": False}
    assert describe(**busy).step is Step.CONSUME
    assert describe(**busy, age=1.0).step is Step.WAIT
