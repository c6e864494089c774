"""The count in Bytewax, by the message or by the batch, with a snapshot to SQLite every second.

Run as a program: the input file, a folder for recovery, and optionally `batched`. Prints the
seconds and counts as JSON.
"""

import json
import sys
import time
from datetime import timedelta
from pathlib import Path
from typing import Any

import bytewax.operators as op
import msgspec
from bytewax.connectors.files import FileSource
from bytewax.dataflow import Dataflow
from bytewax.outputs import DynamicSink, StatelessSinkPartition
from bytewax.recovery import RecoveryConfig, init_db_dir
from bytewax.testing import run_main

from bench.keyed_count.workload import Event

# Lines read at a time. By the message, batches larger than the default are no faster.
_BATCH = {False: 1000, True: 50_000}

counts: dict[str, int] = {}


class _KeepLatest(StatelessSinkPartition[tuple[str, int]]):
    def write_batch(self, items: list[tuple[str, int]]) -> None:
        counts.update(items)


class _Sink(DynamicSink[tuple[str, int]]):
    def build(self, step_id: str, worker_index: int, worker_count: int) -> _KeepLatest:
        return _KeepLatest()


def _count(total: int | None, event: Event) -> tuple[int, int]:
    total = (total or 0) + event.n
    return total, total


class _Sum(op.StatefulBatchLogic[Event, int, int]):
    def __init__(self, total: int | None) -> None:
        self._total = total or 0

    def on_batch(self, events: list[Event]) -> tuple[list[int], bool]:
        for event in events:
            self._total += event.n
        return [self._total], self.RETAIN

    def snapshot(self) -> int:
        return self._total


def main(lines: Path, recovery: Path, batched: bool) -> None:
    decode = msgspec.json.Decoder(Event).decode

    def decode_and_key(batch: list[str]) -> list[tuple[str, Event]]:
        return [(event.key, event) for event in map(decode, batch)]

    flow: Any = Dataflow("keyed_count")
    source = op.input("in", flow, FileSource(lines, batch_size=_BATCH[batched]))
    keyed = op.flat_map_batch("decode", source, decode_and_key)
    if batched:
        op.output("out", op.stateful_batch("count", keyed, _Sum), _Sink())
    else:
        op.output("out", op.stateful_map("count", keyed, _count), _Sink())
    init_db_dir(recovery, 1)
    began = time.time()
    run_main(flow, epoch_interval=timedelta(seconds=1), recovery_config=RecoveryConfig(recovery))
    json.dump({"seconds": time.time() - began, "counts": counts}, sys.stdout)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:] == ["batched"])
