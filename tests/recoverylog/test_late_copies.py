"""Copies of a log's appends reach a broker that does not remember their retries."""

import contextlib

import pytest

from gazette.errors import Fenced
from tests.recoverylog import test_player
from tests.recoverylog.helpers import files_in

pytestmark = pytest.mark.asyncio(loop_scope="module")
client, shard = test_player.client, test_player.shard


async def test_late_copies_of_claims_and_operations_change_nothing(shard, monkeypatch):
    append, copies = shard.client.append, []

    async def keep_a_copy(journal, content=b"", *, writer=None, **options):
        if content:  # Without its number, as a broker that is new to the journal would take it.
            copies.append((bytes(content) if writer is None else b"".join(content), options))
        return await append(journal, content, **options)

    async def land_copies():
        for content, options in copies[::-1]:
            with contextlib.suppress(Fenced):
                await append(shard.log, content, **options)

    monkeypatch.setattr(shard.client, "append", keep_a_copy)
    for term in (b"first", b"second"):
        primary = await shard.take_over()
        for n in range(3):
            await primary.commit("/a", b"%s %d" % (term, n))
            head = await shard.client.head(shard.log)
            await land_copies()
            assert await shard.client.head(shard.log) > head
    hinted = await shard.take_over(primary.recorder.hints())
    assert files_in(hinted.directory) == await shard.files() == {"/a": b"second 2"}
