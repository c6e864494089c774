"""gazctl topics list, describe, read and delete"""

import json

import pytest

import gazette
from gazette.etcd.client import EtcdClient
from gazette.fragment.folder import FolderStore
from gazette.journal import deletion
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.labels import CSV
from tests.support.apps import Click
from tests.support.waiting import wait_until


@pytest.fixture(autouse=True)
def settles_soon(monkeypatch):
    """Nothing here is being uploaded while it is deleted."""
    monkeypatch.setattr(deletion, "SETTLE_SECONDS", 0.05)


def publish(cluster, name, users, **settings):
    topic = gazette.Topic(name, Click, key="user", **settings)
    with gazette.Client(cluster.broker) as client:
        client.publish(topic, [Click(user) for user in users])
        return sorted(click.user for click in client.read(topic))


def store_all(cluster, name):
    for listed in cluster.call(lambda client: client.list(f"topic={name}")):
        journal = listed.spec.name
        cluster.call(lambda client, journal=journal: client.suspend(journal, force=True))
        wait_until(lambda journal=journal: files_of(cluster, journal), "an upload")


def files_of(cluster, folder):
    return sorted(path for path in (cluster.file_root / folder).rglob("[!.]*") if path.is_file())


def keys_naming(cluster, text):
    async def look():
        async with EtcdClient([cluster.etcd]) as etcd:
            return [each.key for each in await etcd.get_prefix("/") if text in each.key]

    return cluster.loop.call(look())


def test_a_topic_is_listed_described_and_read(cluster, gazctl):
    publish(cluster, "shop/seen", "abc", partitions=2)
    publish(cluster, "rows", ["a,b"], content_type=CSV)
    end = cluster.append("shop/seen/part-001", b'{"user": "by hand", "n": 1.10}\n')
    assert ["shop/seen", "2", "1"] in [row[:3] for row in gazctl.rows("topics list")]
    described = json.loads(gazctl("topics describe shop/seen -o json"))
    assert described["journals"][1]["head"] == described["journals"][1]["bytes"] == end
    assert (described["key"], described["schema"]["required"]) == (["user"], ["user"])
    assert ["n", "integer", "1"] in gazctl.rows("topics describe shop/seen")
    assert "shop/seen/part-000" in gazctl("topics describe shop/seen")
    assert sorted(gazctl("topics read shop/seen").splitlines()) == [
        '{"user": "by hand", "n": 1.10}',
        *(f'{{"user":"{user}","n":1}}' for user in "abc"),
    ]
    assert gazctl("topics read shop/seen --uuids").count('{"uuid":"') == 3
    assert gazctl("topics read rows") == '"a,b",1\n'
    for command in ("describe", "read", "delete"):
        assert "there is no topic 'shop'" in gazctl(f"topics {command} shop", status=1)


def test_a_deleted_name_is_free_and_its_neighbours_are_whole(cluster, gazctl):
    for name in ("gone", "gone/inner", "gone-too", "spark-commits/gone/inner"):
        publish(cluster, name, "abcd", partitions=2)
        store_all(cluster, name)
    publish(cluster, "gone", "ef", partitions=2)  # These stay in the spools.
    ledger = pb.JournalSpec()
    ledger.CopyFrom(cluster.call(lambda client: client.get("gone/part-001")).spec)
    ledger.name = "spark-commits/gone/transactions"
    cluster.call(lambda client: client.apply([pb.ApplyRequest.Change(upsert=ledger)]))
    (note := cluster.file_root / "gone/part-000/notes.txt").write_text("mine")
    before = files_of(cluster, "")

    assert "Would delete gone: 3 journals" in gazctl("topics delete gone --dry-run")
    assert set(before) <= set(files_of(cluster, ""))
    said = gazctl("topics delete gone")
    assert "Deleted gone: 3 journals" in said and "discard saved positions" in said

    assert files_of(cluster, "gone/part-000") + files_of(cluster, "gone/part-001") == [note]
    wait_until(lambda: not keys_naming(cluster, "/gone/part-"), "the epochs to go")
    assert not keys_naming(cluster, "items/spark-commits/gone/transactions")
    assert publish(cluster, "gone", "xy", partitions=3) == ["x", "y"]
    for name in ("gone/inner", "gone-too", "spark-commits/gone/inner"):
        assert len(files_of(cluster, name)) == 2
        assert publish(cluster, name, "", partitions=2) == [*"abcd"]


@pytest.mark.parametrize("is_made_again", [False, True])
def test_a_name_whose_journals_were_deleted_by_hand_is_freed(cluster, gazctl, is_made_again):
    name = f"by-hand-{is_made_again}"
    publish(cluster, name, "ab")
    store_all(cluster, name)
    gazctl("journals apply", stdin=f"{{name: {name}/part-000, delete: true, revision: -1}}")
    if is_made_again:
        with pytest.raises(gazette.DataError, match="gazctl topics delete"):
            publish(cluster, name, "c")
    assert "with 1 stored fragment" in gazctl(f"topics delete {name}")
    assert publish(cluster, name, "d") == ["d"]


def test_a_deletion_that_is_cut_short_holds_the_name_until_it_is_run_again(
    cluster, gazctl, monkeypatch, tmp_path
):
    publish(cluster, "halfway", "abcd", partitions=2)
    store_all(cluster, "halfway")
    cluster.stored("halfway/part-000", 1)
    assert "has none of the fragments" in gazctl(
        "topics delete halfway --file-root", tmp_path, status=1
    )

    def remove(store, path, real=FolderStore.remove):
        if "part-001" in path:
            raise gazette.Unavailable("the store is away")
        real(store, path)

    with monkeypatch.context() as patch:
        patch.setattr(FolderStore, "remove", remove)
        assert "the store is away" in gazctl("topics delete halfway", status=1)
    assert "deleting" in next(row for row in gazctl.rows("topics list") if row[0] == "halfway")
    assert "being deleted" in gazctl("topics read halfway", status=1)
    with pytest.raises(gazette.Conflict, match="gazctl topics delete halfway"):
        publish(cluster, "halfway", "e", partitions=2)
    gazctl("topics delete halfway")
    assert publish(cluster, "halfway", "f") == ["f"]
