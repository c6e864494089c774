"""Players and writers on a real broker."""

import asyncio
from itertools import count

import pytest
import pytest_asyncio

from gazette.errors import DataError, Fenced, NotFound, Unavailable
from gazette.journal.appender import Appender
from gazette.journal.client import JournalClient
from gazette.message.catalog import ensure_journals
from gazette.protocol import recoverylog_pb2 as rpb
from gazette.protocol.labels import CONTENT_TYPE, RECOVERY_LOG, label_set
from gazette.recoverylog.player import Player
from gazette.recoverylog.recorder import Recorder
from gazette.recoverylog.writer import LogWriter
from tests.recoverylog.helpers import files_in, put
from tests.support.dev import in_process_dev
from tests.support.waiting import eventually

pytestmark = pytest.mark.asyncio(loop_scope="module")
numbers = count()


class Primary:
    def __init__(self, appender, recovered, directory, **options):
        self.directory = directory
        log, author = recovered.fsm.log, recovered.author
        self.writer = LogWriter(appender, log, author, recovered.offset, **options)
        self.recorder = Recorder(recovered.fsm, author, self.writer)

    async def commit(self, path, data):
        await asyncio.to_thread(put, self.recorder, path, data)
        return await self.writer.barrier()


class Shard:
    def __init__(self, client, root):
        self.client = client
        self.log = f"recovery/shard-{next(numbers)}"
        self.appenders = []
        self._root = root

    def player(self, hints=None, client=None):
        directory = self._root / str(next(numbers))
        hints = hints or rpb.FSMHints(log=self.log)
        return Player(client or self.client, hints, directory), directory

    def primary(self, recovered, directory, **options):
        self.appenders.append(Appender(self.client))
        return Primary(self.appenders[-1], recovered, directory, **options)

    async def take_over(self, hints=None, client=None, **options):
        player, directory = self.player(hints, client)
        player.hand_off()
        return self.primary(await player.play(), directory, **options)

    async def files(self):
        return files_in((await self.take_over()).directory)


class FirstClaimIntercepted:
    """A client whose first claim goes through `intercept(send)`."""

    def __init__(self, client, intercept):
        self.read, self.read_range, self.head = client.read, client.read_range, client.head
        self._client = client
        self._intercepts = [intercept]

    async def append(self, journal, content=b"", **options):
        def send():
            return self._client.append(journal, content, **options)

        return await (self._intercepts.pop()(send) if content and self._intercepts else send())


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def client(tmp_path_factory):
    async with (
        in_process_dev(tmp_path_factory.mktemp("dev")) as cluster,
        JournalClient(cluster.broker_endpoint) as client,
    ):
        yield client


@pytest_asyncio.fixture(loop_scope="module")
async def shard(client, tmp_path):
    shard = Shard(client, tmp_path)
    await ensure_journals(client, [shard.log], labels=label_set({CONTENT_TYPE: RECOVERY_LOG}))
    yield shard
    for appender in shard.appenders:
        await appender.close()


async def test_a_standby_tails_takes_over_and_fences_the_primary(shard):
    old = await shard.take_over()
    await old.commit("/early", b"1")
    player, directory = shard.player(old.recorder.hints())
    playing = asyncio.create_task(player.play())
    await player.tailing.wait()
    large = bytes(range(256)) * 12_000
    end = await old.commit("/late", large)
    await eventually(lambda: player.offset == player.write_head == end)
    assert not playing.done()

    player.hand_off()
    new = shard.primary(await playing, directory)
    assert files_in(directory) == {"/early": b"1", "/late": large}
    with pytest.raises(Fenced):
        await old.writer.barrier()
    with pytest.raises(Fenced):
        await old.commit("/stale", b"x")
    await new.commit("/late", b"2")
    assert await shard.files() == {"/early": b"1", "/late": b"2"}


async def test_a_take_over_from_a_busy_primary_keeps_all_that_it_committed(shard):
    old, committed = await shard.take_over(), []

    async def keep_committing():
        with pytest.raises(Fenced):
            for n in count():
                await old.commit(f"/{n}", b"x")
                committed.append(f"/{n}")

    busy = asyncio.create_task(keep_committing())
    player, directory = shard.player()
    playing = asyncio.create_task(player.play())
    await eventually(lambda: len(committed) > 5)
    player.hand_off()
    await asyncio.gather(playing, busy)
    assert set(committed) <= set(files_in(directory))


async def test_a_claim_is_repeated_when_the_old_primary_writes_first(shard):
    old = await shard.take_over()

    async def after_a_commit(send):
        await old.commit("/just-in-time", b"1")
        return await send()

    new = await shard.take_over(client=FirstClaimIntercepted(shard.client, after_a_commit))
    assert files_in(new.directory) == {"/just-in-time": b"1"}
    await new.commit("/after", b"2")
    assert await shard.files() == {"/just-in-time": b"1", "/after": b"2"}


async def test_a_claim_whose_reply_was_lost_still_wins(shard):
    async def twice(send):
        await send()
        return await send()

    primary = await shard.take_over(client=FirstClaimIntercepted(shard.client, twice))
    await primary.commit("/a", b"1")
    assert await shard.files() == {"/a": b"1"}


async def test_a_retried_claim_does_not_take_the_fence_back_from_a_rival(shard):
    rivals = []

    async def retry_after_a_rival(send):
        await send()
        rivals.append(await shard.take_over())
        return await send()

    loser = await shard.take_over(client=FirstClaimIntercepted(shard.client, retry_after_a_rival))
    with pytest.raises(Fenced):
        await loser.commit("/loser", b"x")
    await rivals[0].commit("/rival", b"1")
    assert await shard.files() == {"/rival": b"1"}


async def test_of_contenders_at_once_exactly_one_can_commit(shard):
    contenders = await asyncio.gather(*(shard.take_over() for _ in range(4)))
    outcomes = await asyncio.gather(
        *(primary.commit(f"/{n}", b"x") for n, primary in enumerate(contenders)),
        return_exceptions=True,
    )
    [winner] = [n for n, outcome in enumerate(outcomes) if not isinstance(outcome, Fenced)]
    assert await shard.files() == {f"/{winner}": b"x"}


async def test_hints_lead_past_a_large_dead_range(shard):
    old = await shard.take_over()
    await old.commit("/keep", b"1")
    await old.commit("/churn", bytes(4 << 20))
    await old.commit("/churn", b"2")
    new = await shard.take_over(old.recorder.hints())
    assert files_in(new.directory) == {"/keep": b"1", "/churn": b"2"}


async def test_later_operations_can_be_held_and_a_full_queue_blocks(shard):
    primary = await shard.take_over(max_unfinished_bytes=100)
    head = await shard.client.head(shard.log)
    outputs = asyncio.get_running_loop().create_future()
    primary.writer.hold_until([outputs])
    primary.writer.barrier().cancel()  # Giving up on a barrier withdraws nothing.
    await asyncio.to_thread(put, primary.recorder, "/a", bytes(100))
    blocked = asyncio.create_task(primary.commit("/b", b"2"))
    await eventually(lambda: primary.recorder.size("/b"))
    assert await shard.client.head(shard.log) == head
    assert not blocked.done()
    outputs.set_result(None)
    assert await blocked == primary.writer.offset_floor
    assert await shard.files() == {"/a": bytes(100), "/b": b"2"}


async def test_a_hold_follows_an_append_that_the_loop_has_not_seen_yet(shard):
    primary = await shard.take_over()
    begin = primary.writer.offset_floor
    outputs = asyncio.get_running_loop().create_future()
    primary.recorder.create("/a")
    primary.writer.hold_until([outputs])
    held = primary.writer.barrier()
    await eventually(lambda: primary.writer.offset_floor > begin)
    primary.recorder.create("/b")
    outputs.set_exception(Unavailable("the outputs were lost"))
    for barrier in (held, primary.writer.barrier()):
        with pytest.raises(Unavailable, match="outputs were lost"):
            await barrier
    assert await shard.files() == {"/a": b""}


async def test_a_barrier_shares_an_unfinished_append_and_its_fate(shard, monkeypatch):
    primary = await shard.take_over()
    append, sent = shard.client.append, []

    async def note(journal, *content, **options):
        sent.append(journal)
        return await append(journal, *content, **options)

    monkeypatch.setattr(shard.client, "append", note)
    primary.recorder.create("/a")
    while not sent:
        await asyncio.sleep(0)
    assert await primary.writer.barrier() == await shard.client.head(shard.log)
    assert len(sent) == 1

    await shard.take_over()
    primary.recorder.create("/b")
    with pytest.raises(Fenced):
        await primary.writer.barrier()


async def test_closing_releases_a_blocked_thread(shard):
    primary = await shard.take_over(max_unfinished_bytes=1)
    primary.writer.hold_until([asyncio.get_running_loop().create_future()])
    primary.recorder.create("/a")
    blocked = asyncio.create_task(primary.commit("/b", b"2"))
    await eventually(lambda: primary.recorder.size("/b"))
    primary.writer.close()
    with pytest.raises(Unavailable, match="closed"):
        await blocked


async def test_a_cancelled_standby_leaves_no_directory(shard):
    await (await shard.take_over()).commit("/a", b"1")
    player, directory = shard.player()
    playing = asyncio.create_task(player.play())
    await player.tailing.wait()
    assert directory.exists()
    playing.cancel()
    await asyncio.wait([playing])
    assert playing.cancelled()
    assert not directory.exists()


async def test_a_range_that_the_broker_skips_is_a_data_error_and_nobody_is_fenced(shard):
    primary = await shard.take_over()
    lost_end = await primary.commit("/a", b"1")
    await primary.commit("/b", b"2")

    class Expired:
        append, head = shard.client.append, shard.client.head
        read_range = JournalClient.read_range

        def read(self, journal, offset, **options):
            return shard.client.read(journal, max(offset, lost_end), **options)

    with pytest.raises(DataError, match=f"'{shard.log}' has lost offsets 0 to {lost_end}"):
        await shard.take_over(client=Expired())
    await primary.commit("/c", b"3")


async def test_a_missing_log_is_named(shard):
    with pytest.raises(NotFound, match="recovery/absent"):
        await shard.take_over(rpb.FSMHints(log="recovery/absent"))
