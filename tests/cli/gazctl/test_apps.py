"""gazctl apps list, reset and delete"""

import json
import sqlite3
import sys
import threading

import psycopg
import pytest

import gazette
from gazette.etcd.client import EtcdClient
from gazette.etcd.embedded.server import EmbeddedEtcd
from gazette.journal.client import JournalClient
from gazette.store import SQLStore
from tests.cli.gazctl.harness import consumers
from tests.cli.gazctl.test_topics import files_of, keys_naming, settles_soon
from tests.support.apps import Click, counter
from tests.support.outside.postgres import postgres
from tests.support.waiting import wait_until

__all__ = ["postgres", "settles_soon"]


def total_after(cluster, application, *clicks, **settings):
    with consumers(cluster, application, **settings) as gazctl:
        address = gazctl.env["CONSUMER_ADDRESS"]
        with gazette.Client(cluster.broker, consumer=address) as client:
            position = client.publish(application.sources[0], clicks)
            total = client.query(application.total, user="ann", after=position)
    wait_until(lambda: listed(gazctl)[application.name]["state"] == "stopped", "its lease to end")
    return total


def listed(gazctl):
    return {app["name"]: app for app in map(json.loads, gazctl("apps list -o json").splitlines())}


def test_a_reset_starts_afresh_even_after_the_shards_were_deleted(cluster, gazctl):
    class Before(counter("afresh", partitions=2)):
        dead_letters = True

        def consume(self, txn, click):
            super().consume(txn, Click(click.user, 100 // click.n))

    class After(Before):
        def consume(self, txn, click):
            super(Before, self).consume(txn, click)

    assert total_after(cluster, Before, Click("ann", 0), Click("ann", 1)) == 100
    with consumers(cluster, Before) as asking:
        assert listed(gazctl)["afresh"] == {
            "name": "afresh",
            "state": "running",
            "shards": 2,
            "consumers": [asking.env["CONSUMER_ADDRESS"]],
            "reads": ["afresh-clicks"],
            "publishes": ["afresh-totals", "dead-letters/afresh"],
        }
        for command in ("reset afresh", "delete afresh --force"):
            assert "afresh is running, on node0" in gazctl(f"apps {command}", status=1)
        assert "is running, and publishes" in gazctl("topics delete afresh-totals", status=1)
        asking("shards apply", stdin="shards: [{id: afresh-000, delete: true, revision: -1}]")
    wait_until(lambda: listed(gazctl)["afresh"]["state"] == "stopped", "its lease to end")
    assert "gazctl apps reset afresh" in gazctl("topics delete afresh-clicks", status=1)

    before = keys_naming(cluster, "/gazette/hints/afresh")
    assert "Would reset afresh: 1 shard, 4 journals" in gazctl("apps reset afresh --dry-run")
    assert keys_naming(cluster, "/gazette/hints/afresh") == before != []
    assert len(gazctl.rows("dead-letters list afresh")) == 1
    assert "stay in afresh-totals, and will be published again" in gazctl("apps reset afresh")
    assert "Reset afresh: 0 shards, 0 journals, 0 keys" in gazctl("apps reset afresh")

    assert total_after(cluster, After, Click("ann", 1)) == 2
    assert not gazctl.rows("dead-letters list afresh")
    totals = [
        json.loads(line)["total"] for line in gazctl("topics read afresh-totals").splitlines()
    ]
    assert totals == [100, 0, 1, 2]

    gazctl("apps delete afresh")
    assert "there is no application 'afresh'" in gazctl("apps delete afresh", status=1)
    gazctl("topics delete afresh-clicks")
    gazctl("topics delete afresh-totals")
    wait_until(lambda: not keys_naming(cluster, "afresh"), "the epochs to go")
    assert not [path for path in files_of(cluster, "") if "afresh" in path.parent.name]


def test_a_reset_may_stop_at_any_write_and_keeps_what_an_operator_wrote(
    cluster, gazctl, monkeypatch
):
    application, neighbour = counter("cut"), counter("cut2")
    spec = """shards: [{id: mine, sources: [{journal: cut-clicks/part-000}], max_txn_duration: 1s,
        recovery_log_prefix: logs/cut, hint_prefix: /cut/hints},
        {id: cut-000, delete: true, revision: -1}]"""
    gazctl.create("logs/cut", "mine", content_type="application/x-gazette-recoverylog")
    with consumers(cluster, application) as asking:
        asking("shards apply", stdin=spec)
    assert total_after(cluster, application, Click("ann")) == 1
    assert total_after(cluster, neighbour, Click("ann", 7)) == 7

    # Only gazctl writes from the main thread.
    writes = []

    def failing(real):
        async def write(*arguments):
            result = await real(*arguments)
            if threading.current_thread() is threading.main_thread() and not writes.pop():
                raise gazette.Unavailable("killed")
            return result

        return write

    with monkeypatch.context() as patch:
        patch.setattr(EtcdClient, "txn", failing(EtcdClient.txn))
        patch.setattr(JournalClient, "apply", failing(JournalClient.apply))
        for allowed in (1, 2, 2):  # After the key in etcd, the marks, and the deletions.
            writes[:] = range(allowed)
            assert "killed" in gazctl("apps reset cut", status=1)
            assert listed(gazctl)["cut"]["state"] == "erasing"
            with pytest.raises(gazette.Conflict, match="gazctl apps reset cut"):
                total_after(cluster, application)
    assert "The specs of mine were edited by hand" in gazctl("apps reset cut")
    assert not keys_naming(cluster, "/cut/hints")

    assert total_after(cluster, application, Click("ann")) == 2
    assert gazctl("topics read cut-totals").count("ann") == 3
    assert total_after(cluster, neighbour, Click("ann")) == 8
    assert gazctl("topics read cut2-totals").count("ann") == 2


def test_a_topic_that_is_only_looked_up_is_in_use(cluster, gazctl):
    class Looking(counter("looking")):
        users = gazette.Lookup("users", gazette.Topic("looked-up", Click, key="user"))

    total_after(cluster, Looking, Click("ann"))
    assert "looking reads it" in gazctl("topics delete looked-up", status=1)
    gazctl("apps reset looking")
    gazctl("topics delete looked-up")


@pytest.mark.parametrize("command", ["apps reset x", "topics delete x", "dead-letters list x"])
def test_the_broker_comes_from_the_file_or_from_before_the_command(offline, tmp_path, command):
    (tmp_path / "gazctl.ini").write_text("[journals.Broker]\nAddress = in-the-file\n")
    assert "in-the-file" in offline(command, status=1)
    assert "up-front" in offline(f"--broker.address up-front {command}", status=1)


def test_another_clusters_etcd_is_noticed(cluster, gazctl, tmp_path):
    total_after(cluster, counter("astray"), Click("ann"))
    other = EmbeddedEtcd(tmp_path / "other.sqlite")
    cluster.loop.call(other.start())
    try:
        refusal = gazctl("topics delete astray-clicks --etcd.address", other.endpoint, status=1)
    finally:
        cluster.loop.call(other.stop())
    assert f"does not use the etcd at {other.endpoint}" in refusal


@pytest.mark.parametrize("driver", [sqlite3, psycopg], ids=["sqlite3", "psycopg"])
def test_a_remote_store_is_cleared_or_else_named(
    cluster, gazctl, request, tmp_path, monkeypatch, driver
):
    url = str(tmp_path / "db")
    if driver is psycopg:
        url = f"postgresql://tester@127.0.0.1:{request.getfixturevalue('postgres').port}/postgres"
    name = f"remote_{driver.__name__}"
    (tmp_path / f"{name}.py").write_text(
        f"import {driver.__name__} as db\ndef connect(): return db.connect({url!r})"
    )
    monkeypatch.setattr(sys, "path", sys.path[:])

    def summing(name):
        class Summing(counter(name)):
            def open_store(self, shard):
                table = f"CREATE TABLE {name} (n INTEGER)"
                return SQLStore(shard, lambda: driver.connect(url), migrations=[table])

            def consume(self, txn, click):
                txn.store.execute(f"INSERT INTO {name} VALUES ({click.n})")

            @gazette.query(key="user")
            def total(self, store, user: str) -> int:
                return store.execute(f"SELECT sum(n) FROM {name}").fetchone()[0]

        return Summing

    application, neighbour = summing(name), summing(f"{name}2")
    for each in (application, neighbour):
        assert total_after(cluster, each, Click("ann", 2)) == 2
    assert "pass --sql MODULE:FUNCTION" in gazctl(f"apps reset {name}", status=1)
    for flag in ("--dry-run", ""):
        assert " rows in its database" in gazctl(f"apps reset {name} --sql {name}:connect {flag}")
    connection = driver.connect(url)
    connection.execute(f"DROP TABLE {name}")
    connection.commit()
    connection.close()
    for each in (application, neighbour):
        assert total_after(cluster, each, Click("ann", 3)) == 5
