"""The demo's steps.

The words are published in thirds. The first is committed before the kill, the kill comes as
the second is being counted, and the last is published after it. So the fail-over falls midway
however fast the machine and however short the text.
"""

import asyncio
import contextlib
import time
from pathlib import Path

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

import gazette
from examples.local.servers import ShardStatus, heads_of
from examples.local.workspace import Workspace
from examples.local_spark import start_spark
from examples.word_count import jobs
from examples.word_count.app import PARTITIONS, WordCount, counts, words
from examples.word_count.demo import report
from examples.word_count.demo.cluster import Cluster
from gazette.journal.client import JournalClient
from gazette.message.position import Position

STALL_SECONDS = 60
PROGRESS_SECONDS = 2


class Story:
    def __init__(self, workspace: Workspace, cluster: Cluster, ngram: int, prefix: str) -> None:
        self.folder = workspace.folder
        self.say = workspace.say
        self.cluster = cluster
        self.broker = cluster.url("broker")
        self.ngram = ngram
        self.prefix = prefix
        self.unit = "words" if ngram == 1 else f"{ngram}-grams"
        self.total = 0
        self.committed = 0

    async def tell(self, texts: Path) -> int:
        """Returns the exit status."""
        self.say("Starting Spark, a broker and two consumers...")
        (spark, numbered), _ = await asyncio.gather(
            asyncio.to_thread(self.read_texts, texts), self.cluster.start_all()
        )
        if not self.total:
            self.say(f"The text has no {self.unit}, so there is nothing to count.")
            return 0
        self.say(f"Spark found {self.total} {self.unit}.")

        async with JournalClient(self.broker) as self.journals, asyncio.TaskGroup() as tasks:
            await self.wait_for_standbys()
            self.say(f"{PARTITIONS} shards are running, each with a hot standby.")
            follower = tasks.create_task(self.follow_counts())
            take_over = await self.count_through_a_kill(numbered)
            follower.cancel()

        self.say("Spark is comparing the committed counts with its own count of the files...")
        compared = await asyncio.to_thread(self.compare, spark, texts)
        top = await asyncio.to_thread(report.commonest, compared)
        self.say(f"\nThe {len(top)} commonest {self.unit}:\n{report.table(top)}\n")
        await self.show_queries(top[0][0])
        self.say(f"Take-over took {take_over:.2f} s, from the kill until every shard answered.")
        return await asyncio.to_thread(report.verdict, compared, self.say)

    def read_texts(self, texts: Path) -> tuple[SparkSession, DataFrame]:
        spark = start_spark(self.folder)
        found = jobs.read_words(spark, str(texts), self.ngram)
        # In a single partition the ids are 0, 1, 2 and so on.
        numbered = found.coalesce(1).withColumn("id", F.monotonically_increasing_id()).cache()
        self.total = numbered.count()
        return spark, numbered

    def compare(self, spark: SparkSession, texts: Path) -> DataFrame:
        found = jobs.read_words(spark, str(texts), self.ngram)
        return jobs.compare(found, jobs.read_counts(spark, self.broker)).localCheckpoint()

    async def count_through_a_kill(self, numbered: DataFrame) -> float:
        first = max(1, self.total // 3)
        second = max(first, self.total - first)

        await self.publish(numbered, 0, first)
        await self.wait_until_committed(first)

        shards = await self.wait_for_standbys()
        heads = await heads_of(self.journals, counts.name)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.publish(numbered, first, second))
            # One or two words leave the second part empty.
            busy = await first_to_grow(self.journals, heads) if second > first else 0
            take_over = await self.kill_primary(shards[busy])

        await self.publish(numbered, second, self.total)
        await self.wait_until_committed(self.total)
        # Had anything been counted twice, there would be input left by now.
        await self.query_every_shard(after=await heads_of(self.journals, words.name))
        return take_over

    async def publish(self, numbered: DataFrame, begin: int, end: int) -> None:
        if begin < end:
            self.say(f"Spark is publishing {self.unit} {begin + 1} to {end}...")
            part = numbered.where(F.col("id").between(begin, end - 1)).select("word")
            await asyncio.to_thread(jobs.publish_words, part, self.broker)

    async def kill_primary(self, shard: ShardStatus) -> float:
        """Returns the seconds until the standbys have taken over and answered."""
        self.cluster.kill(str(shard.primary))
        killed_at = time.monotonic()
        self.say(
            f"Killed {shard.primary}, the primary of {shard.id}, with SIGKILL "
            f"when {self.committed} of {self.total} {self.unit} were committed."
        )
        survivor = self.cluster.consumer
        await self.cluster.wait_for_shards(
            "the take-over", lambda shard: shard.replicas.get(survivor) == "PRIMARY"
        )
        await self.query_every_shard()
        seconds = time.monotonic() - killed_at
        self.say(f"Its standbys on {survivor} have taken over.")
        return seconds

    async def follow_counts(self) -> None:
        async with self.client() as client:
            async for _ in client.read(counts, block=True):
                self.committed += 1

    async def wait_until_committed(self, goal: int) -> None:
        """Gives up if counting stalls, which leaves the comparison to say what is missing."""
        shown, shown_at = self.committed, time.monotonic()
        while self.committed < goal and time.monotonic() < shown_at + STALL_SECONDS:
            if self.committed > shown and time.monotonic() > shown_at + PROGRESS_SECONDS:
                shown, shown_at = self.committed, time.monotonic()
                self.show_progress()
            await self.cluster.wait_for_shards("the shards' status", lambda _: True)
            await asyncio.sleep(0.1)
        self.show_progress()

    def show_progress(self) -> None:
        percent = 100 * self.committed // self.total
        self.say(f"Counted {self.committed} of {self.total} {self.unit} ({percent}%).")

    async def show_queries(self, word: str) -> None:
        async with self.client() as client:
            count = await client.query(WordCount.count, word=word)
            self.say(f'Asked about "{word}", its shard answers {count}.')
            if self.prefix:
                answers = await client.query(WordCount.starting_with, prefix=self.prefix)
                found = [pair for answer in answers for pair in answer.items()]
                self.say(f'Asked what starts with "{self.prefix}", the shards find {len(found)}.')
                self.say(f"{report.table(found)}\n" if found else "")

    async def wait_for_standbys(self) -> list[ShardStatus]:
        return await self.cluster.wait_for_shards(
            "a primary and a standby for each shard",
            lambda shard: sorted(shard.replicas.values()) == ["PRIMARY", "STANDBY"],
        )

    async def query_every_shard(self, after: Position | None = None) -> None:
        async with self.client() as client:  # No word starts with a digit: the answers are small.
            await client.query(WordCount.starting_with, prefix="0", after=after)

    def client(self) -> gazette.AsyncClient:
        return gazette.AsyncClient(self.broker, consumer=self.cluster.url(self.cluster.consumer))


async def first_to_grow(journals: JournalClient, heads: Position) -> int:
    """The partition that is next appended to.

    Words and counts are partitioned alike, and a shard appends its outputs before it commits
    them. So the shard of that number is in the midst of a transaction.
    """

    async def grows(journal: str) -> None:
        async with contextlib.aclosing(journals.read(journal, heads[journal], block=True)) as read:
            async for chunk in read:
                if chunk.data:
                    return

    readers = [asyncio.create_task(grows(journal)) for journal in sorted(heads)]
    try:
        done, _ = await asyncio.wait(readers, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for reader in readers:
            reader.cancel()
    winner = done.pop()
    winner.result()
    return readers.index(winner)
