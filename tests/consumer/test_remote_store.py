import asyncio

import gazette
from gazette.store import SQLStore
from tests.support.apps import Click, Total, counter
from tests.support.consumers import assert_each_total_once, notes_of, running
from tests.support.outside.postgres import postgres  # noqa: F401
from tests.support.waiting import eventually


async def test_shard_retries_while_its_database_is_away_and_counts_once(dev, postgres):  # noqa: F811
    connect = postgres.fresh()

    class Remote(counter("remote")):
        def open_store(self, shard):
            return SQLStore(shard, connect, migrations=["CREATE TABLE clicks (name TEXT)"])

        def consume(self, txn, click):
            txn.store.execute("INSERT INTO clicks VALUES (%s)", [click.user])
            txn.publish(self.totals, Total(click.user, self.total(txn.store, click.user)))

        @gazette.query(key="user")
        def total(self, store, user: str) -> int:
            found = store.execute("SELECT count(*) FROM clicks WHERE name = %s", [user])
            return found.fetchone()[0]

    async with running(Remote, dev) as client:
        position = await client.publish(Remote.clicks, [Click("ann")] * 3)
        assert await client.query(Remote.total, user="ann", after=position) == 3
        await asyncio.to_thread(postgres.stop)
        try:
            position = await client.publish(Remote.clicks, [Click("ann")] * 3)
            [note] = await eventually(lambda: notes_of(client), "a note")
            assert "recovering again after: the SQL store of shard 'remote-000'" in note
        finally:
            await asyncio.to_thread(postgres.start)
        assert await client.query(Remote.total, user="ann", after=position) == 6

        # With no input, a query is the first to find that the connection is gone.
        await asyncio.to_thread(postgres.stop)
        await asyncio.to_thread(postgres.start)
        assert await client.query(Remote.total, user="ann") == 6

        async def outputs():
            totals = [total async for total in client.read(Remote.totals)]
            return len(totals) >= 6 and totals

        assert_each_total_once(await eventually(outputs, "the outputs"), {"ann": 6})
