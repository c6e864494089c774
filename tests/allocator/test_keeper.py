"""Members that are processes of their own, each with a keeper."""

import asyncio
import contextlib
import os
import signal
import sys
from pathlib import Path

import psutil

from gazette.allocator.keeper import Keeper, Orders
from gazette.rpc.security import Security
from tests.allocator.toy import ToyMember
from tests.support.waiting import eventually

WORKER = ("zone-w", "w")


@contextlib.asynccontextmanager
async def worker(endpoint, view, lease, *url):
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "tests.allocator.toy", endpoint, view.root, "w", str(lease)),
        *url,
        cwd=Path(__file__).parents[2],
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        start_new_session=True,
    )
    try:
        await eventually(
            lambda: [a.value for a in view.assigned_to(*WORKER).values()] == [b"ready"] * 4
        )
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.wait()


async def connected_keeper(process):
    def find():
        children = psutil.Process(process.pid).children()
        return next((child for child in children if child.net_connections("tcp")), None)

    return await eventually(find, "the keeper to connect")


async def assignments_after_holding_the_gil(process, seconds):
    process.stdin.write(b"%d\n" % seconds)
    return int(await process.stdout.readline())


def has_ended(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


async def test_a_killed_worker_is_replaced_without_waiting_for_its_lease(endpoint, view):
    async with worker(endpoint, view, lease=600) as process:
        keeper = await connected_keeper(process)
        keeper.send_signal(signal.SIGINT)
        keeper.send_signal(signal.SIGTERM)
        async with ToyMember(endpoint, view.root, "b").running() as b:
            await eventually(lambda: len(b.slots()) == 4)
            os.killpg(process.pid, signal.SIGKILL)
            await eventually(lambda: b.slots() == dict.fromkeys("wxyz", 0))
        await eventually(lambda: has_ended(keeper))


async def test_a_held_gil_keeps_the_lease_but_a_frozen_worker_loses_it(endpoint, view):
    async with worker(endpoint, view, lease=3) as process:
        first_keeper = await connected_keeper(process)
        lease = view.members[WORKER].lease
        assert await assignments_after_holding_the_gil(process, 5) == 4
        assert view.members[WORKER].lease == lease

        process.send_signal(signal.SIGSTOP)
        await eventually(lambda: WORKER not in view.members, timeout=20)  # Before any silence rule.
        process.send_signal(signal.SIGCONT)
        await eventually(lambda: len(view.assigned_to(*WORKER)) == 4)
        assert view.members[WORKER].lease != lease and has_ended(first_keeper)

        second_keeper = await connected_keeper(process)
        second_keeper.kill()
        await eventually(lambda: {second_keeper} != set(psutil.Process(process.pid).children()))
        await eventually(psutil.Process(process.pid).children, "a new keeper")


async def test_a_keeper_stops_renewing_for_a_worker_that_has_gone_silent(endpoint, view):
    lease, seconds = await view.etcd.grant(2)
    key = f"{view.root}/leased"
    await view.etcd.put(key, b"", lease)
    with Keeper(
        Orders((endpoint,), Security(), lease, seconds, key, silence_seconds=0.5)
    ) as keeper:

        async def keeper_has_renewed():
            assert keeper.heartbeat() and await view.etcd.renew(lease)
            return keeper.renewed_until()

        async def expired():
            return await view.etcd.get(key) is None

        await eventually(keeper_has_renewed)
        await eventually(expired)
        assert keeper.heartbeat()
