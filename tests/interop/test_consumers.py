"""Our consumers on Go's broker, managed by Go's gazctl."""

import contextlib
import subprocess
import sys
from collections import Counter

import pytest
import yaml

import gazette
from gazette.message.ranges import LABEL
from gazette.store import RocksDBStore
from tests.interop.go import Gazctl, GoBroker
from tests.support.apps import Click, Total
from tests.support.brokers import fresh_prefix
from tests.support.consumers import ConsumerProcess, assert_each_total_once
from tests.support.waiting import wait_until

ON_GO = {"stores": ["file:///"], "replication": 1}
USERS = [f"user-{number}" for number in range(20)]
# The consumers create the other shard's log themselves.
RECOVERY_LOG = """
name: recovery/on-go/on-go-000
replication: 1
labels: [{{name: content-type, value: application/x-gazette-recoverylog}}]
fragment: {{length: 1024, compression_codec: SNAPPY, stores: ["{store}"], refresh_interval: 1s}}
"""


class Totals(gazette.Application):
    name = "on-go"
    clicks = gazette.Topic("clicks", Click, partitions=2, key="user", **ON_GO)
    totals = gazette.Topic("totals", Total, key="user", **ON_GO)
    sources = (clicks,)
    outputs = (totals,)
    standbys = 1

    def open_store(self, shard):
        return RocksDBStore(shard)

    def consume(self, txn, click):
        txn.store[click.user] = total = txn.store.get(click.user, 0) + click.n
        txn.publish(self.totals, Total(click.user, total))

    def owner_key(self, key):
        return key

    @gazette.query
    def everything(self, store) -> dict[str, int]:
        return dict(store.scan(prefix=""))


class Deployment:
    def __init__(self, etcd, root, stack, log_store):
        self.etcd, self.root, self._stack = etcd, root, stack
        self.broker = stack.enter_context(GoBroker(etcd, root, prefix=fresh_prefix()))
        self.journals = Gazctl(root, "journals", f"--broker.address={self.broker.endpoint}")
        self.journals("apply", input=RECOVERY_LOG.format(store=log_store))
        self.sent = Counter()
        self.consumers = []

    def add_consumer(self):
        reference, name = f"{__name__}:Totals", f"consumer-{len(self.consumers)}"
        consumer = ConsumerProcess(reference, self.broker.endpoint, self.etcd, self.root, name)
        self.consumers.append(self._stack.enter_context(consumer).wait_ready())

    @property
    def shards(self):
        addresses = {"broker": self.broker.endpoint, "consumer": self.consumers[-1].address}
        return Gazctl(self.root, "shards", *(f"--{k}.address={v}" for k, v in addresses.items()))

    def wait_for_replicas(self, *codes):
        def settled():
            listed = self.shards.listed()
            found = [sorted(status["code"] for status in each["status"]) for each in listed]
            return found == [list(codes)] * 2 and listed

        return wait_until(settled, f"every shard to have {codes}")

    def assert_counts_more_clicks(self):
        with gazette.Client(self.broker.endpoint, consumer=self.consumers[-1].address) as client:
            position = client.publish(Totals.clicks, [Click(user) for user in USERS * 10])
            self.sent.update(USERS * 10)
            shards = client.query(Totals.everything, after=position)
            assert sum(map(Counter, shards), Counter()) == self.sent
            wait_until(lambda: len(list(client.read(Totals.totals))) >= self.sent.total())
            assert_each_total_once(client.read(Totals.totals), self.sent)


@pytest.fixture(scope="module")
def deployment(etcd, tmp_path_factory, s3_server):
    """One log is on S3, since Go's gazctl cannot delete from a folder."""
    with contextlib.ExitStack() as stack:
        deployment = Deployment(
            etcd, tmp_path_factory.mktemp("deployment"), stack, s3_server.store_url()
        )
        deployment.add_consumer()
        deployment.add_consumer()
        deployment.wait_for_replicas("PRIMARY", "STANDBY")
        deployment.assert_counts_more_clicks()
        yield deployment


def test_a_killed_consumer_is_replaced_and_every_click_counts_once(deployment):
    deployment.consumers[-2].kill()
    deployment.assert_counts_more_clicks()
    deployment.add_consumer()
    deployment.wait_for_replicas("PRIMARY", "STANDBY")
    deployment.assert_counts_more_clicks()


def test_gazctl_lists_shards_with_their_lag(deployment):
    table = deployment.shards("list", "-l", "id=on-go-001", "--primary", "--replicas", "--lag")
    assert b"on-go-001" in table and b"on-go-000" not in table
    assert b":PRIMARY" in table and b"clicks/part-001:0" in table


def test_gazctl_edits_shards(deployment):
    def set_standbys(count):
        specs = yaml.safe_load(deployment.shards("list", "-o", "yaml"))
        specs["common"]["hot_standbys"] = count
        deployment.shards("apply", input=yaml.safe_dump(specs))

    set_standbys(0)
    deployment.wait_for_replicas("PRIMARY")
    set_standbys(1)
    deployment.wait_for_replicas("PRIMARY", "STANDBY")
    deployment.assert_counts_more_clicks()


def test_gazctl_unassigns_a_shard_and_its_standby_takes_over(deployment):
    def primary():
        route = deployment.shards.listed("-l", "id=on-go-000")[0]["route"]
        return route["members"][route["primary"]]["suffix"] if route["primary"] >= 0 else None

    deployment.wait_for_replicas("PRIMARY", "STANDBY")
    before = primary()
    deployment.shards("unassign", "-l", "id=on-go-000", "--failed")
    assert primary() == before
    deployment.shards("unassign", "-l", "id=on-go-000")
    wait_until(lambda: primary() not in (None, before), "another primary")
    deployment.assert_counts_more_clicks()


def test_gazctl_prunes_logs_and_a_new_consumer_recovers_from_what_is_left(deployment):
    def fragments():
        return deployment.journals.fragments("recovery/on-go/on-go-000")

    def stored():
        return {each["end"] for each in fragments() if each.get("backing_store")}

    def pruned():
        deployment.shards("unassign", "-l", "id=on-go-000")  # A hand-off renews the hints.
        deployment.assert_counts_more_clicks()
        # Go's gazctl gives up on meeting a dead fragment that is not listed as stored yet.
        wait_until(lambda: stored() >= {each["end"] for each in fragments()[:-1]}, "the uploads")
        deployment.shards("prune", "-l", "id=on-go-000")
        return before - stored()

    before = wait_until(stored, "fragments in the store")
    wait_until(pruned, "fragments to be pruned")
    for consumer in deployment.consumers:
        consumer.kill()
    deployment.add_consumer()
    deployment.assert_counts_more_clicks()
    deployment.add_consumer()


def test_gazctl_lists_and_edits_split_shards(deployment):
    """The last test, as shards cannot be joined."""
    command = [sys.executable, "-m", "gazette.cli.gazctl", "shards", "split", "-l", "id=on-go-001"]
    subprocess.run([*command, f"--consumer.address={deployment.consumers[-1].address}"], check=True)
    deployment.assert_counts_more_clicks()
    table = deployment.shards("list", "-L", LABEL, "--primary", "--lag")
    assert b"on-go-001.80000000" in table and b"80000000-ffffffff" in table
    specs = yaml.safe_load(deployment.shards("list", "-o", "yaml"))
    specs["common"]["hot_standbys"] = 0
    deployment.shards("apply", input=yaml.safe_dump(specs))
    deployment.assert_counts_more_clicks()
