"""A streaming job that is killed in its second commit, between the ACKs of two journals."""

import asyncio
import os
import signal
import sys
from pathlib import Path

from gazette.journal.client import JournalClient
from gazette.spark.source import GazetteDataSource
from gazette.spark.write.writer import StreamWriter


def stream(spark, folder, broker, topic, form="gazette"):
    """Write each file of numbers as a batch."""
    numbers = spark.readStream.option("maxFilesPerTrigger", 1).text(f"{folder}/input")
    writer = numbers.selectExpr("cast(value as long) n").writeStream.format(form)
    writer = writer.queryName("numbers").option("checkpointLocation", f"{folder}/checkpoint")
    writer = writer.options(broker=broker, topic=topic, key="n", partitions=2)
    writer.trigger(availableNow=True).start().awaitTermination()


class DoomedWriter(StreamWriter):
    def commit(self, messages, batchId):
        append = JournalClient.append

        async def append_or_die(client, journal, *content, **options):
            if journal.endswith("part-001"):
                await asyncio.Event().wait()
            response = await append(client, journal, *content, **options)
            if journal.endswith("part-000"):
                os.kill(int(Path(os.environ["JVM_PID_FILE"]).read_text()), signal.SIGKILL)
                os._exit(1)
            return response

        if batchId == 1:
            JournalClient.append = append_or_die
        super().commit(messages, batchId)


class DoomedSource(GazetteDataSource):
    @classmethod
    def name(cls):
        return "doomed"

    def streamWriter(self, schema, overwrite):
        writer = super().streamWriter(schema, overwrite)
        writer.__class__ = DoomedWriter
        return writer


def main():
    from examples.local_spark import start_spark

    folder, broker, topic = sys.argv[1:]
    pid_file = Path(folder, "jvm.pid")
    os.environ["JVM_PID_FILE"] = str(pid_file)
    spark = start_spark(Path(folder), master="local[1]")
    pid_file.write_text(str(spark._jvm.ProcessHandle.current().pid()))
    spark.dataSource.register(DoomedSource)
    stream(spark, folder, broker, topic, "doomed")
