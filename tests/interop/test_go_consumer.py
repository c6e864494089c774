"""Go's consumers on our brokers: their recovery log, its fence, and their transactions."""

import contextlib
import itertools
import json
import subprocess
import threading
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

import pytest

import gazette
from gazette.protocol.labels import JSON_LINES, RECOVERY_LOG
from tests.consumer.txn import late_copies
from tests.interop.go import Gazctl, GoConsumer, OurBroker, program
from tests.support.brokers import fresh_prefix
from tests.support.waiting import wait_until

EVENTS = gazette.Topic("events", dict)
TOTALS = gazette.Topic("totals", dict)
JOURNAL = """
name: {}
replication: 2
labels: [{{name: content-type, value: {}}}]
fragment: {{length: 65536, compression_codec: SNAPPY, stores: ["file:///"], refresh_interval: 1s}}
"""
SHARD = """
shards:
- id: count-000
  sources: [{{journal: events/part-000}}]
  recovery_log_prefix: logs
  hint_prefix: {}/hints
  max_txn_duration: 1s
  hot_standbys: 1
"""


class Deployment:
    def __init__(self, etcd, root, stack, store):
        self.etcd, self.root, self._stack, self._store = etcd, root, stack, store
        cluster, self._group = fresh_prefix(), fresh_prefix()
        self.brokers = [OurBroker(etcd, root, prefix=cluster, zone=zone) for zone in "abc"]
        for broker in self.brokers:
            stack.enter_context(broker)
        self.journals = Gazctl(root, "journals", f"--broker.address={self.brokers[0].endpoint}")
        self.journals("apply", input=JOURNAL.format("events/part-000", JSON_LINES))
        self.journals("apply", input=JOURNAL.format("totals/part-000", JSON_LINES))
        self.journals("apply", input=JOURNAL.format("logs/count-000", RECOVERY_LOG))
        self.client = stack.enter_context(gazette.Client(self.brokers[0].endpoint))
        self.sent = Counter()

    def add_consumer(self):
        flags = f"--count.store={self._store}", "--count.output=totals/part-000", "--etcd.lease=5s"
        broker = self.brokers[0].endpoint
        consumer = GoConsumer(self.etcd, broker, self.root, *flags, prefix=self._group)
        self._stack.enter_context(consumer)
        addresses = f"--broker.address={broker}", f"--consumer.address={consumer.endpoint}"
        self.shards = Gazctl(self.root, "shards", *addresses)
        return consumer

    def create_shard(self):
        self.shards("apply", input=SHARD.format(self._group))

    def wait_for_standby(self):
        def codes():
            return sorted(status["code"] for status in self.shards.listed()[0]["status"])

        wait_until(lambda: codes() == ["PRIMARY", "STANDBY"], "a hot standby")

    @contextlib.contextmanager
    def traffic(self):
        def publish():
            for turn in itertools.count():
                events = [{"key": f"key-{(turn + n) % 37}", "n": 1} for n in range(20)]
                self.client.publish(EVENTS, events)
                self.sent.update(event["key"] for event in events)
                if ended.wait(0.02):
                    return

        ended = threading.Event()
        with ThreadPoolExecutor(1) as pool:
            publishing = pool.submit(publish)
            try:
                yield
            finally:
                ended.set()
            publishing.result()

    def wait_for_progress(self, consumer):
        before = sum(wait_until(consumer.counts, f"{consumer.id} to be primary").values())
        wait_until(lambda: sum(consumer.counts().values()) > before + 500, "more to be counted")

    def totals(self):
        found = defaultdict(list)
        for output in self.client.read(TOTALS):
            found[output["key"]].append(output["total"])
        return found


@pytest.fixture(params=["json", "rocksdb"])
def deployment(request, etcd, tmp_path):
    try:
        stores = json.loads(subprocess.check_output([program("bench-driver"), "stores"]))["stores"]
    except FileNotFoundError:
        pytest.skip("GO_GAZETTE_BIN holds no bench-driver")
    if request.param not in stores:
        pytest.skip(f"bench-driver has no {request.param} store")
    with contextlib.ExitStack() as stack:
        yield Deployment(etcd, tmp_path, stack, request.param)


def test_each_message_counts_once_through_a_kill_a_freeze_and_the_loss_of_a_broker(deployment):
    first = deployment.add_consumer()
    deployment.create_shard()
    with deployment.traffic():
        deployment.wait_for_progress(first)
        second = deployment.add_consumer()
        deployment.wait_for_standby()
        first.kill()
        deployment.wait_for_progress(second)

        third = deployment.add_consumer()
        deployment.wait_for_standby()
        second.freeze()
        deployment.wait_for_progress(third)
        second.resume()  # It may still believe that it is primary.

        [log] = deployment.journals.listed("-l", "name=logs/count-000")
        holders = set(log["route"]["endpoints"])
        next(broker for broker in deployment.brokers[1:] if broker.endpoint in holders).kill()
        deployment.wait_for_progress(third)

    sent = deployment.sent
    wait_until(lambda: sum(map(len, deployment.totals().values())) >= sent.total(), "every total")
    assert deployment.totals() == {key: list(range(1, n + 1)) for key, n in sent.items()}
    assert third.counts() == sent


def test_late_copies_of_our_shards_appends_change_nothing_for_gos_reader(deployment, tmp_path):
    network = late_copies.run(tmp_path, [5, 4], unanswered={2, 3, 6, 16})
    content = network.content(network.places())
    deployment.journals("append", "-l", "name=events/part-000", "--framing=none", input=content)
    deployment.client.publish(EVENTS, {"key": "end", "n": 1})
    consumer = deployment.add_consumer()
    deployment.create_shard()

    wait_until(lambda: "end" in (consumer.counts() or {}), "the last event")
    assert consumer.counts() == {"all": sum(range(1, 19)), "end": 1}
