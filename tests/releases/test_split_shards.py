"""What etcd keeps of splits: it still opens, and it keeps the first release out."""

import os
import subprocess
import sys

import gazette
from gazette.allocator.view import ClusterView
from gazette.consumer.replica.hints import StoredHints
from gazette.consumer.setup.ranges import RangeRecord, family_of, range_record
from gazette.consumer.setup.scheme import ShardScheme
from gazette.consumer.setup.specs import default_spec, with_range
from gazette.consumer.splitting.requests import Attempt, Wish, pending
from gazette.etcd.client import EtcdClient
from gazette.etcd.embedded.server import EmbeddedEtcd
from gazette.message.ranges import WHOLE
from tests.releases.test_upgrade import release  # noqa: F401 (a fixture)
from tests.support.apps import Click, counter
from tests.support.consumers import ROOT, ConsumerProcess, assert_each_total_once
from tests.support.dev import DevProcess
from tests.support.waiting import DEADLINE, wait_until

USERS = [f"user-{n}" for n in range(16)]
APPLICATION = """
from tests.support.apps import counter
Counter = counter("mixed")
Counter.owner_key = lambda self, key: key
"""
Counter = counter("mixed")


def test_its_state_is_split_once_it_has_left_and_it_cannot_come_back(release, tmp_path):  # noqa: F811
    def consumer(name, *folders):
        under = ["env", f"PYTHONPATH={os.pathsep.join(map(str, [*folders, ROOT]))}"]
        place = dev.broker, dev.etcd, tmp_path, name
        return ConsumerProcess("app:Counter", *place, cwd=tmp_path, under=under)

    def split(through):
        command = [sys.executable, "-m", "gazette.cli.gazctl", "shards", "split", "-l", "id"]
        command.append(f"--consumer.address={through.address}")
        return subprocess.run(command, capture_output=True, text=True, cwd=ROOT)

    def count(through, expected):
        with gazette.Client(dev.broker, consumer=through.address) as client:
            position = client.publish(Counter.clicks, [Click(user) for user in USERS])
            answers = client.query(Counter.everything, after=position)
            found = sorted(entry for answer in answers for entry in answer.items())
            assert found == sorted((user, expected) for user in USERS)
            return len(answers)

    def stop(process):
        process.process.terminate()
        assert process.process.wait(DEADLINE) == 0

    (tmp_path / "app.py").write_text(APPLICATION)
    with DevProcess(tmp_path / "dev") as dev, consumer("first", release) as old:
        count(old.wait_ready(), 1)
        assert "of an older release" in split(old).stderr
        with consumer("newer") as new:
            assert "the release on first cannot run split" in split(new.wait_ready()).stderr
            stop(old)
            assert split(new).returncode == 0
            assert count(new, 2) == 2

        with consumer("back", release) as back, gazette.Client(dev.broker) as client:
            client.publish(Counter.clicks, [Click(user) for user in USERS])
            back.wait_ready()
            wait_until(lambda: [s["replicas"] for s in back.shards()] == [{"back": "FAILED"}] * 2)
            assert all("upgrade Gazette" in shard["errors"][0] for shard in back.shards())

        with consumer("again") as again, gazette.Client(dev.broker) as client:
            again.wait_ready().wait_settled(1)
            assert count(again, 4) == 2
            wait_until(lambda: len(list(client.read(Counter.totals))) >= 4 * len(USERS))
            assert_each_total_once(client.read(Counter.totals), dict.fromkeys(USERS, 4))


VERSION_1 = {
    "/app/ranges-v1/app-000": b'{"keys":"00000000-7fffffff"}',
    "/app/ranges-v1/app-000.80000000": b'{"keys":"80000000-ffffffff","mark":7,"offset":15}',
    "/app/splits-v1/app-000": b'{"keys":"00000000-7fffffff","attempt":{"mark":9,"zone":"east",'
    b'"suffix":"node","joined":4},"is_warm":true}',
    "/gazette/hints/app/app-000.primary": b'{"log":"recovery/app/app-000 (key-range-v1: the shard '
    b'is split, so upgrade Gazette on this consumer)","live_nodes":null,"properties":null}',
}


async def test_version_1_of_the_keys_of_a_split_opens(tmp_path):
    await (server := EmbeddedEtcd(tmp_path / "etcd.db")).start()
    try:
        async with EtcdClient([server.endpoint]) as etcd:
            for key, value in VERSION_1.items():
                await etcd.put(key, value)
            await (view := ClusterView(etcd, "/app", ShardScheme())).load()
            lower, upper = WHOLE.parts(2)
            spec = with_range("app", default_spec("app", "app-000", {}, 0), "app-000", lower)
            assert (await StoredHints(etcd, spec).best()).log == "recovery/app/app-000"
    finally:
        await server.stop()
    assert family_of(view, "app-000") == {"app-000": lower, "app-000.80000000": upper}
    assert range_record(view, "app-000.80000000") == RangeRecord(str(upper), 7, 15)
    wish = Wish(str(lower), Attempt(9, "east", "node", 4), is_warm=True)
    assert pending(view, "app-000").wish == wish
