"""Writes 2 MB to each of 100 shards, and reads the process's peak memory."""

from pathlib import Path

import psutil

import gazette
from bench import ballast, harness

_BLOCKS = 2000
_ROWS_PER_BLOCK = 100


def main(repeats: int) -> None:
    print(f"Peak resident MB with 100 shards, lease keeper included; median (range) of {repeats}")
    for store in ("RocksDB", "SQLite"):
        peaks = [_peak_megabytes(f"bench.ballast:SpreadIn{store}") for _ in range(repeats)]
        print(f"{store:10}{harness.spread(peaks)}", flush=True)


def _peak_megabytes(application: str) -> float:
    with (
        harness.dev_cluster() as cluster,
        harness.consumer(cluster, application) as consumer,
        gazette.Client(cluster.broker, consumer=consumer.address) as client,
    ):
        blocks = [ballast.Block(n * _ROWS_PER_BLOCK, _ROWS_PER_BLOCK) for n in range(_BLOCKS)]
        position = client.publish(ballast.spread_blocks, blocks)
        ballast.check_written(client, position, _BLOCKS * _ROWS_PER_BLOCK)
        worker = psutil.Process(consumer.process.pid)
        return sum(_peak_bytes(each.pid) for each in [worker, *worker.children()]) / 1e6


def _peak_bytes(pid: int) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024
