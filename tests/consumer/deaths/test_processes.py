"""Real consumers that die of a message, and that die of something else while they handle one."""

import asyncio
import contextlib
import json
import shutil
import subprocess

import psutil
import pytest

import gazette
from gazette.allocator import keeper
from gazette.consumer.admin.client import ShardClient
from gazette.consumer.dead_letters import redrive
from gazette.etcd.client import EtcdClient
from gazette.journal.client import JournalClient
from tests.support.apps import counter
from tests.support.consumers import ROOT, ConsumerProcess, http_get, shards_at
from tests.support.dev import DevProcess
from tests.support.waiting import eventually

DEADLY = "tests.consumer.deaths.deadly:Deadly"
CONTAINER = ("unshare", "--pid", "--kill-child", "--mount-proc")


class Supervised:
    """One consumer, which is started again whenever `until` finds it dead."""

    def __init__(self, dev, folder, name, journals, client, under):
        self.under = under
        self.dev, self.folder, self.name = dev, folder, name
        self.journals, self.client = journals, client
        self.deaths = 0
        self.keeps_disk = True
        self.consumer = None

    def start(self):
        (disk := self.folder / "disk").mkdir(exist_ok=True)
        self.consumer = ConsumerProcess(
            DEADLY,
            self.dev.broker,
            self.dev.etcd,
            disk,
            "only",
            "--etcd.lease=2s",
            under=self.under,
        )

    async def until(self, condition):
        async def check():
            if self.consumer.process.poll() is not None:
                self.deaths += 1
                if not self.keeps_disk:
                    for scratch in (self.folder / "disk").glob("gazette-consumer-*"):
                        shutil.rmtree(scratch)
                self.start()
            with contextlib.suppress(OSError):
                found = condition()
                return await found if asyncio.iscoroutine(found) else found

        return await eventually(check)

    async def send(self, partition, *users):
        """Returns the place of each, as errors put it."""
        journal = f"{self.name}-clicks/part-00{partition}"
        lines = [json.dumps({"user": user}).encode() + b"\n" for user in users]
        offset = (await self.journals.append(journal, b"".join(lines))).commit.begin
        return [
            f"{journal} at offset {offset + sum(map(len, lines[:i]))}" for i in range(len(lines))
        ]

    def tries(self, deed):
        return len(path.read_text()) if (path := self.folder / deed).exists() else 0

    def shards(self):
        return {shard["id"]: shard for shard in shards_at(self.consumer.address)}

    def errors(self):
        return {id: shard["errors"][0] for id, shard in self.shards().items() if shard["errors"]}

    async def counted(self, **expected):
        async def check():
            totals = [total async for total in self.client.read(counter(self.name).totals)]
            users = [total.user for total in totals]
            return {user: users.count(user) for user in users} == expected

        await self.until(check)

    async def letters(self):
        found = redrive.read_letters(self.journals, self.name)
        return [letter async for letter, state in found if state == "waiting"]

    async def stored(self):
        async with EtcdClient([self.dev.etcd]) as etcd:
            found = await etcd.get_prefix(f"/gazette/deaths-v1/{self.name}/")
        return b"".join(entry.value for entry in found).decode()

    async def unassign(self, **options):
        async with ShardClient(self.consumer.address) as shards:
            await shards.unassign(list(self.shards()), **options)

    def keeper(self):
        children = psutil.Process(self.consumer.process.pid).children(recursive=True)
        keepers = (child for child in children if child.cmdline()[-1:] == [keeper.__name__])
        return next((child for child in keepers if child.net_connections("tcp")), None)


@pytest.fixture
def supervised(dev, tmp_path, monkeypatch):
    @contextlib.asynccontextmanager
    async def run(name, options="", under=()):
        monkeypatch.setenv("DEADLY_NAME", name)
        monkeypatch.setenv("DEADLY_FOLDER", str(tmp_path))
        monkeypatch.setenv("DEADLY_OPTIONS", options)
        async with JournalClient(dev.broker) as journals, gazette.AsyncClient(dev.broker) as client:
            app = Supervised(dev, tmp_path, name, journals, client, under)
            app.start()
            try:
                app.consumer.wait_ready().wait_settled(1)
                await eventually(app.keeper)
                yield app
            finally:
                app.consumer.__exit__()

    return run


async def test_a_segfault_fails_its_own_shard_until_it_is_unassigned(supervised):
    async with supervised("segfault") as app:
        await app.send(1, "wait")
        await app.until(lambda: app.tries("wait"))
        _, place, _ = await app.send(0, "ok", "segfault", "ok")
        errors = await app.until(app.errors)
        assert list(errors) == ["segfault-000"] and app.deaths == 2
        for text in (place, "in act", "unassign --failed", "dead_letters = True"):
            assert text in errors["segfault-000"]
        assert place in app.consumer.log()
        (app.folder / "go").touch()
        await app.counted(wait=1)

        app.consumer.kill()
        assert await app.until(lambda: app.deaths == 3 and app.errors()) == errors
        assert app.tries("segfault") == 2

        (app.folder / "mended").touch()
        await app.unassign(only_failed=True)
        await app.counted(wait=1, ok=2, segfault=1)


@pytest.mark.long
async def test_exits_in_a_batch_become_dead_letters_that_can_be_redriven(supervised):
    async with supervised("exits", "letters batches") as app:
        places = await app.send(0, *["ok"] * 40, "exit", "ok", "kill", *["ok"] * 9)
        await app.counted(ok=50)
        letters = await app.letters()
        assert [f"{one.journal} at offset {one.offset}" for one in letters] == places[40:43:2]
        assert "called for the process to end" in letters[0].error
        assert (app.tries("exit"), app.tries("kill"), app.deaths) == (2, 2, 4)

        async def failed_again():
            return [letter.attempt for letter in await app.letters()] == [1, 2]

        await redrive.settle(app.journals, app.name, [letters[0].id])
        await app.until(failed_again)
        assert app.deaths == 6

        async def forgotten():
            return "place" not in await app.stored()

        (app.folder / "mended").touch()
        await redrive.settle(app.journals, app.name)
        await app.counted(ok=50, exit=1, kill=1)
        await app.until(forgotten)


@pytest.mark.long
async def test_only_the_deadly_one_of_the_calls_in_flight_is_blamed(supervised):
    async with supervised("overlapping", "letters async") as app:
        places = await app.send(0, *["ok"] * 10, "segfault", *["ok"] * 10)
        await app.counted(ok=20)
        assert [f"{one.journal} at offset {one.offset}" for one in await app.letters()] == [
            places[10]
        ]
        assert app.deaths == 2


@pytest.mark.long
async def test_kills_from_outside_in_one_slow_message_blame_nothing(supervised):
    async with supervised("innocent", "letters") as app:
        await app.send(0, "ok", "wait")
        for tries in (1, 2):
            await app.until(lambda tries=tries: app.tries("wait") == tries)
            app.consumer.kill()
        await app.until(lambda: app.tries("wait") == 3)
        (await eventually(app.keeper)).kill()
        app.consumer.kill()
        await app.until(lambda: app.tries("wait") == 4)
        (app.folder / "go").touch()
        await app.counted(ok=1, wait=1)
        assert await app.letters() == [] and app.errors() == {}
        assert "under way at the death of 3 consumers" in app.consumer.log()


@pytest.mark.long
async def test_memory_is_reported_before_the_keeper_and_the_disk_go_too(supervised):
    async with supervised("swollen") as app:
        app.keeps_disk = False
        await app.send(1, "wait")
        await app.until(lambda: app.tries("wait"))
        _, place = await app.send(0, "ok", "swell")
        for tries in (1, 2):

            async def reported(tries=tries):
                return (
                    app.tries("swell") == tries
                    and '"memory"' in (await app.stored()).partition('"lease"')[0]
                )

            await app.until(reported)
            app.keeper().kill()
            app.consumer.kill()
        errors = await app.until(app.errors)
        assert list(errors) == ["swollen-000"] and app.deaths == 2
        assert place in errors["swollen-000"] and "memory" in errors["swollen-000"]


@pytest.mark.long
async def test_with_no_keeper_and_no_disk_the_next_primary_writes_ahead(supervised):
    async with supervised("wiped") as app:
        app.keeps_disk = False
        _, place, _ = await app.send(0, "ok", "wipe", "ok")
        await app.until(lambda: f"{place} was under way at the death of 2" in app.consumer.log())
        assert app.deaths == 3


async def test_a_container_lasts_until_the_keeper_has_reported(supervised):
    if not shutil.which("unshare") or subprocess.run([*CONTAINER, "true"]).returncode:
        pytest.skip("this user may not make a PID namespace")
    async with supervised("contained", under=CONTAINER) as app:
        app.keeps_disk = False
        _, place = await app.send(0, "ok", "segfault")
        assert place in (await app.until(app.errors))["contained-000"] and app.deaths == 2
        assert list(app.shards()["contained-000"]["replicas"]) == ["only"]
        (first,) = psutil.Process(app.consumer.process.pid).children()
        first.terminate()
        assert app.consumer.process.wait(60) == 0


@pytest.mark.long
async def test_a_held_gil_gets_longer_the_second_time_but_not_for_ever(supervised):
    async with supervised("held", "impatient letters") as app:
        await app.send(0, "dawdle")
        await app.counted(dawdle=1)
        assert app.deaths == 0 and "has hung" in app.consumer.log()

        await eventually(app.keeper)
        await app.send(0, "hang", "ok")
        await app.counted(dawdle=1, ok=1)
        (letter,) = await app.letters()
        assert "held the GIL" in letter.error and (app.tries("hang"), app.deaths) == (2, 2)


@pytest.mark.long
async def test_a_deadly_query_is_refused_and_a_deadly_timer_fails_its_shard(supervised):
    async with supervised("hooks", "letters") as app:

        def ask(deed):
            return http_get(f"{app.consumer.address}/query/dare?deed={deed}")

        def refusal():
            status, body = ask("exit")
            return status == 500 and body

        assert "gazctl shards unassign" in await app.until(refusal)
        assert app.deaths == 2 and ask("ok") == (200, '"ok"') and app.errors() == {}

        await app.send(0, "timer:segfault")
        (error,) = (await app.until(app.errors)).values()
        assert "on_timer" in error and app.deaths == 4 and await app.letters() == []


async def test_gazette_dev_remembers_though_its_etcd_dies_with_it(tmp_path, monkeypatch):
    monkeypatch.setenv("DEADLY_NAME", "dev")
    monkeypatch.setenv("DEADLY_FOLDER", str(tmp_path))
    monkeypatch.setenv("DEADLY_OPTIONS", "")
    with DevProcess(tmp_path / "dev", DEADLY, cwd=ROOT) as dev:
        async with JournalClient(dev.broker) as journals:
            await journals.append("dev-clicks/part-000", b'{"user": "timer:ok"}\n')
            with contextlib.suppress(gazette.Unavailable):
                await journals.append("dev-clicks/part-000", b'{"user": "segfault"}\n')
        for _ in range(2):
            await eventually(lambda: dev.process.poll() is not None)
            with contextlib.suppress(AssertionError):  # It may die before it is ready.
                dev.start()

        def errors():
            return [error for shard in shards_at(dev.consumer) for error in shard["errors"]]

        assert "dev-clicks/part-000 at offset 21" in (await eventually(errors))[0]
