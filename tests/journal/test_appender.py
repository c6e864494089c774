import asyncio

import grpc
import pytest

from gazette.errors import DataError, Fenced, Unavailable
from gazette.journal.appender import MAX_COALESCED_BYTES, Appender
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.selectors import parse_selector

A, B = "shop/a", "shop/b"


@pytest.fixture
async def appender(client):
    appender = Appender(client, max_queued_bytes=10)
    yield appender
    await appender.close()


def pending():
    return asyncio.get_running_loop().create_future()


async def test_what_queues_during_an_rpc_goes_in_the_next_one(broker, appender):
    arrived, release = broker.hold_next_append()
    first = appender.append(A, b"1")
    await arrived.wait()
    later = [appender.append(A, b"2"), appender.append(A), appender.append(A, b"3")]
    assert await appender.append(B, b"unhindered") == 10
    release.set()
    assert await asyncio.gather(first, *later) == [1, 3, 3, 3]
    assert broker.contents(A) == [b"1", b"23"]


async def test_order_holds_through_retries(broker, appender):
    broker.append_steps += [pb.OK, grpc.StatusCode.UNAVAILABLE, pb.OK, pb.NOT_JOURNAL_BROKER]
    lines = [b"%d\n" % number for number in range(300)]
    for line in lines:
        await appender.room()
        appender.append(A, line)
    await appender.append(A)
    assert not broker.append_steps
    assert b"".join(broker.contents(A)) == b"".join(lines)


async def test_an_ack_is_not_merged_with_the_output_that_its_commit_awaits(broker, appender):
    appender.append(A, b"output")
    commit = appender.append(B, b"commit", after=appender.outstanding(excluding=B))
    await appender.append(A, b"ack", after=[commit])
    assert [append[1].content for append in broker.appends] == [b"output", b"commit", b"ack"]
    assert appender.outstanding() == []


async def test_a_dependency_holds_back_all_behind_it_and_only_a_new_one_splits(broker, appender):
    gate, met = pending(), pending()
    met.set_result(None)
    appender.append(A, b"1", after=[gate])
    appender.append(A, b"2", after=[gate, met])
    last = appender.append(A, b"3")
    await appender.append(B, b"meanwhile")
    assert broker.contents(A) == []
    gate.set_result(None)
    await last
    assert broker.contents(A) == [b"123"]


async def test_differing_registers_are_never_merged(broker, appender):
    checks = [None, "author=1", "author=1", "author=2", None]
    for check in checks:
        last = appender.append(A, b"x", check_registers=check and parse_selector(check))
    await last
    assert broker.contents(A) == [b"x", b"xx", b"x", b"x"]
    assert broker.appends[2][0].check_registers == parse_selector("author=2")


async def test_large_data_stays_whole_but_is_not_merged(broker, appender):
    appender.append(A, b"small")
    await appender.append(A, bytes(MAX_COALESCED_BYTES + 1))
    assert list(map(len, broker.contents(A))) == [5, MAX_COALESCED_BYTES + 1]


async def test_a_failure_fails_all_behind_it_and_its_dependents_until_reset(broker, appender):
    broker.append_steps.append(pb.REGISTER_MISMATCH)
    failed = appender.append(A, b"1", check_registers=parse_selector("author=1"))
    behind = appender.append(A, b"2")
    dependent = appender.append(B, b"3", after=[failed])
    errors = await asyncio.gather(failed, behind, dependent, return_exceptions=True)
    errors += [appender.append(A, b"4").exception(), appender.append(B, b"5").exception()]
    errors += [future.exception() for future in appender.outstanding()]
    assert len(errors) == 7 and len(set(errors)) == 1 and isinstance(errors[0], Fenced)
    assert broker.appends == []

    appender.reset(A)
    assert await appender.append(A, b"6") == 1
    assert len(appender.outstanding()) == 1


@pytest.mark.parametrize("cancel", [False, True])
async def test_one_bad_dependency_fails_an_append_without_waiting_for_the_rest(
    broker, appender, cancel
):
    bad = pending()
    appended = appender.append(A, b"x", after=[pending(), bad])
    bad.cancel() if cancel else bad.set_exception(DataError("damaged"))
    with pytest.raises(Unavailable if cancel else DataError):
        await appended
    assert broker.appends == []


async def test_a_cancelled_waiter_withdraws_nothing(broker, appender):
    appender.append(A, b"1").cancel()
    (outstanding,) = appender.outstanding()
    assert await appender.append(A, b"2") == await outstanding == 2
    assert broker.contents(A) == [b"12"]


@pytest.mark.parametrize("fails", [False, True])
async def test_a_full_queue_holds_its_producer_until_it_drains_or_fails(appender, fails):
    gate = pending()
    appender.append(A, bytes(10), after=[gate])
    waiters = [asyncio.create_task(appender.room(A)), asyncio.create_task(appender.room())]
    await appender.room(B)
    await appender.append(B, b"x")
    assert not any(waiter.done() for waiter in waiters)
    gate.set_exception(DataError("damaged")) if fails else gate.set_result(None)
    await asyncio.gather(*waiters)


async def test_closing_fails_what_is_in_flight_queued_or_still_to_come(broker, appender):
    arrived, _ = broker.hold_next_append()
    futures = [appender.append(A, b"in flight")]
    await arrived.wait()
    futures += [appender.append(A, b"queued"), appender.append(B, b"not yet begun")]
    await appender.close()
    futures.append(appender.append("shop/c", b"late"))
    for future in futures:
        with pytest.raises(Unavailable, match="closed"):
            await future
    assert broker.appends == []
