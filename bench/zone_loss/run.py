"""Four brokers in two zones take appends to eight journals. One zone's brokers are lost.

The clock stops when the last journal takes an append again. Every byte is then read back.
"""

import asyncio
import contextlib
import os
import time
import zlib
from collections.abc import Callable, Sequence
from functools import partial

from bench import brokers, go, harness, losses, report
from bench.losses import Loss
from gazette.errors import Unavailable
from gazette.journal.client import JournalClient
from gazette.protocol import broker_pb2 as pb

JOURNALS = [f"bench/journal-{number}" for number in range(8)]
_BLOCK_BYTES = 1_000_000
_GO_FROZEN_SECONDS = 45  # Its survivors may go on waiting for a frozen peer after its lease.


def main(repeats: int) -> None:
    def systems(loss: Loss, blocks: int) -> dict[str, Callable[[], float]]:
        return {name: partial(_outage, name, loss, blocks) for name in (report.OURS, go.NAME)}

    blocks = harness.scaled(1000 // len(JOURNALS))
    losses.record(
        "Half the brokers of 8 journals with 1 GB",
        report.in_turn(repeats, systems(Loss.KILLED, blocks)),
        report.in_turn(repeats, systems(Loss.STOPPED, blocks)),
        losses.all_at_once(repeats, systems(Loss.FROZEN, 0)),
        "Until every journal has acknowledged an append. Default leases: 20 s on both sides.",
    )


def _outage(system: str, loss: Loss, blocks: int) -> float:
    with brokers.site() as site, contextlib.ExitStack() as stack:
        broker = partial(go.broker, site) if system == go.NAME else site.broker
        # The zone that is lost starts first, and so leads the allocation.
        served = [stack.enter_context(broker(f"--broker.zone={zone}")) for zone in "aabb"]
        for each in served:
            stack.callback(each.process.kill)  # Nobody needs what a graceful exit would persist.
        run = write_through(system, loss, served, blocks)
        if system != go.NAME or loss is not Loss.FROZEN:
            return asyncio.run(run)
        try:
            return asyncio.run(asyncio.wait_for(run, _GO_FROZEN_SECONDS))
        except TimeoutError:
            raise harness.Absent(
                f"it had not recovered {_GO_FROZEN_SECONDS} s into the run"
            ) from None


async def write_through(
    system: str,
    loss: Loss,
    served: Sequence[harness.Served],
    blocks: int,
    lost: int = 2,
    replication: int = 2,
) -> float:
    """The longest outage when the first one or two of the brokers are lost."""
    # Our client's own retries count against our brokers. Go's get prompt ones. A call to a frozen
    # one would hang, so those are cut short, and always go through a survivor.
    address, attempt_seconds = served[2].address, None
    if system == go.NAME and loss is Loss.FROZEN:
        client, attempt_seconds = JournalClient(address, patience=0, max_routes=0), 1
    else:
        client = JournalClient(address, patience=0 if system == go.NAME else 60)
    async with client, JournalClient(client.address, patience=60) as patient:
        await patient.apply([brokers.creation(name, replication) for name in JOURNALS])
        writers = [_Writer(client, name, attempt_seconds) for name in JOURNALS]
        await asyncio.gather(*(writer.fill(blocks) for writer in writers))
        async with asyncio.TaskGroup() as tasks:
            trickles = [tasks.create_task(writer.trickle()) for writer in writers]
            outage = await losses.inflict(loss, served[:lost], [each.timeline for each in writers])
            for trickle in trickles:
                trickle.cancel()
        async with asyncio.timeout(300):
            for writer in writers:
                await writer.check(patient)
    return outage


class _Writer:
    def __init__(self, client: JournalClient, journal: str, attempt_seconds: float | None) -> None:
        self._client = client
        self._attempt_seconds = attempt_seconds
        self._journal = journal
        self._acknowledged: list[tuple[pb.Fragment, int]] = []  # With the content's checksum.
        self.timeline = losses.Timeline()

    async def fill(self, blocks: int) -> None:
        for _ in range(blocks):
            await self._append(os.urandom(_BLOCK_BYTES))

    async def trickle(self) -> None:
        while True:
            self.timeline.begun.append(time.monotonic())
            await self._append(b"%099d\n" % len(self.timeline.begun))
            self.timeline.committed.append(time.monotonic())
            await asyncio.sleep(2 * losses.TICK_SECONDS)

    async def check(self, client: JournalClient) -> None:
        content, end = bytearray(), self._acknowledged[-1][0].end
        async for chunk in client.read(self._journal, block=True, end_offset=end):
            content += chunk.data
        view = memoryview(content)
        if any(zlib.crc32(view[at.begin : at.end]) != crc for at, crc in self._acknowledged):
            raise harness.WrongResult(f"journal {self._journal} lost an acknowledged append")

    async def _append(self, content: bytes) -> None:
        async with asyncio.timeout(300):
            while True:
                with contextlib.suppress(Unavailable, TimeoutError):
                    async with asyncio.timeout(self._attempt_seconds):
                        commit = (await self._client.append(self._journal, content)).commit
                    return self._acknowledged.append((commit, zlib.crc32(content)))
                await asyncio.sleep(0.1)
