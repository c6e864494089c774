import asyncio
from types import SimpleNamespace

from gazette.broker.spool import upload_delay


async def test_only_a_large_upload_waits_for_changes_to_end_and_not_for_ever(monkeypatch):
    monkeypatch.setattr(upload_delay, "QUIET_SECONDS", 3600)
    monkeypatch.setattr(upload_delay, "LONGEST_SECONDS", 0.3)
    observers = []
    held = upload_delay.UploadDelay(SimpleNamespace(observe=observers.append))

    async def waits(size):
        upload = asyncio.create_task(held.before_upload(size))
        await asyncio.sleep(0)
        waiting = not upload.done()
        await asyncio.wait_for(upload, 60)
        return waiting

    assert not await waits(upload_delay.LARGE_BYTES)
    observers[0]({"a/journal"})
    assert not await waits(upload_delay.LARGE_BYTES - 1)
    assert await waits(upload_delay.LARGE_BYTES)
