"""Writes a stream through the sink's own code, without a JVM, and reads it as a shard does."""

import uuid

import pyarrow as pa

import gazette
from bench import harness, report
from gazette.message.frames import Frames
from gazette.message.sequencing.sequencer import Sequencer
from gazette.spark.write.options import parse_write_options
from gazette.spark.write.sink import Sink

BATCHES = 250
TASKS = 8
ROWS = 10


def main(repeats: int) -> None:
    """Sizes do not vary, so it runs once."""
    with harness.dev_cluster() as cluster:
        runs = {
            f"retireProducers={retire}": [_largest_checkpoint(cluster, _write(cluster, retire))]
            for retire in ("true", "false")
        }
    work = "A reader's largest checkpoint, behind the Spark sink"
    note = f"{harness.scaled(BATCHES)} batches of {TASKS} tasks into one journal"
    report.record(work, "bytes", runs, pick=lambda run: run[0], note=note)
    report.record("Producers in that checkpoint", "producers", runs, pick=lambda run: run[1])


def _write(cluster: harness.Cluster, retire: str) -> str:
    given = {"broker": cluster.broker, "topic": f"retire-{retire}", "retireproducers": retire}
    options, query = parse_write_options(given, streaming=True), str(uuid.uuid4())
    rows = pa.record_batch({"n": range(ROWS)})
    sink = Sink(options, rows.schema)
    for batch in range(harness.scaled(BATCHES)):
        sink.commit([sink.append_rows([rows], query) for _ in range(TASKS)], batch)
    return sink.journals[0]


def _largest_checkpoint(cluster: harness.Cluster, journal: str) -> tuple[int, int]:
    """Of those taken after each task's rows, and so at every point of a batch."""
    with harness.DIRECT.open(f"{cluster.broker}/{journal}") as response:
        lines = response.read().splitlines(keepends=True)
    sequencer = Sequencer({journal: gazette.Topic("any", dict).framing})
    largest, delivered = (0, 0), 0
    for start in range(0, len(lines), ROWS):
        data = b"".join(lines[start : start + ROWS])
        sequencer.feed(journal, sequencer.read_offset(journal), data)
        while isinstance(frames := sequencer.next(), Frames):
            delivered += len(frames)
        checkpoint = sequencer.checkpoint()
        largest = max(largest, (checkpoint.ByteSize(), len(checkpoint.sources[journal].producers)))
    if delivered != harness.scaled(BATCHES) * TASKS * ROWS:
        raise harness.WrongResult(f"{delivered:,} rows were delivered")
    return largest
