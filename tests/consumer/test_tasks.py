import asyncio

import pytest

from gazette.consumer.tasks import uninterrupted


async def test_clean_up_finishes_before_a_cancellation_is_honoured():
    began, release, finished = asyncio.Event(), asyncio.Event(), []

    async def clean_up():
        began.set()
        await release.wait()
        finished.append(True)

    task = asyncio.create_task(uninterrupted(clean_up(), 60))
    await began.wait()
    task.cancel()
    await asyncio.sleep(0)
    task.cancel()
    release.set()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert finished
