"""While a journal waits for a late disk, nothing takes the end of its store for its own end."""

from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from gazette.consumer.backfill.run import _heads_of
from gazette.consumer.query.chain import Chain, Stage
from gazette.consumer.setup.starting_point import offsets_at
from gazette.errors import Unavailable
from gazette.journal.client import JournalClient
from gazette.journal.statuses import UncertainHead
from gazette.message.position import Position
from gazette.protocol import consumer_pb2 as cpb
from gazette.protocol import recoverylog_pb2 as rpb
from gazette.recoverylog.player import Player
from tests.broker.epochs.outage import JOURNAL, Outage


async def test_consumers_neither_report_a_loss_nor_go_on_from_too_little(brokers, tmp_path):
    outage = await Outage(brokers, tmp_path, disks=True).begin()
    await outage.crash("abc")
    await outage.start("def")
    await outage.refusal()
    async with JournalClient(outage.running["d"].endpoint) as client:
        open_segment = rpb.Segment(author=1, first_seq_no=1, first_offset=4, last_seq_no=1)
        hints = rpb.FSMHints(log=JOURNAL, live_nodes=[{"fnode": 1, "segments": [open_segment]}])
        with pytest.raises(UncertainHead):  # After which a shard tries again.
            await Player(client, hints, tmp_path / "shard").play_to_head()

        with pytest.raises(UncertainHead, match="may be on broker-a"):
            [chunk async for chunk in client.read_range(JOURNAL, 0, len(outage.content))]

        sources = [SimpleNamespace(journals=[JOURNAL], topic=SimpleNamespace(framing=None))]
        for start in (datetime.now(UTC), {JOURNAL: 8}):
            with pytest.raises(UncertainHead):
                await offsets_at(client, sources, start)

        with pytest.raises(UncertainHead):
            await _heads_of(client, cpb.ShardSpec(sources=[{"journal": JOURNAL}]))

        runtime = SimpleNamespace(client=client, config=SimpleNamespace(security=None))
        stage = Stage("first", SimpleNamespace(items={}), {"input"}, {JOURNAL})
        with pytest.raises(Unavailable, match="lost all its replicas"):
            await Chain(runtime, None, None).follow(
                Position({"input": 1}), [stage], {JOURNAL}, {}, is_optional=False
            )
