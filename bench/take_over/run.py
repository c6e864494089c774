"""Fills a shard, then kills its primary again and again."""

import contextlib
import json
import time
from typing import Any

import gazette
from bench import ballast, harness

_ROWS_PER_BLOCK = 100


def main(repeats: int) -> None:
    print(f"Seconds from SIGKILL until the standby's first commit; median (range) of {repeats}")
    for store in ("RocksDB", "SQLite"):
        for megabytes in (10, 1000):
            seconds = _take_overs(f"bench.ballast:In{store}", megabytes, repeats)
            print(f"{store:8}{megabytes:5} MB   {harness.spread(seconds, '.2f')}", flush=True)


def _take_overs(application: str, megabytes: int, repeats: int) -> list[float]:
    rows = megabytes * 1_000_000 // ballast.ROW_BYTES
    seconds = []
    with harness.dev_cluster() as cluster, contextlib.ExitStack() as stack:

        def start() -> tuple[harness.Served, gazette.Client]:
            served = stack.enter_context(harness.consumer(cluster, application))
            return served, stack.enter_context(
                gazette.Client(cluster.broker, consumer=served.address)
            )

        primary, client = start()
        starts = range(0, rows, _ROWS_PER_BLOCK)
        blocks = [ballast.Block(first, _ROWS_PER_BLOCK) for first in starts]
        ballast.check_written(client, client.publish(ballast.blocks, blocks), rows)
        for _ in range(repeats):
            standby, client = start()
            _wait_until_hot(standby)
            ballast.check_written(client, gazette.Position({}), rows)
            killed_at = time.monotonic()
            primary.process.kill()
            rows += 1
            ballast.check_written(client, client.publish(ballast.blocks, ballast.Block(0, 1)), rows)
            seconds.append(time.monotonic() - killed_at)
            primary = standby
    return seconds


def _wait_until_hot(standby: harness.Served) -> None:
    deadline = time.monotonic() + 900
    while time.monotonic() < deadline:
        with harness.DIRECT.open(f"{standby.address}/debug/shards") as response:
            shard: dict[str, Any] = json.load(response)[0]
        if sorted(shard["replicas"].values()) == ["PRIMARY", "STANDBY"] and not any(
            shard["log_lag"].values()
        ):
            return
        time.sleep(0.1)
    raise TimeoutError(f"the standby did not catch up: {shard}")
