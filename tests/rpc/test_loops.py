import asyncio
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from gazette.errors import InvalidInput, NotFound
from gazette.rpc.loops import LoopThread


@pytest.fixture
def loop_thread():
    thread = LoopThread()
    yield thread
    thread.close()


def test_a_call_gives_its_result_or_error(loop_thread):
    async def fail():
        raise NotFound("nothing here")

    assert loop_thread.call(asyncio.sleep(0, "result")) == "result"
    with pytest.raises(NotFound, match="nothing here"):
        loop_thread.call(fail())


@pytest.mark.parametrize("interrupts_waits", [False, True])
def test_ctrl_c_cancels_the_call_and_the_loop_carries_on(loop_thread, interrupts_waits):
    signal.siginterrupt(signal.SIGINT, interrupts_waits)  # Importing Polars turns it off.
    cancelled = threading.Event()

    async def interrupt_caller():
        try:
            await asyncio.sleep(0.05)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    with pytest.raises(KeyboardInterrupt):
        loop_thread.call(interrupt_caller())
    assert cancelled.wait(60)
    assert loop_thread.call(asyncio.sleep(0, "alive")) == "alive"


def test_closing_fails_running_and_later_calls(loop_thread):
    started = threading.Event()

    async def forever():
        started.set()
        await asyncio.Event().wait()

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(loop_thread.call, forever())
        started.wait()
        loop_thread.close()
        with pytest.raises(InvalidInput, match="closed during this call"):
            running.result()
    with pytest.raises(InvalidInput, match="is closed"):
        loop_thread.call(forever())


def test_a_call_from_the_loop_itself_is_refused_rather_than_deadlocked(loop_thread):
    async def reenter():
        loop_thread.call(asyncio.sleep(0))

    with pytest.raises(InvalidInput, match="its own event loop"):
        loop_thread.call(reenter())
