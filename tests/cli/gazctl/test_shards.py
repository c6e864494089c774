import contextlib
import json
import pickle
import re
import sqlite3
import threading
from pathlib import Path

import pytest
from google.protobuf import text_format
from rocksdict import Rdict

import gazette
from gazette.cli.gazctl.restored import describe
from gazette.consumer.admin.client import ShardClient
from gazette.errors import DataError
from gazette.protocol import consumer_pb2 as cpb
from gazette.protocol import recoverylog_pb2 as rpb
from gazette.protocol.labels import RECOVERY_LOG
from gazette.store import JSONFileStore, RocksDBStore, SQLiteStore
from tests.cli.gazctl.harness import consumers, editor, settled
from tests.support.apps import Click
from tests.support.waiting import DEADLINE, wait_until


def tally(name, store=JSONFileStore, partitions=1, before=lambda click: None):
    class Tally(gazette.Application):
        sources = (gazette.Topic(name, Click, partitions=partitions, key="user"),)

        def open_store(self, shard):
            return store(shard)

        def consume(self, txn, click):
            before(click)
            if store is SQLiteStore:
                txn.store.db['the "clicks"'].insert({"user": click.user})
            else:
                (txn.store if store is RocksDBStore else txn.store.state)[click.user] = click.n

    Tally.name = name
    return Tally


def feed(gazctl, name, *users):
    lines = "".join(f'{{"user": "{user}"}}\n' for user in users)
    gazctl(f"journals append -l name={name}/part-000", stdin=lines)


def caught_up(gazctl, name):
    wait_until(lambda: f"{name}/part-000:0" in gazctl("shards list --lag"), "no lag")


def test_a_listing_shows_replicas_lag_and_why_a_shard_failed(cluster):
    gate = threading.Event()

    def before(click):
        gate.wait(DEADLINE)
        if click.user == "bad":
            raise ValueError("an \x1b[31munknown user")

    # One shard, since of two the allocator would move a primary while we look.
    with consumers(cluster, tally("shown", before=before), 2) as gazctl:
        settled(gazctl, "PRIMARY", "STANDBY")
        feed(gazctl, "shown", "ann")
        titles, row = gazctl("shards list -l id=shown-000 --rf -p -r -L tier --lag").splitlines()
        gate.set()
        assert titles.split()[:7] == ["ID", "Status", "RF", "Primary", "Replicas", "tier", "Lag"]
        pattern = (
            r"shown-000 PRIMARY 2 node\d:PRIMARY node\d:STANDBY <none> shown/part-000:16 node\d:\d+"
        )
        assert re.fullmatch(pattern, " ".join(row.split()))
        caught_up(gazctl, "shown")
        listed = text_format.Parse(gazctl("shards list -o proto"), cpb.ListResponse())
        assert [shard.spec.id for shard in listed.shards] == ["shown-000"]

        feed(gazctl, "shown", "bad")
        wait_until(lambda: "FAILED" in gazctl("shards list"))
        assert re.search(
            r"FAILED +<none> .*ValueError: an \[31m", gazctl("shards list --lag --why")
        )
        plain = gazctl.result("shards list")
        assert plain.stdout.split() == ["ID", "Status", "shown-000", "FAILED"]
        assert "shown-000 failed: ValueError: an [31m" in plain.stderr and "--why" in plain.stderr
        statuses = json.loads(gazctl("shards list -o json"))["shards"][0]["status"]
        (error,) = [error for status in statuses for error in status["errors"]]
        title, first_frame, *_ = error.splitlines()
        assert (
            "Traceback" in title and first_frame.endswith("in consume") and "tests" in first_frame
        )


def test_specs_are_listed_edited_and_applied(cluster, monkeypatch):
    with consumers(cluster, tally("specs", partitions=2)) as gazctl:
        listed = gazctl("shards list -o yaml")
        request = text_format.Parse(
            gazctl("shards apply --dry-run", stdin=listed), cpb.ApplyRequest()
        )
        assert [change.upsert.id for change in request.changes] == ["specs-000", "specs-001"]
        assert gazctl("shards list -o yaml") == listed

        seen = editor(monkeypatch, "s|part-001|typo|", r"2,$s|typo|part-001\n  disable: true|")
        assert "Applied 1 change" in gazctl("shards edit -l id")
        assert "there is no journal specs/typo" in seen()[1].splitlines()[0]
        assert [row[2] for row in gazctl.rows("shards list --rf")] == ["2", "0"]

        error = gazctl("shards apply --max-txn-size 1", stdin=listed, status=1)
        assert "applied 1 of 2 changes, through specs-000" in error
        assert "specs-001 is at revision" in gazctl("shards apply", stdin=listed, status=1)
        gazctl("shards apply", stdin="shards: [{id: specs-001, delete: true, revision: -1}]")
        assert [row[0] for row in gazctl.rows("shards list")] == ["specs-000"]


@pytest.mark.parametrize(
    ("name", "entry", "problem"),
    [
        ("r1", "sources: [{journal: r1/typo}]", "sources: there is no journal r1/typo"),
        ("r2", "sources: [{journal: r2/bytes}]", "r2/bytes needs the label content-type"),
        ("r3", "recovery_log_prefix: r3, hint_prefix: /h", "x-gazette-recoverylog"),
    ],
)
def test_a_shard_must_name_journals_of_the_right_kind(gazctl, name, entry, problem):
    gazctl.create(name, "bytes", content_type="image/png")
    document = f"shards: [{{id: bytes, max_txn_duration: 1s, {entry}}}]"
    assert problem in gazctl("shards apply", stdin=document, status=1)


def test_a_brokers_address_in_place_of_a_consumers_is_explained(gazctl, cluster):
    error = gazctl("shards --consumer.address", cluster.broker, "list", status=1)
    assert "--consumer.address" in error


@pytest.mark.parametrize(
    ("store", "verdict"),
    [
        (RocksDBStore, "RocksDB opens, and holds 2 keys."),
        (SQLiteStore, 'passes its integrity check and holds the "clicks" (3 rows).'),
        (JSONFileStore, "The JSON state opens, and holds 2 keys."),
    ],
)
def test_recover_restores_a_database_that_opens_and_disturbs_nobody(cluster, store, verdict):
    name = store.__name__
    with consumers(cluster, tally(name, store)) as gazctl:
        feed(gazctl, name, "ann", "bob", "ann")
        caught_up(gazctl, name)
        head = cluster.call(lambda client: client.append(f"recovery/{name}/{name}-000"))
        assert gazctl(f"shards recover --id {name}-000 -d new/place").endswith(verdict + "\n")
        assert not list(Path("new/place").glob(".*"))
        feed(gazctl, name, "cy")
        caught_up(gazctl, name)
        after = cluster.call(lambda client: client.append(f"recovery/{name}/{name}-000"))
        assert after.registers == head.registers
        assert "no such shard" in gazctl("shards recover --id typo -d other", status=1)


def test_recover_leaves_a_folder_that_holds_files_alone(offline):
    Path(".precious").write_text("mine")
    assert "is not empty" in offline("shards recover --id any-000 -d .", status=1)
    assert Path(".precious").read_text() == "mine"


def test_a_restored_database_is_never_unpickled(tmp_path, monkeypatch):
    database = Rdict(str(tmp_path / "db"))
    database["key"] = {"a value": "that rocksdict pickles"}
    database.close()
    loads = []
    monkeypatch.setattr(pickle, "loads", loads.append)
    with pytest.raises(DataError, match="does not open"):
        describe(tmp_path / "db")
    assert loads == []


def test_damaged_files_do_not_pass_for_a_database(tmp_path):
    for name in ("sqlite", "json", "rocks"):
        (tmp_path / name).mkdir()
    with contextlib.closing(sqlite3.connect(path := tmp_path / "sqlite/state.db")) as db:
        db.executescript("CREATE TABLE t (x); INSERT INTO t VALUES (zeroblob(50000))")
    path.write_bytes(path.read_bytes()[:4096].ljust(path.stat().st_size, b"x"))
    (tmp_path / "json/state.json").write_text('{}\n{"cut": ')
    (tmp_path / "rocks/CURRENT").write_text("MANIFEST-000009\n")
    for name in ("sqlite", "json", "rocks"):
        with pytest.raises(DataError, match=name):
            describe(tmp_path / name)


@contextlib.contextmanager
def forked_from_the_start(cluster, gazctl, log):
    """A second shard, whose hints need all of the first one's log."""
    segments = [
        rpb.Segment(author=1, first_seq_no=1, last_seq_no=1, last_offset=1 << 40, log=log),
        rpb.Segment(author=2, first_seq_no=2, last_seq_no=2),
    ]
    hints = rpb.FSMHints(log="logs/fork", live_nodes=[{"fnode": 1, "segments": segments}])
    spec = cpb.ShardSpec(id="fork", recovery_log_prefix="logs", hint_prefix="/h", disable=True)
    spec.max_txn_duration.seconds = 1

    async def apply():
        async with ShardClient(gazctl.env["CONSUMER_ADDRESS"]) as client:
            await client.apply([cpb.ApplyRequest.Change(upsert=spec, primary_hints=hints)])

    cluster.loop.call(apply())
    yield
    gazctl("shards apply", stdin="shards: [{id: fork, delete: true, revision: -1}]")


def test_prune_heeds_an_unselected_fork_and_the_pruned_log_restores(cluster):
    plain = cluster.gazctl()
    plain.create(
        "recovery/pruned", "pruned-000", fragment="length: 1024", content_type=RECOVERY_LOG
    )
    folder = cluster.file_root / "recovery/pruned/pruned-000"
    with consumers(cluster, tally("pruned"), hint_interval=0.05) as gazctl:
        prune = f"shards prune -l id --file-root {cluster.file_root}"
        for user in range(8):
            feed(gazctl, "pruned", str(user) * 300)
            caught_up(gazctl, "pruned")
        # A restart writes the backup hints, which until then name no files.
        assert "Would unassign 1 shard" in gazctl("shards unassign -l id --dry-run")
        assert gazctl("shards unassign -l id") == "pruned-000\nUnassigned 1 shard.\n"
        wait_until(
            lambda: re.search("Would delete [1-9]", gazctl.result(prune, "--dry-run").stdout)
        )
        assert "add --file-root" in gazctl("shards prune -l id", status=1)
        first = min(folder.iterdir())
        assert first.name.startswith("0" * 16)
        with forked_from_the_start(cluster, gazctl, "recovery/pruned/pruned-000"):
            assert "Deleted 0 fragments" in gazctl(prune.replace("-l id", "-l id=pruned-000"))
        wait_until(lambda: re.search("Deleted [1-9]", gazctl.result(prune).stdout))
        assert not first.exists()
        assert "holds 8 keys" in gazctl("shards recover --id pruned-000 -d restored")
