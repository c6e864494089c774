"""Our gazctl beside Go's, on Go's servers, from the folder that GO_GAZETTE_BIN names.

They need etcd 3.5 or later on PATH. The shards also need `bench-driver` in that folder: the Go
consumer in bench/go_driver.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from gazette.protocol.labels import RECOVERY_LOG
from tests.cli.gazctl.harness import Gazctl, settled
from tests.interop import go
from tests.support.etcd import RealEtcd
from tests.support.waiting import wait_until

pytestmark = pytest.mark.skipif(
    not os.environ.get("GO_GAZETTE_BIN"), reason="GO_GAZETTE_BIN is not set"
)

SHARDS = """\
common: {recovery_log_prefix: logs, hint_prefix: /hints, max_txn_duration: 1s}
shards:
- {id: tally-0, sources: [{journal: keys/a}], labels: [{name: tier, value: "1"}]}
- {id: tally-1, sources: [{journal: keys/b}], min_txn_duration: 5ms}
"""


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    root = tmp_path_factory.mktemp("fragments")
    with RealEtcd() as etcd, go.GoBroker(etcd.endpoint, root) as broker:
        yield etcd.endpoint, broker.endpoint, root


@pytest.fixture
def ours(servers):
    return Gazctl(BROKER_ADDRESS=servers[1])


@pytest.fixture
def theirs(servers, tmp_path):
    gazctl = go.Gazctl(tmp_path, "journals", f"--broker.address={servers[1]}")
    return lambda line, **options: gazctl(*line.split(), **options).decode()


def test_listings_are_byte_for_byte_gos_and_apply_there(ours, theirs):
    ours.create("same", "a", "deep/b", "deep/c", fragment="length: 64MiB, retention: 7d")
    ours("journals suspend -l name=same/a")
    wait_until(lambda: ours.rows("journals list -p -l name=same/a")[0][1] == "<none>")
    for form in ("yaml", "json"):
        assert ours(f"journals list -l prefix=same/ -o {form}") == theirs(
            f"list -l prefix=same/ -o {form}"
        )
    theirs("apply", input=ours("journals list -l prefix=same/ -o yaml"))


@pytest.mark.parametrize("mapping", ["modulo", "rendezvous"])
def test_keys_go_where_gos_go(ours, theirs, mapping):
    ours.create(mapping, "a", "b", "c")
    content = "".join(f"key-{n}\nrecord {n}\n" for n in range(100))
    command = f"append -l prefix={mapping}/ -f lines -m {mapping}"
    theirs(command, input=content)
    once = [theirs(f"read -l name={mapping}/{name}") for name in "abc"]
    ours(f"journals {command}", stdin=content)
    assert [ours(f"journals read -l name={mapping}/{n}") for n in "abc"] == [o * 2 for o in once]


def test_fragments_are_listed_read_and_pruned(ours, theirs, servers):
    ours.create("stored", "a", fragment="length: 1024, retention: 1ns")
    for content in ("a" * 2000, "b"):
        ours("journals append -l name=stored/a", stdin=content)
    assert "suspended" in ours("journals suspend -l name=stored/a -f")
    listing = "fragments -l name=stored/a -o json --url-ttl 1h"
    wait_until(lambda: theirs(listing).count("signed_url") == 2)
    assert ours(f"journals {listing}") == theirs(listing)
    flags = f"-l name=stored/a --file-root {servers[2]}"
    assert ours(f"journals read {flags} --offsets-out ours") == "a" * 2000 + "b"
    theirs("read -l name=stored/a --offsets-out theirs")
    assert Path("ours").read_text() == Path("theirs").read_text()
    assert "from offset 2001" in ours("journals reset-head -l name=stored/a")
    assert ours("journals store-health file:///") == theirs("store-health file:///")
    assert "Deleted 2 fragments" in ours(f"journals prune {flags}")


@pytest.mark.parametrize("name", ["gazctl", "gazette"])
def test_we_know_every_key_of_gos_ini_file(name, tmp_path):
    def print_config(*program):
        command = [*program, "print-config"]
        done = subprocess.run(command, env=go.environment(tmp_path), capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    def keys(text):
        sections = re.findall(r"(?ms)^\[(.*?)\]\n(.*?)(?=^\[|\Z)", text)
        return {(s, key) for s, body in sections for key in re.findall(r"(?m)^; (\w+) =", body)}

    module = {"gazctl": "gazette.cli.gazctl", "gazette": "gazette.cli"}[name]
    known = keys(print_config(sys.executable, "-m", module))
    assert keys(print_config(go.program(name))) - known == set()


def test_shards_of_a_go_consumer_are_managed(ours, servers, tmp_path):
    etcd, broker, root = servers
    consumer = go.GoConsumer(etcd, broker, tmp_path, prefix="/tally")
    ours.env["CONSUMER_ADDRESS"] = address = consumer.endpoint
    theirs = go.Gazctl(
        tmp_path, "shards", f"--consumer.address={address}", f"--broker.address={broker}"
    )
    ours.create("keys", "a", "b")
    ours.create("logs", "tally-0", "tally-1", content_type=RECOVERY_LOG)
    with consumer:
        ours("shards apply", stdin=SHARDS)
        settled(ours, "PRIMARY")
        for form in ("yaml", "json"):
            assert ours(f"shards list -o {form}") == theirs("list", "-o", form).decode()
        theirs("apply", input=ours("shards list -o yaml"))

        ours("journals append -l name=keys/a", stdin='{"key":"x","n":1}\n{"key":"y","n":2}\n')
        wait_until(lambda: "keys/a:0" in ours("shards list --lag"))
        assert "holds 2 keys" in ours("shards recover --id tally-0 -d ours")
        theirs("recover", "--id=tally-0", "--dir=theirs")
        assert Path("ours/state.json").read_text() == Path("theirs/state.json").read_text()
        assert "left alone" in ours("shards prune -l id --file-root", root)

        ours("journals append -l name=keys/b", stdin='{"key":"poison"}\n')
        wait_until(lambda: "poisoned" in ours("shards list --why"))
        shards = json.loads(ours("shards list -o json"))["shards"]
        assert shards == theirs.listed()
        assert ours("shards unassign -l id --failed") == "tally-1\nUnassigned 1 shard.\n"


def test_a_topic_on_gos_broker_is_read_and_deleted(ours, theirs, servers):
    etcd, _, root = servers
    for word in ("old", "new"):
        ours.create("reborn", "part-000")
        for _ in range(2):
            theirs("append -l name=reborn/part-000", input=f'{{"{word}": 1}}\n')
        wait_until(lambda: list(root.glob("reborn/part-000/*.gz")), "an upload")
        assert ours("topics read reborn") == f'{{"{word}": 1}}\n' * 2
        assert "reborn/part-000" in ours("topics describe reborn")
        ours("topics delete reborn --etcd.address", etcd, "--file-root", root)
        assert not list(root.glob("reborn/part-000/*.gz"))
