"""Hints against etcd's limits on a request."""

import pytest

from gazette.consumer.admin.client import ShardClient
from gazette.consumer.replica import hints as stored_hints
from gazette.errors import InvalidInput
from gazette.protocol.consumer_pb2 import ApplyRequest
from tests.support.apps import Click, counter
from tests.support.consumers import running
from tests.support.waiting import eventually


async def test_hints_too_large_for_etcd_stop_neither_the_shard_nor_its_recovery(
    dev, monkeypatch, caplog
):
    encode = stored_hints.hints_to_json
    monkeypatch.setattr(stored_hints, "hints_to_json", lambda h: encode(h) + b" " * (1600 << 10))
    app = counter("large-hints")
    for expected in (1, 2):
        caplog.clear()
        async with running(app, dev, hint_interval=0.2) as client:
            after = await client.publish(app.clicks, Click("ann"))
            await eventually(lambda: "store the hints" in caplog.text, "a warning")
            assert "--max-request-bytes" in caplog.text
            assert await client.query(app.total, user="ann", after=after) == expected


async def test_more_backups_than_etcd_can_read_at_once_are_refused(dev):
    app = counter("many-backups")
    async with running(app, dev) as client, ShardClient(client.endpoint) as shards:
        spec = (await shards.list()).shards[0].spec
        spec.hint_backups = 128
        with pytest.raises(InvalidInput, match="hint_backups"):
            await shards.apply([ApplyRequest.Change(expect_mod_revision=-1, upsert=spec)])
