"""journals fragments, prune, suspend, reset-head and store-health."""

import hashlib
import json
import time

import pytest
from google.protobuf import text_format

from gazette.cli.gazctl.output import format_sparse_json
from gazette.protocol import broker_pb2 as pb
from tests.cli.gazctl.harness import Gazctl
from tests.support.brokers import BrokerCluster
from tests.support.vectors import vector_path
from tests.support.waiting import wait_until

PARTS = [b"a" * 1536, b"b" * 20_000, b"c"]


def filled(gazctl, cluster, directory, fragment="", **settings):
    """A journal with two stored fragments, and one that is still open. Returns their folder."""
    gazctl.create(directory, "a", fragment=f"length: 1024{fragment}", **settings)
    for part in PARTS:
        cluster.append(f"{directory}/a", part)
    cluster.stored(f"{directory}/a", 2)
    return cluster.file_root / directory / "a"


def test_fragments_are_listed_in_each_format(gazctl, cluster):
    filled(gazctl, cluster, "listed")
    command = "journals fragments -l prefix=listed/"
    first, second, last = gazctl.rows(command, "--url-ttl", "1h")
    assert first[:4] == ["listed/a", "0", "1.5", "KiB"]
    assert first[-4] in ("now", "ago")
    assert first[-3:-1] == [hashlib.sha1(PARTS[0]).hexdigest()[:12] + "...", "GZIP"]
    assert first[-1].startswith("file:///listed/a/")
    assert second[1:4] == ["1536", "20", "KiB"]
    assert last[1:4] + last[5:] == ["21536", "1", "B", "GZIP"]

    lines = [json.loads(line) for line in gazctl(command, "-o", "json").splitlines()]
    assert [line["spec"].get("begin") for line in lines] == [None, 1536, 21536]
    listed = text_format.Parse(gazctl(command, "-o", "proto"), pb.FragmentsResponse())
    assert [each.spec.end for each in listed.fragments] == [1536, 21536, 21537]
    later = int(time.time()) + 100
    assert [row[1] for row in gazctl.rows(command, "--from", later)] == ["21536"]
    assert [row[1] for row in gazctl.rows(command, "--to", later)] == ["0", "1536"]


def test_a_fragment_as_json_is_what_go_prints():
    for line in vector_path("fragments/index.jsonl").read_text().splitlines():
        listed = json.loads(line)["listed"]
        expected = json.dumps(listed, separators=(",", ":"))
        assert format_sparse_json(pb.Fragment(**listed)) == expected


def test_prune_deletes_what_has_expired_but_not_in_a_dry_run(gazctl, cluster):
    folder = filled(gazctl, cluster, "expired", ", retention: 1ns")
    command = "journals prune -l prefix=expired/"
    assert gazctl(command, "--dry-run").endswith("Would delete 1 fragment, 1.5 KiB.\n")
    assert "add --file-root" in gazctl(command, status=1)
    assert "0 fragments before offset 1536; 1 not in" in gazctl(command, "--file-root", ".")
    assert len(list(folder.iterdir())) == 2

    gazctl("journals suspend -l prefix=expired/ --force")  # Frees the last fragment too.
    cluster.stored("expired/a", 3)
    assert "Deleted 3 fragments" in gazctl(command, "--file-root", cluster.file_root)
    assert list(folder.iterdir()) == []


@pytest.mark.parametrize(
    ("name", "retention", "content_type"),
    [
        ("young", ", retention: 7d", "text/csv"),
        ("for-ever", "", "text/csv"),
        ("log", ", retention: 1ns", "application/x-gazette-recoverylog"),
    ],
)
def test_prune_keeps_all_else(gazctl, cluster, name, retention, content_type):
    folder = filled(gazctl, cluster, name, retention, content_type=content_type)
    done = gazctl(f"journals prune -l prefix={name}/ --file-root", cluster.file_root)
    assert (done, len(list(folder.iterdir()))) == ("Deleted 0 fragments, 0 B.\n", 2)


@pytest.mark.parametrize("command", ["prune", "suspend", "reset-head", "edit"])
def test_a_change_needs_a_selector_that_matches(gazctl, command):
    assert "Missing option '-l'" in gazctl("journals", command, status=2)
    assert "no journal matches 'typo'" in gazctl("journals", command, "-l", "typo", status=1)


def test_suspend_spares_unstored_content_unless_forced(gazctl, cluster):
    gazctl.create("idle", "busy", "empty")
    cluster.append("idle/busy", b"kept\n")

    def marked():
        return [row[0] for row in gazctl.rows("journals list -p -l prefix=idle/") if "<S>" in row]

    gazctl("journals suspend -l prefix=idle/ --force --dry-run")
    assert marked() == []
    assert "idle/busy: not suspended" in gazctl("journals suspend -l prefix=idle/")
    assert marked() == ["idle/empty"]
    assert gazctl("journals suspend -l prefix=idle/ -f") == "idle/busy: suspended\n"
    wait_until(lambda: gazctl.result("journals reset-head -l prefix=idle/").exit_code == 0)
    assert marked() == ["idle/busy", "idle/empty"]
    assert gazctl("journals read -l prefix=idle/") == "kept\n"


RESET = "goes on from offset 1000000000000; whatever followed offset 1536 is lost\n"


@pytest.mark.long
def test_reset_head_lets_appends_go_on_after_every_broker_was_lost(cluster, tmp_path):
    with cluster.enter(BrokerCluster(cluster.etcd, tmp_path)) as brokers:
        lost = cluster.loop.call(brokers.start())
        gazctl = Gazctl(BROKER_ADDRESS=lost.endpoint)
        gazctl.create("lost", "a", fragment="length: 1024")
        for part in PARTS[0], PARTS[2]:
            gazctl("journals append -l team", stdin=part)
        wait_until(lambda: list(tmp_path.glob("lost/a/0*")), "the first fragment")
        cluster.loop.call(lost.crash())

        gazctl = Gazctl(BROKER_ADDRESS=cluster.loop.call(brokers.start()).endpoint)
        assert "reset-head" in gazctl("journals append -l team", stdin="new", status=1)
        assert "followed offset 1536" in gazctl("journals reset-head -l team --dry-run")
        gazctl("journals append -l team", stdin="new", status=1)
        assert gazctl("journals reset-head -l team") == f"lost/a: {RESET}"
        gazctl("journals append -l team", stdin="new")
        assert gazctl("journals read -l team") == PARTS[0].decode() + "new"


def test_pruning_never_lets_a_journal_begin_again_at_zero(cluster, tmp_path):
    with cluster.enter(BrokerCluster(cluster.etcd, tmp_path)) as brokers:
        lost = cluster.loop.call(brokers.start())
        gazctl = Gazctl(BROKER_ADDRESS=lost.endpoint)
        gazctl.create("aged", "a", fragment="length: 1024, retention: 1ns")
        for part in PARTS[0], PARTS[2]:
            gazctl("journals append -l team", stdin=part)
        wait_until(lambda: "signed_url" in gazctl("journals fragments -o json --url-ttl 1h"))
        gazctl("journals prune -l team --file-root", tmp_path)
        cluster.loop.call(lost.crash())

        gazctl = Gazctl(BROKER_ADDRESS=cluster.loop.call(brokers.start()).endpoint)
        assert gazctl("journals reset-head -l team") == f"aged/a: {RESET}"


def test_store_health_gives_the_verdict_of_a_broker(gazctl, cluster):
    healthy = gazctl("journals store-health file:///fine/ --check-delete-prefix logs/")
    assert healthy == "Fragment store file:///fine/ is healthy\n"
    (cluster.file_root / "blocked").write_text("a file, where a folder is needed")
    assert "unhealthy" in gazctl("journals store-health file:///blocked/", status=1)
    error = gazctl(
        "journals store-health s3://key:hush@bucket/?endpoint=http://127.0.0.1:1", status=1
    )
    assert "credentials" in error
    assert "hush" not in error
