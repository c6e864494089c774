"""A FileSource in two processes, whose primary is killed or frozen inside a file.

For a longer run, set CONNECTOR_FAULTS to the number of faults.
"""

import contextlib
import itertools
import os

import gazette
from tests.connectors.fakes import orders_topic
from tests.support.consumers import ROOT, ConsumerProcess
from tests.support.dev import DevProcess
from tests.support.waiting import wait_until

FAULTS = int(os.environ.get("CONNECTOR_FAULTS", 2))
RECORDS = 20_000

APP = """
import time
from datetime import timedelta
from gazette.connectors import FileSource
from gazette.ingest import streams
from tests.connectors.fakes import orders_topic

streams.BLOCK_BYTES = 4096

class Slow(FileSource):
    def poll(self, cursor):
        time.sleep(0.01)
        return super().poll(cursor)

files = Slow("files", into=orders_topic(), path="inbox", settle=timedelta(0))
"""


def test_each_record_comes_once_and_in_order(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    (tmp_path / "app.py").write_text(APP)
    (inbox := tmp_path / "inbox").mkdir()
    names, seen = (f"process-{n}" for n in itertools.count()), []
    with contextlib.ExitStack() as stack:
        dev = stack.enter_context(DevProcess(tmp_path / "dev"))
        client = stack.enter_context(gazette.Client(dev.broker))

        def start():
            places = dev.broker, dev.etcd, tmp_path, next(names)
            process = ConsumerProcess("app:files", *places, "--etcd.lease=3s", cwd=tmp_path)
            return stack.enter_context(process)

        def has_read(count):
            seen[:] = client.read(orders_topic())
            return len(seen) >= count

        def standby_and_primary():
            [shard] = processes[0].wait_ready().wait_settled(2)
            by_role = {shard["replicas"].get(each.name): each for each in processes}
            return None not in by_role and (by_role["STANDBY"], by_role["PRIMARY"])

        processes = [start(), start()]
        for fault in range(FAULTS):
            standby, primary = wait_until(standby_and_primary)
            ids = range(fault * RECORDS, (fault + 1) * RECORDS)
            (inbox / ".new").write_text("id,user\n" + "".join(f"{n},user-{n % 7}\n" for n in ids))
            (inbox / ".new").rename(inbox / f"{FAULTS - fault}.csv")
            wait_until(lambda: has_read(ids.start + 1))  # noqa: B023
            if fault % 2:
                primary.freeze()
                wait_until(lambda: has_read(ids.stop))  # noqa: B023
                primary.resume()
                processes[:] = standby, primary
            else:
                primary.kill()
                processes[:] = standby, start()
        wait_until(standby_and_primary)
        wait_until(lambda: has_read(FAULTS * RECORDS))
    for user in range(7):
        found = [order.id for order in seen if order.user == f"user-{user}"]
        assert found == list(range(user, FAULTS * RECORDS, 7))
