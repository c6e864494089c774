import contextlib
import json
import time

import pytest

import gazette
from gazette.recoverylog.staging import StagedFiles
from gazette.rpc.loops import LoopThread
from tests.cli.gazctl.harness import Cluster, consumers
from tests.support.apps import Click
from tests.support.brokers import BrokerCluster
from tests.support.etcd import RealEtcd
from tests.support.waiting import wait_until

SHARDS = 300


class Fleet(gazette.Application):
    name = "fleet"
    sources = (gazette.Topic("fleet", Click, partitions=SHARDS, key="user"),)

    def consume(self, txn, click):
        txn.store.state["count"] = txn.store.state.get("count", 0) + click.n

    @gazette.query
    def count(self, store) -> int:
        return store.state.get("count", 0)


@pytest.fixture
def cluster(tmp_path):
    """With a real etcd, as a cluster of this size has."""
    with RealEtcd() as etcd, contextlib.closing(LoopThread()) as loop:
        cluster = Cluster(loop, "", etcd.endpoint, tmp_path)
        brokers = BrokerCluster(etcd.endpoint, tmp_path, default_replication=1)
        with cluster.enter(brokers):
            cluster.broker = loop.call(brokers.start()).endpoint
            yield cluster


@pytest.mark.long
def test_one_command_revives_300_failed_shards_and_their_standbys(cluster, monkeypatch):
    def wait_for(*codes):
        earlier = None

        def reached():
            nonlocal earlier
            time.sleep(1)  # So long a listing takes the consumers' time, and ours.
            shards = json.loads(gazctl("shards list -o json"))["shards"]
            found = [sorted(status["code"] for status in shard["status"]) for shard in shards]
            # Twice alike, or the allocator may still be spreading the primaries.
            is_still, earlier = shards == earlier, shards
            return is_still and found == [list(codes)] * SHARDS

        wait_until(reached, f"every shard to be {codes}", timeout=240)

    def refuse(self):
        # After an error of the disk itself, a shard would try again unasked.
        raise RuntimeError("the folder is misconfigured")

    working = StagedFiles.prepare
    monkeypatch.setattr(StagedFiles, "prepare", refuse)
    with consumers(cluster, Fleet, 2) as gazctl:
        wait_for("FAILED", "FAILED")
        assert gazctl("shards list --why").count("the folder is misconfigured") == SHARDS
        clicks = [Click(f"user-{number}") for number in range(40)]
        with gazette.Client(cluster.broker, consumer=gazctl.env["CONSUMER_ADDRESS"]) as client:
            position = client.publish(Fleet.sources[0], clicks)

            monkeypatch.setattr(StagedFiles, "prepare", working)
            assert gazctl("shards unassign -l id --failed").endswith("Unassigned 300 shards.\n")
            wait_for("PRIMARY", "STANDBY")
            assert sum(client.query(Fleet.count, after=position)) == len(clicks)
        assert gazctl("shards unassign -l id --failed") == "Unassigned 0 shards.\n"
