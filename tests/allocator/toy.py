"""The least that an application of the allocator needs. Run as a module, it is one member."""

import asyncio
import contextlib
import ctypes
import signal
import sys

from gazette.allocator.membership import Membership
from gazette.allocator.view import ClusterView
from gazette.errors import InvalidInput, Unavailable
from gazette.etcd.client import EtcdClient
from gazette.etcd.operations import ModRevisionIs, Put
from gazette.protocol import broker_pb2 as pb

READY = b"ready"


class ToyScheme:
    """An item's spec is its replication. A replica is consistent once it says that it is ready."""

    def decode_item(self, id, raw):
        if not raw.isdigit():
            raise InvalidInput("not a number")
        return int(raw)

    def decode_assignment(self, raw):
        if raw not in (b"", READY):
            raise InvalidInput("not a status")
        return raw

    def decode_member(self, raw):
        spec = pb.BrokerSpec.FromString(raw)
        return spec.process_spec, spec.journal_limit, spec.exiting

    def encode_member(self, process, limit, exiting):
        spec = pb.BrokerSpec(process_spec=process, journal_limit=limit, exiting=exiting)
        return spec.SerializeToString()

    def replication(self, spec):
        return spec

    def is_consistent(self, assignment, all_of_item):
        return assignment.value == READY


def process(zone, suffix, url=None):
    """Without a URL, it has no port that a witness could dial."""
    return pb.ProcessSpec(id={"zone": zone, "suffix": suffix}, endpoint=url or f"unix:///{suffix}")


class ToyMember:
    def __init__(self, endpoint, root, name, *, lease=30, ready=True, url=None, **options):
        self.id = (f"zone-{name}", name)
        self.view = ClusterView(EtcdClient([endpoint]), root, ToyScheme())
        options = {"keeper_process": False} | options
        self.membership = Membership(self.view, process(*self.id, url), 100, lease, **options)
        self.ready = ready

    @contextlib.asynccontextmanager
    async def running(self):
        async with self.view.etcd, asyncio.TaskGroup() as group:
            await self.view.load()
            helpers = [group.create_task(c) for c in (self.view.watch(), self._report_ready())]
            self.run = group.create_task(self.membership.run())
            yield self
            for task in (self.run, *helpers):
                task.cancel()

    def slots(self):
        return {item: a.slot for item, a in self.membership.local_assignments().items()}

    async def _report_ready(self):
        while True:
            await asyncio.sleep(0.02)
            new = [a for a in self.membership.local_assignments().values() if not a.value][:100]
            if self.ready and new:
                checks = [ModRevisionIs(a.key, a.mod_revision) for a in new]
                with contextlib.suppress(Unavailable):
                    await self.view.etcd.txn(checks, [Put(a.key, READY, a.lease) for a in new])


async def main(endpoint, root, name, lease, url=None):
    """For each line of input, hold the GIL for that many seconds, then print what is held."""
    member = ToyMember(endpoint, root, name, lease=float(lease), url=url, keeper_process=True)
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, member.membership.exit)
    async with member.running():
        while line := await asyncio.to_thread(sys.stdin.readline):
            await member.membership.joined()
            ctypes.PyDLL(None).sleep(int(line))
            print(len(member.slots()), flush=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
