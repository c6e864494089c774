"""The demo's steps.

Some payments are held back until after the kill, and some until after the splits and the table's
first commit. So all three fall midway however fast the machine.
"""

import asyncio
import time
from typing import Any

import msgspec
from pyspark.sql import Row, SparkSession

import gazette
import gazette.spark
from examples.fraud import app
from examples.fraud.demo import check, inputs
from examples.fraud.demo.systems import APPLICATIONS, Systems
from examples.local import iceberg
from examples.local.servers import PATIENCE_SECONDS, heads_of
from examples.local_spark import start_spark
from gazette.journal.client import JournalClient

TABLE = "lake.fraud.alerts"
STALL_SECONDS = 60
POLL_SECONDS = 0.25
# The pace of live payments.
AT_ONCE, PAUSE_SECONDS = 100, 0.15


class Story:
    def __init__(self, systems: Systems, iceberg_jars: str) -> None:
        self.systems = systems
        self.iceberg_jars = iceberg_jars
        self.folder = systems.workspace.folder
        self.say = systems.workspace.say
        self.broker = systems.url("gazette")
        self.payments = inputs.make_payments()
        self.sent = 0

    async def tell(self, miscount: bool) -> int:
        """Returns the exit status."""
        self.say("Starting Kafka, PostgreSQL, the scoring service and Spark...")
        async with asyncio.TaskGroup() as tasks:
            starting = tasks.create_task(asyncio.to_thread(self.start_spark))
            await self.systems.start_others()
            await self.work_off_a_backlog()
            await self.reclassify_a_merchant()
            await self.kill_everything()
        spark = starting.result()
        await asyncio.gather(self.split_shards(), asyncio.to_thread(self.sync_alerts, spark))
        await self.stream(inputs.PAYMENTS)
        if miscount:
            self.say("As asked, sending the last payment a second time.")
            await self.send(self.payments[-1:])
        await self.finish()

        self.say("Spark is updating the table, reading the totals, and recomputing both...")
        alerts, totals, expected = await asyncio.gather(
            asyncio.to_thread(self.read_alerts, spark),
            asyncio.to_thread(self.read_totals, spark),
            asyncio.to_thread(check.recompute, spark, self.folder),
        )
        return check.verdict(expected, {"alerts": alerts, "totals": totals}, self.say)

    async def work_off_a_backlog(self) -> None:
        self.systems.set_merchants(inputs.FIRST_MERCHANTS)
        await self.send(self.payments[: inputs.RECLASSIFIED_AT])
        merchants = len(inputs.FIRST_MERCHANTS)
        self.say(f"Kafka has {self.sent} payments, and PostgreSQL has {merchants} merchants.")
        await self.systems.start_gazette()
        self.say(f"Gazette is running. Its status page is {self.broker}/debug/status")
        await self.wait_until_counted(self.sent)

    async def reclassify_a_merchant(self) -> None:
        """No payment is under way, or Spark could not know which category it had met."""
        self.systems.set_merchants(inputs.RECLASSIFIED)
        [(id, category)] = inputs.RECLASSIFIED.items()
        async with self.client() as client, asyncio.timeout(PATIENCE_SECONDS):
            wanted = app.Merchant(id, category)
            while any(each != wanted for each in await client.query(app.Screen.merchant, id=id)):
                await asyncio.sleep(POLL_SECONDS)
        self.say(f"Merchant {id} became {category} in PostgreSQL, and every shard has seen that.")

    async def kill_everything(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.stream(inputs.NEW_MERCHANTS_AT))
            await self.wait_until_counted(self.sent + 1500)
            self.systems.kill_gazette()
            self.say(f"Killed all of Gazette with SIGKILL, when Kafka had {self.sent} payments.")
        self.systems.set_merchants(inputs.NEW_MERCHANTS)
        await self.send(self.payments[self.sent : self.sent + 1000])
        self.say(
            f"Meanwhile Kafka has got to {self.sent} payments, some of them to "
            f"{len(inputs.NEW_MERCHANTS)} new merchants. Starting Gazette again..."
        )
        await self.systems.start_gazette()

    async def split_shards(self) -> None:
        self.say("Splitting a shard of each application, while payments flow...")
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.stream(inputs.PAYMENTS - 1000))
            for application, shard in (("Screen", "screen-000"), ("Totals", "totals-000")):
                shards = await self.systems.split(application, shard)
                self.say(f"{application} now has the shards {', '.join(shards)}.")

    async def finish(self) -> None:
        await self.wait_until_counted(self.sent)
        # Had anything been read twice, there would be input left by now.
        async with JournalClient(self.broker) as journals, self.client() as client:
            await client.query(app.Totals.counted, after=await heads_of(journals, "payments"))

    async def send(self, payments: list[dict[str, Any]]) -> None:
        await asyncio.to_thread(self.systems.send, payments)
        self.sent += len(payments)

    async def stream(self, end: int) -> None:
        while self.sent < end:
            await self.send(self.payments[self.sent : min(self.sent + AT_ONCE, end)])
            await asyncio.sleep(PAUSE_SECONDS)

    async def wait_until_counted(self, goal: int) -> None:
        """Gives up if counting stalls, which leaves the comparison to say what is missing."""
        counted, moved_at = 0, time.monotonic()
        async with self.client() as client:
            while counted < goal and time.monotonic() < moved_at + STALL_SECONDS:
                await asyncio.sleep(POLL_SECONDS)
                for application in APPLICATIONS:
                    await self.systems.shards(application)
                if (now := sum(await client.query(app.Totals.counted))) != counted:
                    counted, moved_at = now, time.monotonic()
        self.say(f"The totals include {counted} payments.")

    def client(self) -> gazette.AsyncClient:
        return gazette.AsyncClient(self.broker, consumer=self.systems.url("Totals"))

    def start_spark(self) -> SparkSession:
        files = {
            check.PAYMENTS_FILE: self.payments,
            check.MERCHANTS_FILE: inputs.merchant_history(),
        }
        for name, records in files.items():
            (self.folder / name).write_bytes(msgspec.json.Encoder().encode_lines(records))
        settings = iceberg.settings(self.folder / "lake")
        settings["spark.driver.extraClassPath"] = self.iceberg_jars
        return start_spark(self.folder, more=settings)

    def sync_alerts(self, spark: SparkSession) -> None:
        gazette.spark.sync_table(spark, app.alerts, TABLE, broker=self.broker, time="at")
        self.say(f"The Iceberg table {TABLE} has {spark.table(TABLE).count()} alerts.")

    def read_alerts(self, spark: SparkSession) -> list[Row]:
        self.sync_alerts(spark)
        return spark.table(TABLE).select("card", "at", "payments", "risk").collect()

    def read_totals(self, spark: SparkSession) -> list[Row]:
        etcd = self.systems.url("etcd")
        totals = gazette.spark.read_state(
            spark, app.Totals, key_type=int, broker=self.broker, etcd=etcd
        )
        return totals.selectExpr("key AS merchant", "value.*").collect()
