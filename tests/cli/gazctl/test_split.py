"""Shards are split through the command, with real consumers, while input flows."""

import asyncio
import contextlib
import functools
import json
import sqlite3
import threading
from collections import Counter

import pytest

import gazette
from gazette.cli.gazctl.shard import state
from gazette.consumer.backfill.run import BackfillConfig, backfill_shard, begin_backfill
from gazette.consumer.ownership import load
from gazette.consumer.splitting import parent
from gazette.errors import Unavailable
from gazette.message.ranges import LABEL, WHOLE
from gazette.protocol.labels import RECOVERY_LOG
from gazette.rpc.security import Security
from gazette.store import RocksDBStore, SQLStore, Tuning
from tests.cli.gazctl.harness import consumers, settled
from tests.support.apps import Click, Total, counter
from tests.support.consumers import assert_each_total_once, http_get
from tests.support.waiting import DEADLINE, wait_until

USERS = [f"user-{n}" for n in range(24)]
LOWER, UPPER = WHOLE.parts(2)


def splittable(name, **attributes):
    return type("Splittable", (counter(name),), {"owner_key": lambda _, key: key, **attributes})


class Traffic:
    """Each round has one click of every user, and is then asked for in both ways."""

    def __init__(self, cluster, application):
        self._broker, self._application, self.rounds = cluster.broker, application, 0

    def client(self, gazctl=None):
        return gazette.Client(self._broker, consumer=gazctl and gazctl.env["CONSUMER_ADDRESS"])

    def publish(self, client):
        self.rounds += 1
        return client.publish(self._application.clicks, [Click(user) for user in USERS])

    def round(self, client):
        application, position = self._application, self.publish(client)
        user = USERS[self.rounds % len(USERS)]
        assert client.query(application.total, user=user, after=position) == self.rounds
        answers = client.query(application.everything, after=position)
        found = sorted(entry for answer in answers for entry in answer.items())
        assert found == sorted((user, self.rounds) for user in USERS)
        return answers

    @contextlib.contextmanager
    def flowing(self, gazctl):
        done, failures = threading.Event(), []

        def flow():
            try:
                while not done.is_set():
                    self.round(client)
            except BaseException as error:
                failures.append(error)

        with self.client(gazctl) as client:
            self.round(client)
            (thread := threading.Thread(target=flow)).start()
            try:
                yield
            finally:
                done.set()
                thread.join()
        if failures:
            raise failures[0]

    def check(self, gazctl, shards):
        def totals():
            found = list(client.read(self._application.totals))
            return len(found) >= self.rounds * len(USERS) and found

        with self.client(gazctl) as client:
            assert len(self.round(client)) == shards
            assert_each_total_once(wait_until(totals), dict.fromkeys(USERS, self.rounds))


def ranges(gazctl):
    return {row[0]: row[2] for row in gazctl.rows(f"shards list -L {LABEL}")}


@contextlib.contextmanager
def stopping(cluster, application, count=1, **settings):
    """As `consumers`, and waits until etcd has seen them go."""
    with consumers(cluster, application, count, **settings) as gazctl:
        yield gazctl
    gazctl.env["ETCD_ADDRESS"] = cluster.etcd
    wait_until(lambda: [application.name, "stopped"] in [r[:2] for r in gazctl.rows("apps list")])


def test_a_shard_is_split_again_and_again_and_stays_so(cluster, tmp_path):
    application = splittable("twice")
    traffic = Traffic(cluster, application)
    with stopping(cluster, application, 2) as gazctl:
        with traffic.flowing(gazctl):
            whole = gazctl("shards list -o yaml")
            plan = gazctl("shards split -l id --dry-run")
            assert f"would become twice-000 (keys {LOWER}" in plan
            assert ranges(gazctl) == {"twice-000": "<none>"}
            assert f"and twice-000.80000000 (keys {UPPER}, on node" in gazctl("shards split -l id")
            assert gazctl("shards split -l id").endswith("Split 2 shards.\n")
        quarters = {keys.shard_id("twice-000"): str(keys) for keys in WHOLE.parts(4)}
        assert ranges(gazctl) == quarters
        settled(gazctl, "PRIMARY", "STANDBY")
        traffic.check(gazctl, 4)
        assert "must keep its label" in gazctl("shards apply", stdin=whole, status=1)
        assert "Accepted the losses of 0 shards" in gazctl("shards accept-loss -l id")
        assert "RocksDB" in gazctl("shards recover --id twice-000.c0000000 --dir", tmp_path / "r")
        gazctl(
            "shards apply", stdin="shards: [{id: twice-000.40000000, delete: true, revision: -1}]"
        )

    with traffic.client() as client:
        traffic.publish(client)

    async def backfill():
        config = BackfillConfig(cluster.broker, cluster.etcd, Security(), Security(), None, False)
        async with begin_backfill(application, config) as run:
            return [await backfill_shard(application, config, task) for task in run.tasks]

    assert len(cluster.loop.call(backfill())) == 4
    with stopping(cluster, application) as gazctl:
        assert ranges(gazctl) == quarters
        traffic.check(gazctl, 4)
    gazctl("apps reset twice --file-root", cluster.file_root)
    with consumers(cluster, application) as gazctl, traffic.client(gazctl) as client:
        assert len(traffic.round(client)) == 1


def test_an_application_that_has_not_said_enough_is_refused(cluster):
    application = counter("silent")
    traffic = Traffic(cluster, application)
    with consumers(cluster, application) as gazctl:
        traffic.check(gazctl, 1)
        before = gazctl("shards list -o yaml"), gazctl("journals list -l prefix=recovery/silent/")
        for flag in ("", "--dry-run"):
            error = gazctl(f"shards split -l id {flag}", status=1)
            assert "\n    def owner_key(self, key):\n        return key" in error
        after = gazctl("shards list -o yaml"), gazctl("journals list -l prefix=recovery/silent/")
        assert after == before


@pytest.mark.parametrize(("step", "is_done"), [("fork", True), ("decide", False), ("decide", True)])
def test_a_split_that_breaks_off_is_taken_up_again(cluster, monkeypatch, step, is_done):
    async def breaking(*arguments):
        monkeypatch.setattr(parent, step, original)
        if is_done:
            await original(*arguments)
        raise Unavailable("as planned")

    original = getattr(parent, step)
    monkeypatch.setattr(parent, step, breaking)
    application = splittable(f"broken-{step}-{is_done}".lower())
    traffic = Traffic(cluster, application)
    with consumers(cluster, application) as gazctl:
        with traffic.flowing(gazctl):
            gazctl("shards split -l id")
        assert getattr(parent, step) is original
        traffic.check(gazctl, 2)


def test_a_killed_command_is_taken_up_or_withdrawn(cluster, monkeypatch):
    async def held(*arguments):
        reached.set()
        await asyncio.to_thread(gate.wait, DEADLINE)
        return await fork(*arguments)

    def start_and_kill():
        reached.clear(), gate.clear()
        with gazctl.process("shards split -l id"):
            assert reached.wait(DEADLINE)

    reached, gate, fork = threading.Event(), threading.Event(), parent.fork
    monkeypatch.setattr(parent, "fork", held)
    application = splittable("killed")
    traffic = Traffic(cluster, application)
    with consumers(cluster, application) as gazctl:
        traffic.check(gazctl, 1)
        start_and_kill()
        assert "Already being split" in gazctl("shards split -l id --dry-run")
        assert gazctl("shards split -l id --cancel") == "Withdrew 1 split.\n"
        gate.set()
        traffic.check(gazctl, 1)

        start_and_kill()
        with gazctl.process("shards split -l id", stdout=-1, text=True) as again:
            assert "Already being split" in again.stdout.readline()
            gate.set()
            assert again.wait(DEADLINE) == 0
        traffic.check(gazctl, 2)


class RestingChild:
    """A split whose child fails at its start, and so records nothing of its own."""

    def __init__(self, cluster, name):
        def open_store(_, shard):
            if shard.id == self.child and self.is_resting:
                raise ValueError("it rests")
            sizes = dict.fromkeys(["wal_bytes", "rebase_bytes", "slice_bytes"], 4096)
            return RocksDBStore(shard, tuning=Tuning(**sizes))

        self.application, self.is_resting = splittable(name, open_store=open_store), True
        self.child = f"{name}-000.80000000"
        small = {"content_type": RECOVERY_LOG, "fragment": "length: 4096"}
        cluster.gazctl().create(f"recovery/{name}", f"{name}-000", self.child, **small)
        self.traffic = Traffic(cluster, self.application)
        self._folder = cluster.file_root / f"recovery/{name}/{name}-000"

    def stored(self):
        return set(self._folder.glob("*.gz"))

    def churn_until(self, condition):
        with self.traffic.client() as client:
            wait_until(lambda: self.traffic.publish(client) and condition())

    def split(self, gazctl):
        self.churn_until(lambda: len(self.stored()) > 2)
        assert "has split, but" in gazctl("shards split -l id", status=1)
        return self.stored()

    def enable(self, gazctl):
        self.is_resting = False
        gazctl("shards unassign -l id --failed")


def test_a_parents_log_is_kept_while_its_child_needs_it_and_no_longer(cluster):
    scene = RestingChild(cluster, "pruned")
    settings = {"hint_interval": 0.05, "prune_interval": 0.1, "file_root": cluster.file_root}
    with consumers(cluster, scene.application, **settings) as gazctl:
        inherited, later, stored = scene.split(gazctl), set(), scene.stored
        scene.churn_until(lambda: later.update(stored() - inherited) or len(later - stored()) > 3)
        gazctl("shards prune -l id --file-root", cluster.file_root)
        assert inherited & stored()
        scene.enable(gazctl)
        scene.traffic.check(gazctl, 2)
        scene.churn_until(lambda: not inherited & stored())

        gazctl("shards apply", stdin=f"shards: [{{id: {scene.child}, delete: true, revision: -1}}]")
        assert "left alone" in gazctl("shards prune -l id --file-root", cluster.file_root)


def test_a_child_whose_parents_log_is_lost_starts_empty_only_when_told(cluster):
    def has_gap():
        gaps = cluster.call(lambda client: client.gaps("recovery/orphan/orphan-000"))
        return gaps and gaps[0][1] >= int(lost[-1].name.split("-")[1], 16)

    scene = RestingChild(cluster, "orphan")
    with consumers(cluster, scene.application) as gazctl:
        inherited = scene.split(gazctl)
        scene.churn_until(lambda: len(scene.stored() - inherited) > 3)
        for fragment in (lost := sorted(scene.stored())[:-1]):
            fragment.unlink()
        wait_until(has_gap)
        scene.is_resting = False
        costs = gazctl(f"shards accept-loss -l id={scene.child}")
        assert "which it was split off, is lost" in costs and "the state starts empty" in costs
        with scene.traffic.client(gazctl) as client:
            assert len(scene.traffic.round(client)) == 2


def test_a_scan_that_a_split_overtakes_says_so(cluster, monkeypatch):
    async def splitting_first(*arguments, **keys):
        with gazctl.process("shards split -l id") as process:
            assert process.wait(DEADLINE) == 0
        return await original(*arguments, **keys)

    original, application = state._print, splittable("scanned")
    with consumers(cluster, application) as gazctl:
        Traffic(cluster, application).check(gazctl, 1)
        with monkeypatch.context() as patch:
            patch.setattr(state, "_print", splitting_first)
            assert "was split meanwhile" in gazctl("shards scan", status=1)
        assert len(gazctl("shards scan").splitlines()) == len(USERS)


@pytest.mark.long
def test_a_position_is_followed_through_a_stage_that_splits(cluster):
    first = splittable("upstream")

    class Second(gazette.Application):
        name, sources, open_store = "downstream", (first.totals,), first.open_store

        def consume(self, txn, total):
            txn.store["seen"] = txn.store.get("seen", 0) + 1

        @gazette.query
        def seen(self, store) -> int:
            return store.get("seen", 0)

    class Chained(Traffic):
        def round(self, client):
            assert client.query(Second.seen, after=self.publish(client)) == [
                self.rounds * len(USERS)
            ]

    with (
        consumers(cluster, first) as gazctl,
        consumers(cluster, Second) as second,
        Chained(cluster, first).flowing(second),
    ):
        gazctl("shards split -l id")
        gazctl("shards split -l id")


def test_a_new_application_declares_more_shards_than_partitions(cluster, caplog):
    application = splittable("declared", shards_per_partition=3)
    traffic = Traffic(cluster, application)
    with stopping(cluster, application) as gazctl:
        assert list(ranges(gazctl).values()) == [str(keys) for keys in WHOLE.parts(3)]
        traffic.check(gazctl, 3)
    application.shards_per_partition = 5
    with consumers(cluster, application) as gazctl:
        assert "does not apply to declared-000" in caplog.text
        gazctl("shards split -l id=declared-000")
        traffic.check(gazctl, 4)


def test_a_journal_that_joins_a_selector_gets_the_declared_shards(cluster):
    class Seen(gazette.Application):
        name, shards_per_partition = "selected", 2
        sources = (gazette.Topic.from_selector("prefix=feeds/", Click, key="user"),)

        def open_store(self, shard):
            return RocksDBStore(shard)

        def owner_key(self, key):
            return key

        def consume(self, txn, click):
            txn.store[click.user] = txn.store.get(click.user, 0) + 1

        @gazette.query
        def everything(self, store) -> dict[str, int]:
            return dict(store.scan(prefix=""))

    lines = "".join(f'{{"user": "{user}"}}\n' for user in USERS).encode()
    cluster.gazctl().create("feeds", "a")
    with consumers(cluster, Seen) as gazctl, Traffic(cluster, Seen).client(gazctl) as client:
        gazctl("shards split -l id=selected-000")
        gazctl.create("feeds", "b")
        ends = {name: cluster.append(name, lines) for name in ("feeds/a", "feeds/b")}
        answers = client.query(Seen.everything, after=gazette.Position(ends))
        assert len(answers) == 5
        assert sum(map(Counter, answers), Counter()) == dict.fromkeys(USERS, 2)


def test_a_shard_with_a_remote_store_and_no_log_is_split(cluster, tmp_path):
    connect = functools.partial(sqlite3.connect, tmp_path / "shared.db", timeout=DEADLINE)

    class Remote(counter("remote")):
        def open_store(self, shard):
            table = "CREATE TABLE totals (user TEXT PRIMARY KEY, total INTEGER)"
            return SQLStore(shard, connect, migrations=[table])

        def consume(self, txn, click):
            add = "INSERT INTO totals VALUES (?, 1) ON CONFLICT DO UPDATE SET total = total + 1"
            txn.store.execute(add, [click.user])
            txn.publish(self.totals, Total(click.user, self.total(txn.store, click.user)))

        @gazette.query(key="user")
        def total(self, store, user: str) -> int:
            return store.execute("SELECT total FROM totals WHERE user = ?", [user]).fetchone()[0]

    def check():
        position = traffic.publish(client)
        for user in USERS:
            assert client.query(Remote.total, user=user, after=position) == traffic.rounds

    traffic = Traffic(cluster, Remote)
    with consumers(cluster, Remote) as gazctl, traffic.client(gazctl) as client:
        spec = gazctl("shards list -o yaml").splitlines(keepends=True)
        gazctl("shards apply", stdin="".join(line for line in spec if "_prefix" not in line))
        check()
        gazctl("shards split -l id")
        check()
        assert len(ranges(gazctl)) == 2


def test_the_status_shows_ranges_and_a_key_that_saturates_its_shard(cluster, monkeypatch):
    def consume(self, txn, click):
        seen.wait(0.01)

    def rows():
        page = json.loads(http_get(f"{gazctl.env['CONSUMER_ADDRESS']}/debug/status/overview")[1])
        return {row["keys"]: row for row in page["shards"]["rows"]}

    monkeypatch.setattr(load, "_MEMORY_SECONDS", 0.2)
    seen, application = (
        threading.Event(),
        splittable("hot", consume=consume, shards_per_partition=2),
    )
    hot = next(filter(UPPER.owns, USERS))
    with consumers(cluster, application) as gazctl, gazette.Client(cluster.broker) as client:
        client.publish(application.clicks, [Click(hot)] * 10_000)
        wanted = f"it is saturated, and the key {hot!r} has 100% of its messages"
        try:
            wait_until(lambda: wanted in gazctl("shards list -l id=hot-000.80000000 --why"))
            wait_until(lambda: (rows()[f"keys {UPPER} (50%)"]["busy"] or 0) > 0.5)
            wait_until(lambda: not rows()[f"keys {LOWER} (50%)"]["notes"])
        finally:
            seen.set()
