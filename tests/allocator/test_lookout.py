"""What the keeper does to a worker that hangs."""

import asyncio
import subprocess
import sys

import msgspec

from gazette.allocator.lookout import Lookout
from gazette.allocator.whereabouts import EXPENDABLE_FILE, Cause, Page, Place, Sighting
from gazette.etcd.client import EtcdClient
from tests.support.waiting import eventually


async def test_a_hung_worker_is_reported_but_killed_only_if_it_is_expendable(endpoint, tmp_path):
    page = Page(tmp_path, "term")
    async with EtcdClient([endpoint]) as etcd:
        with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as worker:
            looking = asyncio.create_task(
                Lookout(etcd, worker.pid, tmp_path, 0.01, lambda: 0.0).run()
            )
            try:
                # The second report comes after the first look has had its chance to kill.
                for key in ("/lookout/first", "/lookout/second"):
                    page.write(Sighting(key, "term", 1, place=Place("hook", "begin")))
                    found = await eventually(lambda key=key: etcd.get(key))
                    assert msgspec.json.decode(found.value, type=Sighting).cause == Cause.HANG
                assert worker.poll() is None

                (tmp_path / EXPENDABLE_FILE).touch()
                assert await eventually(worker.poll) == -9
            finally:
                looking.cancel()
                worker.kill()
