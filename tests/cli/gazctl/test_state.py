"""gazctl shards get, scan and sql"""

import base64
import json
from decimal import Decimal

import gazette
from gazette.store import JSONFileStore, RocksDBStore, SQLiteStore
from tests.cli.gazctl.harness import consumers
from tests.cli.gazctl.test_shards import tally
from tests.support.apps import Click
from tests.support.consumers import http_get

KEYS = base64.b64encode(b"a key for the state's tests, only").decode()


def consume(cluster, gazctl, application, users, **options):
    address = gazctl.env["CONSUMER_ADDRESS"]
    with gazette.Client(cluster.broker, consumer=address, **options) as client:
        position = client.publish(application.sources[0], [Click(user) for user in users])
        client.query(application.ping, after=position)


def pinged(application):
    class Pinged(application):
        @gazette.query
        def ping(self, store) -> None: ...

    return Pinged


def lines(text):
    return [json.loads(line) for line in text.splitlines()]


def test_keys_are_read_from_whichever_consumer_holds_them_given_a_token(cluster):
    class Odd(pinged(tally("browsed", RocksDBStore, partitions=2))):
        def open_store(self, shard):
            return RocksDBStore(shard, families=["odd"])

        def consume(self, txn, click):
            super().consume(txn, click)
            if click.user == "u0":
                odd = txn.store.family("odd")
                odd["ann", 7] = {1: Decimal("1.10"), 2: float("nan")}
                odd.set_raw(b"\xff", b"\xc1")

    users, security = [f"u{n}" for n in range(2500)], gazette.Security(auth_keys=KEYS)
    with consumers(cluster, Odd, count=2, security=security) as gazctl:
        consume(cluster, gazctl, Odd, users, security=security)
        url = f"{gazctl.env['CONSUMER_ADDRESS']}/v1/shards/state?shard=browsed-000"
        assert http_get(url)[0] == 401
        both = gazette.Capability.LIST | gazette.Capability.READ
        gazctl.env["CONSUMER_AUTH_TOKEN"] = security.sign(gazette.Capability.LIST, "", seconds=600)
        assert "lacks the READ capability" in gazctl("shards scan", status=1)
        gazctl.env["CONSUMER_AUTH_TOKEN"] = security.sign(both, "id=browsed-001", seconds=600)
        assert {each["shard"] for each in lines(gazctl("shards scan"))} == {"browsed-001"}
        gazctl.env["CONSUMER_AUTH_TOKEN"] = security.sign(both, "", seconds=600)

        assert sorted(each["key"] for each in lines(gazctl("shards scan"))) == sorted(users)
        assert len(lines(gazctl("shards scan --limit 1300"))) == 1300
        assert len(lines(gazctl("shards scan --prefix u249"))) == 11
        [found] = lines(gazctl("shards get u1"))
        assert (found["key"], found["value"]) == ("u1", 1)
        assert lines(gazctl("shards get u1 --id", found["shard"])) == [found]
        assert "no key 'u' in 2 shards" in gazctl("shards get u", status=1)
        assert lines(gazctl("shards get ann 7 --family odd"))[0]["value"] == {
            "1": "1.10",
            "2": "NaN",
        }
        raw = lines(gazctl("shards scan --family odd"))[-1]
        assert (raw["key_base64"], raw["value_base64"]) == ("/w==", "wQ==")
        assert "has no family 'even'" in gazctl("shards scan --family even", status=1)
        assert "SQL needs a SQLiteStore" in gazctl("shards sql 'SELECT 1'", status=1)


def test_a_json_store_shows_its_top_level(cluster):
    application = pinged(tally("browsed-json", JSONFileStore))
    with consumers(cluster, application) as gazctl:
        consume(cluster, gazctl, application, ["bea", "ann", "åsa"])
        assert [each["key"] for each in lines(gazctl("shards scan"))] == ["ann", "bea", "åsa"]
        assert lines(gazctl("shards get åsa"))[0]["value"] == 1


def test_sql_reads_but_neither_writes_nor_holds_the_shard_up(cluster, tmp_path, monkeypatch):
    application, table = pinged(tally("browsed-sql", SQLiteStore)), '"the ""clicks"""'
    with consumers(cluster, application) as gazctl:
        consume(cluster, gazctl, application, ["ann", "ann", "bea"])
        counts = f"SELECT user, count(*) AS n FROM {table} GROUP BY user"
        assert [row[1:] for row in gazctl.rows("shards sql", counts)] == [
            ["ann", "2"],
            ["bea", "1"],
        ]
        assert lines(gazctl("shards sql -o json", "SELECT 1 a, 2 a"))[0]["row"] == {
            "a": 1,
            "a:1": 2,
        }
        assert "use `gazctl shards sql`" in gazctl("shards get ann", status=1)

        endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT"
        for statement, cause in {
            f"DELETE FROM {table}": "must be read-only",
            "CREATE TEMP TABLE t (a)": "must be read-only",
            f"VACUUM INTO '{tmp_path}/copy'": "must be read-only",
            f"ATTACH '{tmp_path}/copy' AS other": "must be read-only",
            "PRAGMA query_only = off": "must be read-only",
            "SELECT 1; SELECT 2": "one statement at a time",
            "SELECT nothing_here": "no such column",
            "SELECT zeroblob(2000000) || 1": "more than 1,048,576 bytes",
            f"{endless} i FROM n": "over 10,000 rows",
            f"{endless} zeroblob(1000000) FROM n": "over 16,777,216 bytes",
        }.items():
            assert cause in gazctl("shards sql", statement, status=1), statement
        with monkeypatch.context() as patch:
            patch.setattr("gazette.store.sqlite.browsing.MAX_SECONDS", 0.1)
            assert "stopped after" in gazctl("shards sql", f"{endless} max(i) FROM n", status=1)
        assert not (tmp_path / "copy").exists()

        consume(cluster, gazctl, application, ["bea"])
        assert [row[2] for row in gazctl.rows("shards sql", counts)] == ["2", "2"]
        assert "(4 rows)" in gazctl("shards recover --id browsed-sql-000 --dir", tmp_path / "whole")


def test_each_state_is_shown_in_a_store_without_keys(cluster):
    class Typed(pinged(tally("browsed-typed", SQLiteStore))):
        last = gazette.State("last", Click, migrations=[lambda old: old])
        seen = gazette.State("seen", bool)

        def consume(self, txn, click):
            self.last.set(txn, click.user, click)
            self.seen.set(txn, click.user, True)

    users = sorted(f"u{n}" for n in range(1100))
    with consumers(cluster, Typed) as gazctl:
        consume(cluster, gazctl, Typed, users)
        assert [(each["state"], each["value"]) for each in lines(gazctl("shards get u7"))] == [
            ("last", {"user": "u7", "n": 1}),
            ("seen", True),
        ]
        assert [each["key"] for each in lines(gazctl("shards scan"))] == users * 2
        assert [each["key"] for each in lines(gazctl("shards scan --state seen"))] == users
        assert "it has: last, seen" in gazctl("shards scan --state other", status=1)
