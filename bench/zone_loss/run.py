"""Four brokers in two zones take appends to eight journals. One zone's brokers are killed."""

import asyncio
import contextlib
import itertools
import signal
import time
from collections.abc import Sequence
from enum import Enum

import psutil

from bench import brokers, harness
from gazette.journal.client import JournalClient
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.broker_pb2_grpc import JournalStub
from gazette.rpc.channels import open_channel

LEASE_SECONDS = 5
JOURNALS = [f"bench/journal-{number}" for number in range(8)]


class Loss(Enum):
    PROCESS = "brokers killed"
    MACHINE = "lease keepers killed too"
    SILENCE = "frozen, connections left open"


def main(repeats: int) -> None:
    print(
        f"Seconds from the loss until every journal takes appends; a lease of {LEASE_SECONDS} s;"
        f" median (range) of {repeats}"
    )
    for loss in Loss:
        seconds = [_lose_zone(loss) for _ in range(repeats)]
        print(f"{loss.value:32}{harness.spread(seconds, '.2f')}", flush=True)


def _lose_zone(loss: Loss) -> float:
    with brokers.site() as site, contextlib.ExitStack() as stack:
        # The zone that is lost starts first, and so leads the allocation.
        flags = [(f"--broker.zone={zone}", f"--etcd.lease={LEASE_SECONDS}s") for zone in "aabb"]
        served = [stack.enter_context(site.broker(*each)) for each in flags]
        for doomed in served[:2]:
            stack.callback(doomed.process.kill)
        return asyncio.run(_write_through(served[:2], served[2].address, loss))


async def _write_through(doomed: Sequence[harness.Served], address: str, loss: Loss) -> float:
    killed = asyncio.Event()

    async def write(journal: str) -> float:
        """Returns when an append that began after the kill was acknowledged."""
        for number in itertools.count():
            is_after_kill, line = killed.is_set(), b"%0100d\n" % number
            acknowledged[journal].append(((await client.append(journal, line)).commit, line))
            if is_after_kill:
                break
            await asyncio.sleep(0.01)
        return time.monotonic()

    acknowledged: dict[str, list[tuple[pb.Fragment, bytes]]] = {name: [] for name in JOURNALS}
    async with JournalClient(address, patience=60) as client, asyncio.TaskGroup() as tasks:
        await client.apply([brokers.creation(name, 2) for name in JOURNALS])
        writers = [tasks.create_task(write(name)) for name in JOURNALS]
        while min(map(len, acknowledged.values())) < 100:
            await asyncio.sleep(0.05)
        killed_at = _kill(doomed, loss)
        killed.set()
    await _verify(address, acknowledged)
    return max(writer.result() for writer in writers) - killed_at


def _kill(doomed: Sequence[harness.Served], loss: Loss) -> float:
    keepers = [child for each in doomed for child in psutil.Process(each.process.pid).children()]
    killed_at = time.monotonic()
    for broker in doomed:
        broker.process.send_signal(signal.SIGSTOP)  # So that it starts no other keeper.
    for keeper in keepers if loss is Loss.MACHINE else ():
        keeper.kill()
    for broker in () if loss is Loss.SILENCE else doomed:
        broker.process.kill()
    return killed_at


async def _verify(address: str, acknowledged: dict[str, list[tuple[pb.Fragment, bytes]]]) -> None:
    async with open_channel(address) as channel, asyncio.timeout(60):
        for journal, lines in acknowledged.items():
            request = pb.ReadRequest(journal=journal, block=True, end_offset=lines[-1][0].end)
            content = b"".join([each.content async for each in JournalStub(channel).Read(request)])
            if any(content[commit.begin : commit.end] != line for commit, line in lines):
                raise harness.WrongResult(f"journal {journal} lost an acknowledged append")
