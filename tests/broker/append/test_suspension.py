import pytest

from gazette.broker.append import rules
from gazette.fragment.names import Fragment
from gazette.journal.client import JournalClient
from gazette.protocol import broker_pb2 as pb
from tests.broker.calls import Calls, spec_of
from tests.broker.load import stored
from tests.support.waiting import eventually

NAME = "some/journal"
Mode, Suspend = pb.AppendRequest, pb.JournalSpec.Suspend


async def reaches(client, level, replicas):
    async def has_reached():
        found = await client.get(NAME)
        return (found.spec.suspend.level, len(found.route.members)) == (level, replicas) and found

    return (await eventually(has_reached, f"level {level} on {replicas} brokers")).spec


async def test_a_suspended_journal_keeps_one_replica_until_an_append_resumes_it(brokers, tmp_path):
    await brokers.start("a")
    endpoint = (await brokers.start("b")).endpoint
    async with Calls(endpoint) as calls, JournalClient(endpoint, patience=60) as client:
        await calls.create(NAME, replication=2)
        for content in (b"one ", b"two "):
            await client.append(NAME, content)
        assert not await client.suspend(NAME)
        assert (await calls.append(NAME, b"x", suspend=Mode.SUSPEND_KEEP)).status == pb.NOT_ALLOWED
        assert await client.suspend(NAME, force=True)
        assert (await reaches(client, Suspend.PARTIAL, 1)).suspend.offset == 8
        await eventually(lambda: stored(tmp_path, NAME) == b"one two ", "the spool to be stored")
        assert await calls.content(NAME) == b"one two "
        refused = await calls.append(NAME, b"x", suspend=Mode.SUSPEND_NO_RESUME)
        assert refused.status == pb.SUSPENDED

        assert (await client.append(NAME, b"three")).commit.begin == 8
        await reaches(client, Suspend.NONE, 2)


async def test_an_emptied_journal_gives_up_every_replica_and_resumes_at_its_offset(brokers):
    endpoint = (await brokers.start(auto_suspend=True, pulse_seconds=0.02)).endpoint
    async with Calls(endpoint) as calls, JournalClient(endpoint, patience=60) as client:
        await calls.create(NAME, suspend={"offset": 500})
        assert (await reaches(client, Suspend.FULL, 0)).suspend.offset == 500
        assert (await calls.responses(NAME))[0].status == pb.SUSPENDED
        assert (await calls.append(NAME, suspend=Mode.SUSPEND_KEEP)).status == pb.SUSPENDED
        assert (await client.append(NAME, b"next")).commit.begin == 500


async def test_a_spec_that_omits_the_suspension_keeps_its_offset(calls, name):
    await calls.create(name, suspend={"level": Suspend.FULL, "offset": 500})
    await calls.apply(upsert=spec_of(name), expect_mod_revision=-1)
    assert (await calls.append(name, b"next")).commit.begin == 500


@pytest.mark.parametrize(
    ("spool_end", "last", "is_listed", "level"),
    [
        (9, None, True, Suspend.FULL),
        (9, None, False, Suspend.NONE),
        (9, {"store": "file:///", "mod_time": 1000}, True, Suspend.PARTIAL),
        (9, {"store": "file:///", "mod_time": 1001}, True, Suspend.NONE),
        (10, {"store": "file:///", "mod_time": 1000}, True, Suspend.NONE),
        (9, {}, True, Suspend.NONE),
    ],
)
def test_only_a_journal_that_is_stored_and_idle_counts_as_flushed(
    spool_end, last, is_listed, level
):
    spec = pb.JournalSpec(fragment={"flush_interval": {"seconds": 60}})
    last = None if last is None else Fragment(NAME, 0, 9, **last)
    spool = Fragment(NAME, 9, spool_end)
    assert (
        rules.suspension(spec, spool, last, is_listed=is_listed, is_forced=False, now=1060) == level
    )
