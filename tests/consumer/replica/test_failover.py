"""Real processes lose their shards in mid-stream. State and outputs must stay exact."""

import contextlib
import threading
from collections import Counter

import psutil

import gazette
from tests.support import apps
from tests.support.apps import Click
from tests.support.consumers import ConsumerProcess, assert_each_total_once, shards_at
from tests.support.ports import free_port, is_free
from tests.support.waiting import wait_until

USERS = [f"user-{n}" for n in range(40)]


class Traffic:
    """Publishes clicks without pause, so that a fault always lands inside a transaction."""

    def __init__(self, dev, application):
        self._dev, self._application = dev, application
        self.sent = Counter()
        self.position = None
        self._error = None
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._publish)

    def __enter__(self):
        self._thread.start()
        wait_until(lambda: self.position or self._error, "the first clicks")
        return self

    def __exit__(self, *_):
        self._done.set()
        self._thread.join()
        assert self._error is None

    def _publish(self):
        try:
            with gazette.Client(self._dev.broker) as client:
                for _ in range(20_000):
                    position = client.publish(self._application.clicks, map(Click, USERS))
                    self.sent.update(USERS)
                    self.position = position
                    if self._done.is_set():
                        return
        except Exception as error:
            self._error = error

    def wait_counted_by(self, consumer):
        """Until every shard has committed clicks that were sent after this call began."""
        earlier = self.position
        wait_until(lambda: self.position != earlier, "more clicks")
        with gazette.Client(self._dev.broker, consumer=consumer.address) as client:
            client.query(self._application.everything, after=self.position)

    def assert_exact_at(self, consumer):
        with gazette.Client(self._dev.broker, consumer=consumer.address) as client:
            shards = client.query(self._application.everything, after=self.position)
            assert sum(map(Counter, shards), Counter()) == self.sent
            totals = self._application.totals
            wait_until(lambda: len(list(client.read(totals))) >= self.sent.total(), "the outputs")
            assert_each_total_once(client.read(totals), self.sent)


@contextlib.contextmanager
def two_consumers(dev, tmp_path, application, *flags):
    """Yields the primary of the first shard, and then its standby."""
    reference = f"tests.support.apps:{application}"
    with (
        ConsumerProcess(reference, dev.broker, dev.etcd, tmp_path, "left", *flags) as left,
        ConsumerProcess(reference, dev.broker, dev.etcd, tmp_path, "right", *flags) as right,
    ):
        left.wait_ready()
        first = right.wait_ready().wait_settled(2)[0]
        yield (left, right) if first["primary"] == "left" else (right, left)


def test_killed_primary_is_replaced_and_nothing_is_lost_or_doubled(dev, tmp_path):
    with two_consumers(dev, tmp_path, "Killed", "--etcd.lease=10m") as (primary, standby):
        with Traffic(dev, apps.Killed) as traffic:
            traffic.wait_counted_by(primary)
            primary.freeze()  # Or it would start another keeper.
            for keeper in psutil.Process(primary.process.pid).children():
                keeper.kill()  # So only the standby can end the lease.
            primary.kill()
            traffic.wait_counted_by(standby)
        traffic.assert_exact_at(standby)


def test_primary_frozen_past_its_lease_commits_nothing_when_it_resumes(dev, tmp_path):
    with two_consumers(dev, tmp_path, "Frozen", "--etcd.lease=3s") as (primary, standby):
        with Traffic(dev, apps.Frozen) as traffic:
            traffic.wait_counted_by(primary)
            primary.freeze()
            traffic.wait_counted_by(standby)
            assert standby.shards()[0]["primary"] == standby.name
            primary.resume()
            standby.wait_settled(2)
            traffic.wait_counted_by(standby)
            # The log must also be sound for the one that wrote to it while deposed.
            standby.kill()
            traffic.wait_counted_by(primary)
        traffic.assert_exact_at(primary)


def test_terminated_primary_hands_over_and_exits_cleanly(dev, tmp_path):
    with two_consumers(dev, tmp_path, "Stopped") as (primary, standby):
        with Traffic(dev, apps.Stopped) as traffic:
            traffic.wait_counted_by(primary)
            primary.process.terminate()
            assert primary.process.wait(60) == 0
            traffic.wait_counted_by(standby)
        traffic.assert_exact_at(standby)
        standby.process.terminate()
        assert standby.process.wait(60) == 0
    assert not list(tmp_path.glob("gazette-consumer-*"))


def test_workers_are_separate_members_on_consecutive_ports(dev, tmp_path):
    port = free_port(2)
    reference = "tests.support.apps:Workers"
    with ConsumerProcess(
        reference, dev.broker, dev.etcd, tmp_path, "pool", "--workers=2", port=port
    ) as pool:
        shards = pool.wait_ready().wait_settled(2)
        assert set(shards[0]["replicas"]) == {"pool-0", "pool-1"}
        assert len(shards_at(f"http://127.0.0.1:{port + 1}")) == 2
        pool.process.terminate()
        assert pool.process.wait(60) == 0
    assert is_free(port) and is_free(port + 1)
